/* Walking a run of records: where each is, whose it is, and when it happened. */
#pragma once
#include "decode.h"
#include "order.h"

struct pe_cursor {
    size_t offset; /* of the next record, or of the one that stopped the walk */
    size_t samples, others;
    size_t tools; /* those of the others that tools write: types from 64 up */
};
/* Counts records up to the first sample at or after `stop`, and lists the offsets of the tools' records.
 * It needs no layouts, and can go on after PE_FULL with a larger array. */
int pe_frame(const struct pe_decoder *decoder, struct pe_cursor *cursor, size_t stop, uint64_t *tool_offsets,
             size_t capacity);
/* The first offset from `start` on that looks like a sample's, or the size of the data. */
size_t pe_guess_sample(const struct pe_decoder *decoder, size_t start);

struct pe_scanned {
    size_t strays;        /* samples with an unknown id, whose places are PE_NOT_SAMPLE | PE_NO_EVENT */
    uint64_t newest_time; /* of any sample */
};
/* The place and time of as many records from `offset` on as the two lists have room for.
 * A kernel record with no time gets that of the sample before it, and a tool's the greatest so far. */
struct pe_scanned pe_scan(const struct pe_decoder *decoder, size_t offset, const struct pe_timed *samples,
                          const struct pe_timed *others);
