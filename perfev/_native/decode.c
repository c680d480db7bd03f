#include "locate.h"

/* Rows are decoded in blocks. The records of a block stay in the first-level cache while each column is filled. */
enum { BLOCK = 128 };

struct block {
    size_t first_row, rows;
    const unsigned char *records[BLOCK];
    const struct pe_layout *layouts[BLOCK];
    const uint16_t *positions[BLOCK]; /* of each row's scalars: those of its layout's head, or those in `fields` */
    struct fields fields[BLOCK];
};

/* The fields that come before any field of varying size. They have the same position in all samples of an event. */
static int is_always_in_head(int scalar) { return scalar <= PE_PERIOD; }

/* Gives the layout of the sample at a place, or NULL unless at least its head is within the data. */
static inline const struct pe_layout *layout_at(const struct pe_decoder *decoder, struct pe_places places, size_t i) {
    size_t offset = offset_at(places, i), event = event_at(places, i);
    if (event >= decoder->n_layouts || offset > decoder->size) return NULL;
    const struct pe_layout *layout = &decoder->layouts[event];
    return layout->head_size <= decoder->size - offset ? layout : NULL;
}

/* Finds the fields of the sample at a place: all of them, or the call chain. Returns 0 if there is no whole sample. */
static inline int locate_at(const struct pe_decoder *decoder, struct pe_places places, size_t i, int only_callchain,
                            struct fields *fields) {
    const int swap = needs_swap(decoder);
    const struct pe_layout *layout = layout_at(decoder, places, i);
    if (!layout) return 0;
    size_t offset = offset_at(places, i), size = record_size(decoder->data + offset, swap);
    if (size > decoder->size - offset) return 0;
    if (only_callchain) return locate_callchain(layout, decoder->data + offset, size, swap, fields);
    return locate(layout, decoder->data + offset, size, swap, fields);
}

static inline void prefetch(const struct pe_decoder *decoder, struct pe_places places, size_t i, size_t position) {
    if (i >= places.count) return;
    __builtin_prefetch((const void *)((uintptr_t)decoder->data + offset_at(places, i) + position), 0, 2);
}

/* How a uint64 column comes out of its word, and what it holds where the sample has no such word. */
struct bits {
    unsigned shift;
    uint64_t mask, if_absent;
};

/* WEIGHT_STRUCT packs three columns into the word in which WEIGHT has one. */
static inline struct bits bits_of(int scalar, const struct pe_layout *layout) {
    if (scalar == PE_WEIGHT && layout->sample_type & SAMPLE_WEIGHT_STRUCT) return (struct bits){0, UINT32_MAX, 0};
    if (scalar == PE_WEIGHT2) return (struct bits){32, UINT16_MAX, 0};
    if (scalar == PE_WEIGHT3) return (struct bits){48, UINT16_MAX, 0};
    if (scalar == PE_PERIOD) return (struct bits){0, UINT64_MAX, layout->fixed_period};
    return (struct bits){0, UINT64_MAX, 0};
}

static void fill_scalar(const struct block *block, int scalar, void *column, int swap) {
    const size_t rows = block->rows;
    if (scalar <= PE_CPU) {
        uint32_t *restrict out = (uint32_t *)column + block->first_row;
        for (size_t i = 0; i < rows; i++) {
            size_t at = block->positions[i][scalar];
            out[i] = at ? load32(block->records[i] + at, swap) : 0;
        }
        return;
    }
    uint64_t *restrict out = (uint64_t *)column + block->first_row;
    const struct pe_layout *layout = block->layouts[0];
    struct bits bits = bits_of(scalar, layout);
    for (size_t i = 0; i < rows; i++) {
        if (block->layouts[i] != layout) {
            layout = block->layouts[i];
            bits = bits_of(scalar, layout);
        }
        size_t at = block->positions[i][scalar];
        out[i] = at ? (load64(block->records[i] + at, swap) >> bits.shift) & bits.mask : bits.if_absent;
    }
}

static void fill_block(const struct pe_decoder *decoder, const struct block *block, const struct pe_columns *columns) {
    const size_t first = block->first_row, rows = block->rows;
    const int swap = needs_swap(decoder);
    if (columns->event)
        for (size_t i = 0; i < rows; i++) columns->event[first + i] = (int32_t)(block->layouts[i] - decoder->layouts);
    if (columns->cpumode)
        for (size_t i = 0; i < rows; i++)
            columns->cpumode[first + i] = record_misc(block->records[i], swap) & MISC_CPUMODE_MASK;
    if (columns->exact_ip)
        for (size_t i = 0; i < rows; i++)
            columns->exact_ip[first + i] = (record_misc(block->records[i], swap) & MISC_EXACT_IP) != 0;
    if (columns->off_cpu)
        for (size_t i = 0; i < rows; i++)
            columns->off_cpu[first + i] = (record_misc(block->records[i], swap) & MISC_SWITCH_OUT) != 0;
    for (int scalar = 0; scalar < PE_N_SCALARS; scalar++)
        if (columns->scalars[scalar]) fill_scalar(block, scalar, columns->scalars[scalar], swap);
    for (int column = 0; column < PE_N_RAGGED; column++)
        if (columns->lengths[column])
            for (size_t i = 0; i < rows; i++) columns->lengths[column][first + i] = block->fields[i].length[column];
}

static int decode_in_blocks(const struct pe_decoder *decoder, struct pe_places places, const struct pe_columns *columns) {
    int wants_tail = 0;
    for (int column = 0; column < PE_N_RAGGED; column++)
        if (columns->lengths[column] && column != PE_CALLCHAIN) wants_tail = 1;
    for (size_t event = 0; event < decoder->n_layouts; event++)
        for (int scalar = 0; scalar < PE_N_SCALARS && decoder->layouts[event].has_tail; scalar++)
            if (columns->scalars[scalar] && !is_always_in_head(scalar)) wants_tail = 1;

    struct block block;
    for (size_t first = 0; first < places.count; first += BLOCK) {
        block.first_row = first;
        block.rows = places.count - first < BLOCK ? places.count - first : BLOCK;
        for (size_t i = 0; i < block.rows; i++) {
            const struct pe_layout *layout = layout_at(decoder, places, first + i);
            if (!layout) return PE_BAD_SAMPLE;
            prefetch(decoder, places, first + i + BLOCK, 0);
            prefetch(decoder, places, first + i + BLOCK, layout->head_size);
            block.records[i] = decoder->data + offset_at(places, first + i);
            block.layouts[i] = layout;
            block.positions[i] = layout->head_positions;
            /* Walking a sample costs several times as much as copying a field, so it is done only when needed. */
            if (wants_tail) {
                if (!locate_at(decoder, places, first + i, 0, &block.fields[i])) return PE_BAD_SAMPLE;
                block.positions[i] = block.fields[i].scalar;
            } else if (columns->lengths[PE_CALLCHAIN]) {
                if (!locate_at(decoder, places, first + i, 1, &block.fields[i])) return PE_BAD_SAMPLE;
            }
        }
        fill_block(decoder, &block, columns);
    }
    return PE_OK;
}

/* Gives the position of a field that can be copied as it is from every sample of every event, or else 0. */
static size_t common_position(const struct pe_decoder *decoder, int scalar) {
    if (needs_swap(decoder) || !decoder->n_layouts) return 0;
    size_t position = decoder->layouts[0].head_positions[scalar];
    for (size_t event = 0; event < decoder->n_layouts; event++) {
        const struct pe_layout *layout = &decoder->layouts[event];
        if (layout->head_positions[scalar] != position || bits_of(scalar, layout).mask != UINT64_MAX) return 0;
    }
    return position;
}

/* The usual request is for scalars that are each in the same position in every sample. They are simply copied. */
struct copy {
    size_t position, width;
    char *out;
    unsigned shift, mask; /* for a width of 1, which bits of the byte are wanted */
};

/* Lists a copy for each column that is wanted. Returns how many, or 0 if any column needs more than a copy. */
static size_t plan_copies(const struct pe_decoder *decoder, const struct pe_columns *columns, struct copy *copies) {
    if (columns->event || columns->off_cpu) return 0;
    for (int column = 0; column < PE_N_RAGGED; column++)
        if (columns->lengths[column]) return 0;
    size_t count = 0;
    const size_t misc = offsetof(struct pe_header, misc);
    const size_t low_byte = decoder->big_endian ? misc + 1 : misc, high_byte = decoder->big_endian ? misc : misc + 1;
    if (columns->cpumode) copies[count++] = (struct copy){low_byte, 1, (char *)columns->cpumode, 0, MISC_CPUMODE_MASK};
    if (columns->exact_ip)
        copies[count++] = (struct copy){high_byte, 1, (char *)columns->exact_ip, __builtin_ctz(MISC_EXACT_IP >> 8), 1};
    for (int scalar = 0; scalar < PE_N_SCALARS; scalar++) {
        if (!columns->scalars[scalar]) continue;
        size_t position = common_position(decoder, scalar);
        if (!position) return 0;
        copies[count++] = (struct copy){position, scalar <= PE_CPU ? 4 : 8, columns->scalars[scalar], 0, 0};
    }
    return count;
}

static inline __attribute__((always_inline)) void copy_rows(const unsigned char *const *records, size_t rows,
                                                            size_t position, size_t width, char *restrict out) {
#pragma GCC unroll 4
    for (size_t i = 0; i < rows; i++) memcpy(out + i * width, records[i] + position, width);
}

static inline void copy_bits(const unsigned char *const *records, size_t rows, struct copy copy, char *restrict out) {
    for (size_t i = 0; i < rows; i++) out[i] = (char)((records[i][copy.position] >> copy.shift) & copy.mask);
}

static int copy_columns(const struct pe_decoder *decoder, struct pe_places places, const struct copy *copies,
                        size_t n_copies) {
    /* The blocks are small, so that the next rows are on their way from memory while these are copied. */
    enum { ROWS = 16, AHEAD = 96 };
    size_t first_byte = SIZE_MAX, last_byte = 0;
    for (const struct copy *copy = copies; copy < copies + n_copies; copy++) {
        if (copy->position < first_byte) first_byte = copy->position;
        if (copy->position + copy->width - 1 > last_byte) last_byte = copy->position + copy->width - 1;
    }
    for (size_t first = 0; first < places.count; first += ROWS) {
        const size_t rows = places.count - first < ROWS ? places.count - first : ROWS;
        const unsigned char *records[ROWS];
        for (size_t i = 0; i < rows; i++) {
            size_t offset = offset_at(places, first + i);
            if (offset + last_byte >= decoder->size) return PE_BAD_SAMPLE;
            records[i] = decoder->data + offset;
            prefetch(decoder, places, first + i + AHEAD, first_byte);
            if (n_copies > 1) prefetch(decoder, places, first + i + AHEAD, last_byte);
        }
        for (const struct copy *copy = copies; copy < copies + n_copies; copy++) {
            if (copy->width == 1)
                copy_bits(records, rows, *copy, copy->out + first);
            else if (copy->width == 4)
                copy_rows(records, rows, copy->position, 4, copy->out + first * 4);
            else
                copy_rows(records, rows, copy->position, 8, copy->out + first * 8);
        }
    }
    return PE_OK;
}

int pe_decode(const struct pe_decoder *shared, const struct pe_places *places, const struct pe_columns *columns) {
    /* The compiler can tell that no store changes a local copy, and so keeps its fields in registers. */
    const struct pe_decoder decoder = *shared;
    struct copy copies[PE_N_SCALARS + 2];
    size_t n_copies = plan_copies(&decoder, columns, copies);
    if (n_copies) return copy_columns(&decoder, *places, copies, n_copies);
    return decode_in_blocks(&decoder, *places, columns);
}

static inline uint64_t take_word(const unsigned char **at, int swap) {
    uint64_t value = load64(*at, swap);
    *at += 8;
    return value;
}

static void copy_read(const unsigned char *at, size_t members, uint64_t format, int swap, struct pe_read_value *out) {
    /* A lone event has its value before the times. A group has its size there, and its values after the times. */
    uint64_t first = take_word(&at, swap);
    uint64_t enabled = format & FORMAT_ENABLED ? take_word(&at, swap) : 0;
    uint64_t running = format & FORMAT_RUNNING ? take_word(&at, swap) : 0;
    for (size_t i = 0; i < members; i++) {
        out[i].value = format & FORMAT_GROUP ? take_word(&at, swap) : first;
        out[i].enabled = enabled;
        out[i].running = running;
        out[i].id = format & FORMAT_ID ? take_word(&at, swap) : 0;
        out[i].lost = format & FORMAT_LOST ? take_word(&at, swap) : 0;
    }
}

/* The kernel declares a branch's flags as bit-fields, which a big-endian compiler lays out from the top of the word. */
static inline uint16_t bit_field(uint64_t flags, unsigned first, unsigned width, int big_endian) {
    unsigned shift = big_endian ? 64 - first - width : first;
    return (uint16_t)((flags >> shift) & ((1u << width) - 1));
}

static inline __attribute__((always_inline)) void copy_branches(const unsigned char *at, const unsigned char *counters,
                                                                size_t count, int big_endian, int swap, char *out,
                                                                size_t item_size) {
    for (size_t i = 0; i < count; i++) {
        /* Each field goes straight to its place. Building the struct first and copying it makes the CPU stall. */
        struct pe_branch *branch = (struct pe_branch *)(out + i * item_size);
        branch->from_ip = take_word(&at, swap);
        branch->to_ip = take_word(&at, swap);
        uint64_t flags = take_word(&at, swap);
        branch->mispred = (uint8_t)bit_field(flags, 0, 1, big_endian);
        branch->predicted = (uint8_t)bit_field(flags, 1, 1, big_endian);
        branch->in_tx = (uint8_t)bit_field(flags, 2, 1, big_endian);
        branch->abort = (uint8_t)bit_field(flags, 3, 1, big_endian);
        branch->cycles = bit_field(flags, 4, 16, big_endian);
        branch->type = (uint8_t)bit_field(flags, 20, 4, big_endian);
        branch->spec = (uint8_t)bit_field(flags, 24, 2, big_endian);
        branch->new_type = (uint8_t)bit_field(flags, 26, 4, big_endian);
        branch->priv = (uint8_t)bit_field(flags, 30, 3, big_endian);
        memset(branch->padding, 0, sizeof branch->padding);
        if (item_size == sizeof *branch) branch->counters = counters ? load64(counters + 8 * i, swap) : 0;
    }
}

static void copy_words(const unsigned char *at, size_t count, int swap, uint64_t *out) {
    if (swap)
        for (size_t i = 0; i < count; i++) out[i] = load64(at + 8 * i, 1);
    else
        memcpy(out, at, count * 8);
}

static int is_item_size_of(int column, size_t size) {
    switch (column) {
    case PE_READ:
        return size == sizeof(struct pe_read_value);
    case PE_BRANCH_STACK:
        return size == sizeof(struct pe_branch) || size == offsetof(struct pe_branch, counters);
    case PE_RAW:
    case PE_STACK_USER:
    case PE_AUX:
        return size == 1;
    default:
        return column >= 0 && column < PE_N_RAGGED && size == 8;
    }
}

int pe_decode_ragged(const struct pe_decoder *decoder, const struct pe_places *list, int column,
                     const int64_t *offsets, char *values, size_t item_size) {
    const struct pe_places places = *list;
    const int swap = needs_swap(decoder);
    if (!is_item_size_of(column, item_size)) return PE_BAD_SIZE;
    for (size_t row = 0; row < places.count; row++) {
        for (size_t position = 0; position < 192; position += 64) prefetch(decoder, places, row + 16, position);
        struct fields fields;
        if (!locate_at(decoder, places, row, column == PE_CALLCHAIN, &fields)) return PE_BAD_SAMPLE;
        /* The room for this row was measured in an earlier pass, so it is checked before anything is written. */
        size_t length = fields.length[column];
        if ((size_t)(offsets[row + 1] - offsets[row]) != length) return PE_BAD_SAMPLE;
        if (!length) continue;

        const unsigned char *record = decoder->data + offset_at(places, row), *at = record + fields.ragged[column];
        char *out = values + (size_t)offsets[row] * item_size;
        if (column == PE_READ) {
            copy_read(at, length, decoder->layouts[event_at(places, row)].read_format, swap, (void *)out);
        } else if (column == PE_BRANCH_STACK) {
            const unsigned char *counters = fields.branch_counters ? record + fields.branch_counters : NULL;
            /* With the byte order as a constant, every shift in the loop is a constant too. */
            if (decoder->big_endian)
                copy_branches(at, counters, length, 1, swap, out, item_size);
            else
                copy_branches(at, counters, length, 0, swap, out, item_size);
        } else if (item_size == 1) {
            memcpy(out, at, length);
        } else {
            copy_words(at, length, swap, (void *)out);
        }
    }
    return PE_OK;
}

int pe_find_scalar(const struct pe_decoder *decoder, const struct pe_places *places, int scalar, uint64_t *offsets) {
    if (scalar < 0 || scalar >= PE_N_SCALARS) return PE_BAD_SIZE;
    for (size_t row = 0; row < places->count; row++) {
        struct fields fields;
        if (!locate_at(decoder, *places, row, 0, &fields)) return PE_BAD_SAMPLE;
        offsets[row] = fields.scalar[scalar] ? offset_at(*places, row) + fields.scalar[scalar] : 0;
    }
    return PE_OK;
}

size_t pe_gather(const struct pe_decoder *decoder, const struct pe_places *list, char *out, size_t capacity,
                 uint64_t *starts) {
    const struct pe_places places = *list;
    const int swap = needs_swap(decoder);
    size_t total = 0;
    for (size_t i = 0; i < places.count; i++) {
        size_t offset = offset_at(places, i), size;
        prefetch(decoder, places, i + 32, 0);
        if (starts) starts[i] = total;
        if (frame(decoder, offset, swap, &size) != PE_OK) continue;
        if (out && total + size <= capacity) memcpy(out + total, decoder->data + offset, size);
        total += size;
    }
    return total;
}
