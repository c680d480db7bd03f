/* Reading the kernel's circular buffers: the ring of records, and the AUX area.
 *
 * Python holds a pe_area and never a pointer into one. Each pe_ call checks that the area is still open, and returns
 * -EBADF if not, because a signal handler can close it between any two calls. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct pe_mapping;

struct pe_area {
    struct pe_mapping *control; /* the ring's mapping, whose first page has the heads and the tails */
    struct pe_mapping *bytes;   /* the mapping that has `data` */
    const char *data;
    uint64_t size; /* a power of two */
    uint64_t *head, *tail;
};

int pe_map_ring(int fd, size_t page_size, uint64_t size, int writable, struct pe_area *ring);
int pe_map_aux(int fd, const struct pe_area *ring, uint64_t size, int writable, struct pe_area *aux);
int pe_area_is_open(const struct pe_area *area);
void pe_area_close(struct pe_area *area);

/* The number of bytes that have been written and not yet taken. */
int64_t pe_area_unread(const struct pe_area *area);
/* Copies all that is unread, lets the kernel reuse its room, and returns its size.
 * If that is more than `capacity`, it takes nothing and returns -ENOBUFS. */
int64_t pe_area_take(const struct pe_area *area, char *out, size_t capacity, uint64_t *position);
/* Copies the whole area as it lies in memory, into area->size bytes. */
int pe_area_dump(const struct pe_area *area, char *out);
/* Copies the newest whole records of a backward ring, oldest first, and returns their size.
 * `scratch` and `out` each hold area->size bytes. Writers need not pause. */
int64_t pe_ring_snapshot(const struct pe_area *area, char *scratch, char *out);
/* Copies the newest bytes of an overwritten AUX area, whose event is disabled, and returns their number. */
int64_t pe_aux_snapshot(const struct pe_area *area, char *out, uint64_t *position);

/* How the CPU's timestamp counter relates to sample times. It is laid out as the body of a TIME_CONV record. */
struct pe_time_conversion {
    uint64_t time_shift, time_mult, time_zero, time_cycles, time_mask;
    uint8_t cap_user_time_zero, cap_user_time_short, unused[6];
};
int pe_ring_time_conversion(const struct pe_area *ring, struct pe_time_conversion *conversion);
/* What perf expects as the `reference` of a piece of AUX data: on x86 the timestamp counter, and elsewhere 0. */
uint64_t pe_aux_reference(void);

/* The rest is for the sink, which copies straight from the area. */

/* What has been written and not yet released: one piece, or two if it wraps. */
struct pe_unread {
    const char *piece[2];
    size_t piece_size[2];
    uint64_t position, size;
};
/* A copy that stays usable when the original is closed. It is closed on its own. */
struct pe_area area_share(const struct pe_area *area);
struct pe_unread area_peek(const struct pe_area *area);
void area_release(const struct pe_area *area, const struct pe_unread *unread);
void area_copy(const struct pe_area *area, uint64_t position, void *out, size_t size);
