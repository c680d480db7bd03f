/* What a sink does to each sample, if its records wait to be unwound. */
#pragma once
#include "copies.h"
#include "drain.h"

struct backlog_filter {
    const struct pe_decoder *events;
    const uint16_t *max_frames; /* see pe_live_settings */
    struct pe_python *python;   /* or NULL */
    unsigned char whole[MAX_RECORD_SIZE], shortened[MAX_RECORD_SIZE];
    int own_tids[2];
};
/* Takes a sample in one piece, and gives what is to be kept of it. Its size is 0 if it is to be left out. */
struct pe_buffer filter_sample(struct backlog_filter *filter, const unsigned char *record, size_t size);
