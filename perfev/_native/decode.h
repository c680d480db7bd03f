/* Records to columns. No content of `data` can make these functions read outside it.
 *
 * A place names one record: its offset << PE_OFFSET_SHIFT | PE_NOT_SAMPLE if it is none | its event. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { PE_OFFSET_SHIFT = 17, PE_NOT_SAMPLE = 65536, PE_NO_EVENT = 65535 };

/* The columns. Those up to PE_CPU are int32, the rest of the scalars uint64. */
enum {
    PE_PID, PE_TID, PE_CPU,
    PE_IP, PE_TIME, PE_ADDR, PE_ID, PE_STREAM_ID, PE_PERIOD, PE_HW_IDX, PE_REGS_USER_ABI, PE_WEIGHT, PE_WEIGHT2,
    PE_WEIGHT3, PE_DATA_SRC, PE_TRANSACTION, PE_REGS_INTR_ABI, PE_PHYS_ADDR, PE_CGROUP, PE_DATA_PAGE_SIZE,
    PE_CODE_PAGE_SIZE,
    PE_N_SCALARS
};
enum {
    PE_READ, PE_CALLCHAIN, PE_RAW, PE_BRANCH_STACK, PE_REGS_USER, PE_SIMD_USER, PE_STACK_USER, PE_REGS_INTR,
    PE_SIMD_INTR, PE_AUX,
    PE_N_RAGGED
};

/* What an event's attr says about its records. */
struct pe_layout {
    uint64_t sample_type, read_format, branch_sample_type, regs_user, regs_intr;
    uint64_t fixed_period; /* for samples that carry none */
    int sample_id_all;
};

struct pe_decoder {
    const unsigned char *data;
    size_t size;
    int big_endian;
    const struct pe_layout *layouts;
    size_t n_layouts;
    const uint64_t *ids; /* sorted */
    const uint16_t *id_events;
    size_t n_ids;
};

enum { PE_OK, PE_FULL, PE_CUT_SHORT, PE_BAD_SIZE, PE_BAD_SAMPLE };

/* Where to put each column; NULL for those that are not wanted. */
struct pe_columns {
    int32_t *event;
    uint8_t *cpumode, *exact_ip;
    void *scalars[PE_N_SCALARS];
    int64_t *offsets[PE_N_RAGGED]; /* one more than there are samples; pe_decode puts each length after its row */
    size_t overlong;               /* out: samples with bytes left over after their last field */
    size_t bad_offset;             /* out: with PE_BAD_SAMPLE */
};
int pe_decode(const struct pe_decoder *decoder, const uint64_t *places, size_t count, struct pe_columns *columns);

struct pe_read_value {
    uint64_t value, enabled, running, id, lost;
};
struct pe_branch {
    uint64_t from_ip, to_ip;
    uint16_t cycles;
    uint8_t mispred, predicted, in_tx, abort, type, spec, new_type, priv;
    uint8_t padding[6];
    uint64_t counters; /* only in the larger of the two entry sizes */
};
/* Fills the values of the ragged columns whose lengths the caller has summed up to offsets, from 0. */
int pe_decode_ragged(const struct pe_decoder *decoder, const uint64_t *places, size_t count,
                     const struct pe_columns *columns, char *const *values, size_t branch_size);

/* The offset in `data` of one scalar of each sample, or 0 where it has none. */
int pe_find_scalar(const struct pe_decoder *decoder, const uint64_t *places, size_t count, int scalar,
                   uint64_t *offsets);
/* Copies whole records one after another, and returns their size. With `out` NULL it only measures. */
size_t pe_gather(const struct pe_decoder *decoder, const uint64_t *places, size_t count, char *out);
