/* Moving records from rings to memory or a file. drain.c has the threads, and does the locking. */
#pragma once
#include "drain.h"

/* A ring that the sink drains, and perhaps its AUX area. */
struct tap {
    struct pe_area ring;
    struct pe_area aux; /* `data` is NULL if there is none to drain */
    uint32_t aux_index;
    int32_t tid, cpu;
    int *writers;
    size_t n_writers;
};

struct pe_sink {
    struct pe_sink *next;
    struct drainer *drainer;
    int has_own_thread;
    uint64_t id;
    unsigned generation;

    struct tap *taps;
    size_t n_taps;
    uint32_t n_aux_areas;
    int is_tracing;
    struct pe_sink_status status;

    char *memory; /* see block.h */
    uint64_t max_bytes;
    uint64_t charged_bytes; /* what counts against max_bytes */

    int fd; /* -1 while records go to memory */
    uint64_t file_offset;

    int helper_tid;                /* a thread that works for this sink, or 0 */
    struct backlog_filter *filter; /* NULL unless its records wait to be unwound */
};

int sink_add(struct pe_sink *sink, const struct pe_area *ring, const struct pe_trace *trace);
void sink_drain(struct pe_sink *sink);
int sink_append(struct pe_sink *sink, const char *records, size_t size);
void sink_offer(struct pe_sink *sink, const char *records, size_t size);
void sink_count_dropped(struct pe_sink *sink, const char *records, size_t size);
struct pe_buffer sink_take(struct pe_sink *sink, int frees_room);
void sink_free(struct pe_sink *sink);
