/* Walking through records, to find where each one is, which event it belongs to, and when it happened. */
#pragma once
#include "decode.h"

struct pe_cursor {
    size_t offset; /* of the next record, or of the one that stopped the walk */
    size_t samples, others;
    size_t tools; /* how many of the others were written by a tool and not by the kernel */
};
/* Counts records from the cursor up to the first sample at or after `stop`, and lists the offsets of the tools'
 * records. It needs no layouts. After PE_FULL, call it again with a larger array. */
int pe_frame(const struct pe_decoder *decoder, struct pe_cursor *cursor, size_t stop, uint64_t *tool_offsets,
             size_t capacity);
/* Gives the first offset from `start` on at which a sample seems to begin, or the size of the data if none is near. */
size_t pe_guess_sample(const struct pe_decoder *decoder, size_t start);

struct pe_scanned {
    uint64_t newest_time;   /* of any sample */
    size_t strays;          /* samples whose id is unknown; they are listed with PE_NO_EVENT */
    int needs_wide_places;  /* a sample did not fit a narrow place, so the scan stopped there */
    size_t overlong;        /* samples that go on after their last field */
    size_t too_short;       /* samples that end before their last field */
    size_t first_too_short; /* the offset of the first of those */
};
/* Lists the place and time of each record from `offset` on, until one of the two lists is full. The places of the
 * others must be wide. A record of the kernel's with no time gets that of the sample before it, and a tool's record
 * gets the newest time so far. With `checks_fields`, it also counts the samples that are too long or too short. */
struct pe_scanned pe_scan(const struct pe_decoder *decoder, size_t offset, const struct pe_timed *samples,
                          const struct pe_timed *others, int checks_fields);
