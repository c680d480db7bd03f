/* Reading the kernel's circular buffers: the ring of records, and the AUX area. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct pe_area {
    const char *data;
    uint64_t size; /* a power of two */
    uint64_t *head, *tail;
};

/* What has been written and not yet released: one piece, or two if it wraps. */
struct pe_unread {
    const char *piece[2];
    size_t piece_size[2];
    uint64_t position, size;
};

void pe_ring_area(struct pe_area *area, void *control_page, size_t page_size, uint64_t size);
/* Tells the kernel where the AUX area will be mapped. The caller then fills in `data`. */
void pe_aux_area(struct pe_area *area, void *control_page, uint64_t offset, uint64_t size);

void pe_area_peek(const struct pe_area *area, struct pe_unread *unread);
void pe_area_release(const struct pe_area *area, const struct pe_unread *unread);
void pe_area_copy(const struct pe_area *area, uint64_t position, void *out, size_t size);

/* Copies the newest whole records of a backward ring, oldest first, and returns their size.
 * `scratch` and `out` each hold area->size bytes. Writers need not pause. */
size_t pe_ring_snapshot(const struct pe_area *area, char *scratch, char *out);
/* Copies the newest bytes of an overwritten AUX area, whose event is disabled, and returns their number. */
size_t pe_aux_snapshot(const struct pe_area *area, char *out, uint64_t *position);
