/* Finding the fields of one sample. The kernel writes them in a fixed order, and only locate.c knows all of it. */
#pragma once
#include "bytes.h"

/* Positions count from the start of the record. A field that the sample lacks has the position 0. */
struct fields {
    uint16_t scalar[PE_N_SCALARS];
    uint16_t ragged[PE_N_RAGGED];
    uint16_t length[PE_N_RAGGED]; /* in items */
    uint16_t branch_counters;
    uint16_t is_overlong; /* the record goes on after its last field */
};

/* Whether so many bytes after the last field are a sign that the sample was misread. Less than a word is padding,
 * and a field from a newer kernel, which comes last, explains any amount. */
static inline int is_too_much_left(const struct pe_layout *layout, size_t left) {
    return left >= 8 && !(layout->sample_type & ~(uint64_t)SAMPLE_KNOWN);
}

/* Returns 0 if the fields do not fit in the `size` bytes of the record. */
int locate(const struct pe_layout *layout, const unsigned char *record, size_t size, int swap, struct fields *fields);
/* Whether the fields fill the record, as they nearly always do. It is quicker than locate, since it notes nothing. */
int is_plainly_whole(const struct pe_layout *layout, const unsigned char *record, size_t size, int swap);

/* Does as locate does, but gives only the call chain. That is usually the first field after the head. */
static inline int locate_callchain(const struct pe_layout *layout, const unsigned char *record, size_t size, int swap,
                                   struct fields *fields) {
    if ((layout->sample_type & (SAMPLE_READ | SAMPLE_CALLCHAIN)) != SAMPLE_CALLCHAIN)
        return locate(layout, record, size, swap, fields);
    size_t start = (size_t)layout->head_size + 8;
    if (size < start) return 0;
    uint64_t count = load64(record + layout->head_size, swap);
    fields->ragged[PE_CALLCHAIN] = (uint16_t)start;
    fields->length[PE_CALLCHAIN] = (uint16_t)count;
    return count <= (size - start) / 8;
}
