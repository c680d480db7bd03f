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
