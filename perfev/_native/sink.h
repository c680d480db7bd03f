/* Moving records from rings to memory or a file. drain.c does the locking. */
#pragma once
#include "drain.h"

struct pe_sink {
    struct pe_sink *next;
    uint64_t id;
    unsigned generation;
    struct pe_tap *taps;
    size_t n_taps;
    struct pe_sink_status status;

    char *memory; /* see block.h */
    uint64_t max_bytes;
    uint64_t charged_bytes; /* what counts against max_bytes */

    int fd; /* -1 while records go to memory */
    uint64_t file_offset;
};

void sink_drain(struct pe_sink *sink);
int sink_append(struct pe_sink *sink, const char *records, size_t size);
struct pe_buffer sink_take(struct pe_sink *sink, int frees_room);
