/* Finding the fields of one sample: the only code that knows their order. */
#pragma once
#include "bytes.h"

/* Offsets from the start of the record, with 0 for a field that it lacks. */
struct fields {
    uint16_t scalar[PE_N_SCALARS];
    uint16_t ragged[PE_N_RAGGED], length[PE_N_RAGGED];
    uint16_t branch_counters;
    uint16_t left_over;
};

/* Whether every sample of this layout has its fields in the same places. */
static inline int is_fixed(const struct pe_layout *layout) {
    return !(layout->sample_type & (SAMPLE_READ | SAMPLE_CALLCHAIN | SAMPLE_RAW | SAMPLE_BRANCH_STACK |
                                    SAMPLE_REGS_USER | SAMPLE_STACK_USER | SAMPLE_REGS_INTR | SAMPLE_AUX |
                                    SAMPLE_HIPERF_SERVER_PIDS));
}

/* What all samples of one layout have in common. It starts as zeros, and `locate` keeps it between calls. */
struct head {
    const struct pe_layout *layout;
    size_t size;
    struct fields fields;
};

/* Returns 0 if the fields do not fit in the record. */
int locate(struct head *head, const struct pe_layout *layout, const unsigned char *record, size_t size, int swap,
           struct fields *fields);
