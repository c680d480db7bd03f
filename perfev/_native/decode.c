/* Copying located fields into columns. */
#include "locate.h"

/* Rows are decoded in blocks that stay in the first-level cache while each column is filled in turn. */
enum { BLOCK = 128 };

struct sample {
    const unsigned char *record;
    const struct pe_layout *layout;
    size_t size;
};

static inline int find_sample(const struct pe_decoder *decoder, uint64_t place, int swap, struct sample *sample) {
    size_t offset = place_offset(place);
    if (place_event(place) >= decoder->n_layouts || offset > decoder->size || decoder->size - offset < 8) return 0;
    sample->record = decoder->data + offset;
    sample->layout = &decoder->layouts[place_event(place)];
    sample->size = record_size(sample->record, swap);
    return sample->size >= sizeof(struct pe_header) && sample->size <= decoder->size - offset;
}

static inline int locate_place(const struct pe_decoder *decoder, struct head *head, uint64_t place, int swap,
                               struct sample *sample, struct fields *fields) {
    return find_sample(decoder, place, swap, sample) &&
           locate(head, sample->layout, sample->record, sample->size, swap, fields);
}

/* How to get a uint64 column out of its word. */
struct part {
    unsigned shift;
    uint64_t mask, if_absent;
};

static inline struct part part_of(int scalar, const struct pe_layout *layout) {
    if (scalar == PE_WEIGHT && layout->sample_type & SAMPLE_WEIGHT_STRUCT) return (struct part){0, UINT32_MAX, 0};
    if (scalar == PE_WEIGHT2) return (struct part){32, UINT16_MAX, 0};
    if (scalar == PE_WEIGHT3) return (struct part){48, UINT16_MAX, 0};
    return (struct part){0, UINT64_MAX, scalar == PE_PERIOD ? layout->fixed_period : 0};
}

struct block {
    size_t first_row, rows;
    struct head head;
    struct sample samples[BLOCK];
    struct fields fields[BLOCK];
    int alike;   /* every row has the layout of the first */
    int uniform; /* and its fields too, so only the first row's are filled in */
};

static inline void prefetch_next_block(const struct block *block, void *column, size_t width) {
    char *next = (char *)column + (block->first_row + block->rows) * width;
    for (size_t at = 0; at < BLOCK * width; at += 64) __builtin_prefetch(next + at, 1);
}

/* The usual case: one place in every record, in our own byte order. */
static void copy_scalar(const struct block *block, int scalar, void *column) {
    const struct sample *samples = block->samples;
    const size_t rows = block->rows, at = block->fields[0].scalar[scalar];
    if (scalar <= PE_CPU) {
        uint32_t *restrict out = (uint32_t *)column + block->first_row;
#pragma GCC unroll 4
        for (size_t i = 0; i < rows; i++) out[i] = load32(samples[i].record + at, 0);
    } else {
        uint64_t *restrict out = (uint64_t *)column + block->first_row;
#pragma GCC unroll 4
        for (size_t i = 0; i < rows; i++) out[i] = load64(samples[i].record + at, 0);
    }
}

static void fill_scalar(const struct block *block, int scalar, void *column, int swap) {
    const size_t rows = block->rows, step = !block->uniform;
    struct part part = part_of(scalar, block->samples[0].layout);
    prefetch_next_block(block, column, scalar <= PE_CPU ? 4 : 8);
    int is_in_one_place = block->alike && block->fields[0].scalar[scalar];
    for (size_t i = 1; step && is_in_one_place && i < rows; i++)
        is_in_one_place = block->fields[i].scalar[scalar] == block->fields[0].scalar[scalar];
    if (is_in_one_place && !swap && part.mask == UINT64_MAX) {
        copy_scalar(block, scalar, column);
        return;
    }
    if (block->uniform && !block->fields[0].scalar[scalar] && scalar > PE_CPU) {
        for (size_t i = 0; i < rows; i++) ((uint64_t *)column)[block->first_row + i] = part.if_absent;
        return;
    }
    for (size_t i = 0, row = block->first_row; i < rows; i++, row++) {
        size_t at = block->fields[i * step].scalar[scalar];
        const unsigned char *field = block->samples[i].record + at;
        if (!block->alike) part = part_of(scalar, block->samples[i].layout);
        if (scalar <= PE_CPU)
            ((uint32_t *)column)[row] = at ? load32(field, swap) : 0;
        else
            ((uint64_t *)column)[row] = at ? load64(field, swap) >> part.shift & part.mask : part.if_absent;
    }
}

static void fill_block(const struct block *block, const uint64_t *places, int swap, struct pe_columns *columns) {
    const size_t first = block->first_row, rows = block->rows;
    int32_t *restrict event = columns->event + first;
    uint8_t *restrict cpumode = columns->cpumode + first, *restrict exact_ip = columns->exact_ip + first;
    for (size_t i = 0; i < rows; i++) {
        uint16_t misc = record_misc(block->samples[i].record, swap);
        event[i] = (int32_t)place_event(places[first + i]);
        cpumode[i] = misc & MISC_CPUMODE_MASK;
        exact_ip[i] = !!(misc & MISC_EXACT_IP);
    }
    for (int scalar = 0; scalar < PE_N_SCALARS; scalar++)
        if (columns->scalars[scalar]) fill_scalar(block, scalar, columns->scalars[scalar], swap);
    for (int column = 0; column < PE_N_RAGGED; column++) {
        int64_t *lengths = columns->offsets[column];
        for (size_t i = 0; lengths && i < rows; i++)
            lengths[first + i + 1] = block->fields[block->uniform ? 0 : i].length[column];
    }
}

/* Returns the number of rows that are sound. */
static size_t locate_block(const struct pe_decoder *decoder, const uint64_t *places, size_t remaining, int swap,
                           struct block *block, size_t *overlong) {
    const struct sample *first = block->samples;
    const size_t rows = block->rows;
    int alike = 1, equally_long = 1;
    for (size_t i = 0; i < rows; i++) {
        struct sample *sample = &block->samples[i];
        if (i + BLOCK < remaining) __builtin_prefetch(decoder->data + place_offset(places[i + BLOCK]), 0, 2);
        if (!find_sample(decoder, places[i], swap, sample)) return i;
        alike &= sample->layout == first->layout;
        equally_long &= sample->size == first->size;
    }
    block->alike = alike;
    block->uniform = alike && equally_long && is_fixed(first->layout);
    for (size_t i = 0; i < (block->uniform ? 1 : rows); i++) {
        const struct sample *sample = &block->samples[i];
        if (!locate(&block->head, sample->layout, sample->record, sample->size, swap, &block->fields[i])) return i;
        if (block->fields[i].left_over) *overlong += block->uniform ? rows : 1;
    }
    return rows;
}

int pe_decode(const struct pe_decoder *decoder, const uint64_t *places, size_t count, struct pe_columns *columns) {
    int swap = needs_swap(decoder);
    struct block block;
    block.head.layout = NULL;
    for (size_t row = 0; row < count; row += BLOCK) {
        block.first_row = row;
        block.rows = count - row < BLOCK ? count - row : BLOCK;
        size_t sound = locate_block(decoder, places + row, count - row, swap, &block, &columns->overlong);
        if (sound < block.rows) {
            columns->bad_offset = place_offset(places[row + sound]);
            return PE_BAD_SAMPLE;
        }
        fill_block(&block, places, swap, columns);
    }
    return PE_OK;
}

static inline void prefetch_record(const struct pe_decoder *decoder, uint64_t place) {
    for (size_t at = 0; at < 192; at += 64) __builtin_prefetch(decoder->data + place_offset(place) + at);
}

static inline uint64_t take_if(uint64_t present, const unsigned char **at, int swap) {
    if (!present) return 0;
    *at += 8;
    return load64(*at - 8, swap);
}

static void copy_read(const unsigned char *at, size_t members, uint64_t format, int swap, struct pe_read_value *out) {
    /* A lone value comes before the times. A group has its size there, and its values after them. */
    uint64_t first = take_if(1, &at, swap);
    uint64_t enabled = take_if(format & FORMAT_ENABLED, &at, swap);
    uint64_t running = take_if(format & FORMAT_RUNNING, &at, swap);
    for (size_t i = 0; i < members; i++) {
        out[i].value = format & FORMAT_GROUP ? take_if(1, &at, swap) : first;
        out[i].enabled = enabled;
        out[i].running = running;
        out[i].id = take_if(format & FORMAT_ID, &at, swap);
        out[i].lost = take_if(format & FORMAT_LOST, &at, swap);
    }
}

static inline __attribute__((always_inline)) void copy_branches(const unsigned char *at, const unsigned char *counters,
                                                                size_t count, int big_endian, int swap, char *out,
                                                                size_t entry_size) {
    for (size_t i = 0; i < count; i++, at += 24, out += entry_size) {
        uint64_t flags = load64(at + 16, swap);
/* A big-endian compiler lays bit-fields out from the top of the word. */
#define BITS(first, width) (flags >> (big_endian ? 64 - (first) - (width) : (first)) & ((1u << (width)) - 1))
        /* Straight into place: a struct built from bytes and then copied stalls on its own stores. */
        struct pe_branch *branch = (struct pe_branch *)out;
        branch->from_ip = load64(at, swap), branch->to_ip = load64(at + 8, swap);
        branch->mispred = BITS(0, 1), branch->predicted = BITS(1, 1), branch->in_tx = BITS(2, 1);
        branch->abort = BITS(3, 1), branch->cycles = BITS(4, 16), branch->type = BITS(20, 4);
        branch->spec = BITS(24, 2), branch->new_type = BITS(26, 4), branch->priv = BITS(30, 3);
        memset(branch->padding, 0, sizeof branch->padding);
        if (entry_size == sizeof *branch) branch->counters = counters ? load64(counters + 8 * i, swap) : 0;
    }
}

static void copy_words(const unsigned char *at, size_t count, int swap, uint64_t *out) {
    if (!swap) memcpy(out, at, count * 8);
    for (size_t i = 0; swap && i < count; i++) out[i] = load64(at + 8 * i, 1);
}

int pe_decode_ragged(const struct pe_decoder *decoder, const uint64_t *places, size_t count,
                     const struct pe_columns *columns, char *const *values, size_t branch_size) {
    int swap = needs_swap(decoder), wanted[PE_N_RAGGED], n_wanted = 0;
    for (int column = 0; column < PE_N_RAGGED; column++)
        if (values[column]) wanted[n_wanted++] = column;
    struct head head = {0};
    for (size_t row = 0; row < count; row++) {
        struct sample sample;
        struct fields fields;
        if (row + 16 < count) prefetch_record(decoder, places[row + 16]);
        if (!locate_place(decoder, &head, places[row], swap, &sample, &fields)) return PE_BAD_SAMPLE;
        for (int i = 0; i < n_wanted; i++) {
            int column = wanted[i];
            size_t length = fields.length[column];
            if (!length) continue;
            size_t start = (size_t)columns->offsets[column][row];
            if ((size_t)columns->offsets[column][row + 1] - start != length) return PE_BAD_SAMPLE;
            const unsigned char *at = sample.record + fields.ragged[column];

            if (column == PE_READ) {
                copy_read(at, length, sample.layout->read_format, swap, (struct pe_read_value *)values[column] + start);
            } else if (column == PE_BRANCH_STACK) {
                const unsigned char *counters = fields.branch_counters ? sample.record + fields.branch_counters : NULL;
                char *out = values[column] + start * branch_size;
                if (decoder->big_endian)
                    copy_branches(at, counters, length, 1, swap, out, branch_size);
                else
                    copy_branches(at, counters, length, 0, swap, out, branch_size);
            } else if (column == PE_RAW || column == PE_STACK_USER || column == PE_AUX) {
                memcpy(values[column] + start, at, length);
            } else {
                copy_words(at, length, swap, (uint64_t *)values[column] + start);
            }
        }
    }
    return PE_OK;
}

int pe_find_scalar(const struct pe_decoder *decoder, const uint64_t *places, size_t count, int scalar,
                   uint64_t *offsets) {
    struct head head = {0};
    for (size_t row = 0; row < count; row++) {
        struct sample sample;
        struct fields fields;
        if (!locate_place(decoder, &head, places[row], needs_swap(decoder), &sample, &fields)) return PE_BAD_SAMPLE;
        offsets[row] = fields.scalar[scalar] ? place_offset(places[row]) + fields.scalar[scalar] : 0;
    }
    return PE_OK;
}
