/* The drain thread, which empties rings into sinks without the GIL. It runs while any sink exists.
 * Calls return 0 or a negative errno. The caller keeps calls on one sink apart from pe_sink_free. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "ring.h"

/* A ring, and perhaps its AUX area, as the sink sees them. */
struct pe_tap {
    int fd;
    const void *mapping; /* where the ring's control page is */
    struct pe_area ring;
    struct pe_area aux; /* `data` is NULL if there is none to drain */
    uint32_t aux_index;
    int32_t tid, cpu;
};

struct pe_sink_status {
    uint64_t kept_bytes; /* in memory now, or written to the file */
    /* What left the rings but found no room: */
    uint64_t dropped_samples, dropped_sideband, dropped_aux_bytes;

    uint64_t announced_lost; /* the sum of all LOST records, kept or not */
    int error;               /* the errno that ended writing, or 0 */
};

struct pe_sink;

/* Records go to memory, at most `max_bytes` at a time, until pe_sink_write_to is called. */
int pe_sink_new(uint64_t max_bytes, struct pe_sink **sink);
void pe_sink_free(struct pe_sink **sink);
int pe_sink_add(struct pe_sink *sink, const struct pe_tap *tap);
/* Records go to this file from `offset` on, with a round marker after each pass over the rings. */
int pe_sink_write_to(struct pe_sink *sink, int fd, uint64_t offset);

/* Adds records that were made up in Python. They do not count against `max_bytes`. */
int pe_sink_append(struct pe_sink *sink, const char *records, size_t size);
/* Empties the rings now. */
void pe_sink_flush(struct pe_sink *sink, struct pe_sink_status *status);
struct pe_buffer {
    char *memory;
    size_t size;
};
/* Hands over what is in memory, for pe_buffer_free. Without `frees_room` it goes on counting against `max_bytes`. */
void pe_sink_take(struct pe_sink *sink, int frees_room, struct pe_buffer *buffer);
void pe_buffer_free(char *memory);

/* Stops draining the ring or AUX area that is mapped there. */
void pe_drain_forget(const void *mapping);
/* 0 if the thread is not running. */
int pe_drain_tid(void);
