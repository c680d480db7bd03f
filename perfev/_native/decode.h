/* Decoding samples into columns.
 *
 * The bytes may come from any file, so every function checks each offset against the size of the data. The caller
 * answers only for the sizes of the arrays that it passes. Nothing here has state, so any thread may call it. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "places.h"

/* The columns with one number in each row. Those up to PE_CPU are int32, and the others uint64. */
enum {
    PE_PID, PE_TID, PE_CPU,
    PE_IP, PE_TIME, PE_ADDR, PE_ID, PE_STREAM_ID, PE_PERIOD, PE_HW_IDX, PE_REGS_USER_ABI, PE_WEIGHT, PE_WEIGHT2,
    PE_WEIGHT3, PE_DATA_SRC, PE_TRANSACTION, PE_REGS_INTR_ABI, PE_PHYS_ADDR, PE_CGROUP, PE_DATA_PAGE_SIZE,
    PE_CODE_PAGE_SIZE,
    PE_N_SCALARS
};
/* The columns with a list in each row. */
enum {
    PE_READ, PE_CALLCHAIN, PE_RAW, PE_BRANCH_STACK, PE_REGS_USER, PE_SIMD_USER, PE_STACK_USER, PE_REGS_INTR,
    PE_SIMD_INTR, PE_AUX,
    PE_N_RAGGED
};

/* Which fields the samples of one event have, and where. */
struct pe_layout {
    /* The caller copies these from the event's attr. */
    uint64_t sample_type, read_format, branch_sample_type, regs_user, regs_intr;
    uint64_t fixed_period; /* the period of samples that do not carry one */
    int sample_id_all;

    /* pe_prepare_layout works these out. The head of a sample ends at the first field whose size can vary. */
    uint16_t head_size;
    uint16_t head_positions[PE_N_SCALARS]; /* the offset of each field in the head, or 0 if it is not there */
    int has_tail;                          /* whether any field follows the head */
};
void pe_prepare_layout(struct pe_layout *layout);

struct pe_decoder {
    const unsigned char *data;
    size_t size;
    int big_endian;
    const struct pe_layout *layouts; /* one for each event */
    size_t n_layouts;
    const uint64_t *ids;       /* the kernel's ids of all the descriptors, sorted */
    const uint16_t *id_events; /* the event that each of them belongs to */
    size_t n_ids;
};

enum { PE_OK, PE_FULL, PE_CUT_SHORT, PE_BAD_SIZE, PE_BAD_SAMPLE, PE_TEXT };

/* Where to put each column. One that is NULL is not decoded. Each has a row for every place. */
struct pe_columns {
    int32_t *event;
    uint8_t *cpumode, *exact_ip, *off_cpu;
    void *scalars[PE_N_SCALARS];
    int64_t *lengths[PE_N_RAGGED]; /* how many items each sample has; pe_decode_ragged copies the items */
};
/* Returns PE_OK, or PE_BAD_SAMPLE if a place does not name a whole sample. */
int pe_decode(const struct pe_decoder *decoder, const struct pe_places *places, const struct pe_columns *columns);

/* An item of the column PE_READ. */
struct pe_read_value {
    uint64_t value, enabled, running, id, lost;
};
/* An item of the column PE_BRANCH_STACK. A recording without branch counters leaves out the last field. */
struct pe_branch {
    uint64_t from_ip, to_ip;
    uint16_t cycles;
    uint8_t mispred, predicted, in_tx, abort, type, spec, new_type, priv;
    uint8_t padding[6];
    uint64_t counters;
};
/* Copies the items of one ragged column, so that row i starts at item offsets[i] of `values`. The offsets are the
 * running sum of the lengths from pe_decode, and there is one more of them than there are places. */
int pe_decode_ragged(const struct pe_decoder *decoder, const struct pe_places *places, int column,
                     const int64_t *offsets, char *values, size_t item_size);

/* Gives the offset in the data of one scalar field of each sample, or 0 where a sample lacks the field. */
int pe_find_scalar(const struct pe_decoder *decoder, const struct pe_places *places, int scalar, uint64_t *offsets);

/* Copies whole records end to end, as far as they fit in `capacity`, and returns the size of all of them.
 * Unless `starts` is NULL, it gets the offset of each record in the copy. */
size_t pe_gather(const struct pe_decoder *decoder, const struct pe_places *places, char *out, size_t capacity,
                 uint64_t *starts);
