#include "distinct.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define GOLDEN 0x9E3779B97F4A7C15u /* 2**64 over the golden ratio, which spreads the bits of a key well */
#define INLINE static inline __attribute__((always_inline))

enum {
    BLOCK_ROWS = 256,
    FIRST_BITS = 11,
    /* A collision is a mispredicted branch. A table that fits in the cache is kept emptier, to make them rare. */
    LARGEST_SPARSE_BITS = 16,
};

/* A hash table with linear probing. */
struct table {
    size_t count, capacity;
    int bits;
    uint64_t seed;
    uint32_t *slots; /* 0 for a free slot, or else 1 more than the number of a row */
    uint64_t *rows;  /* the keys of each distinct row, side by side */
};

INLINE int is_equal(const uint64_t *first, const uint64_t *second, size_t n_keys) {
    uint64_t difference = 0;
    for (size_t key = 0; key < n_keys; key++) difference |= first[key] ^ second[key];
    return !difference;
}

/* The slot that has this row, or else the free slot where it belongs. */
INLINE uint32_t *slot_of(const struct table *table, const uint64_t *row, size_t n_keys) {
    uint64_t hash = table->seed;
    for (size_t key = 0; key < n_keys; key++) {
        hash = (hash ^ row[key]) * GOLDEN;
        hash ^= hash >> 32;
    }
    size_t mask = ((size_t)1 << table->bits) - 1;
    size_t at = (size_t)(hash * GOLDEN >> (64 - table->bits));
    while (table->slots[at] && !is_equal(table->rows + (table->slots[at] - 1) * n_keys, row, n_keys))
        at = (at + 1) & mask;
    return &table->slots[at];
}

/* Doubles the table, which makes room for at least a block more. Returns 0 if there is no memory for that. */
static int grow(struct table *table, size_t n_keys) {
    table->bits++;
    size_t n_slots = (size_t)1 << table->bits, size;
    table->capacity = table->bits <= LARGEST_SPARSE_BITS ? n_slots / 8 : n_slots / 2;
    if (__builtin_mul_overflow(table->capacity, n_keys * sizeof(uint64_t), &size)) return 0;
    uint64_t *rows = realloc(table->rows, size);
    if (!rows) return 0;
    table->rows = rows;
    free(table->slots);
    table->slots = calloc(n_slots, sizeof(uint32_t));
    if (!table->slots) return 0;
    for (size_t number = 0; number < table->count; number++)
        *slot_of(table, rows + number * n_keys, n_keys) = (uint32_t)number + 1;
    return 1;
}

/* Copies `count` items of a column into every `stride`th word of `out`. */
static void widen(const struct pe_key *key, size_t first, size_t count, uint64_t *restrict out, size_t stride) {
#define WIDEN(type) \
    for (size_t row = 0; row < count; row++) out[row * stride] = ((const type *)key->items)[first + row]
    switch (key->item_size) {
    case 1: WIDEN(uint8_t); break;
    case 2: WIDEN(uint16_t); break;
    case 4: WIDEN(uint32_t); break;
    default: WIDEN(uint64_t); break;
    }
#undef WIDEN
}

/* Numbers the `count` rows of a block, of which the first is row `first` of the whole. The table has room for all. */
INLINE void number_block(struct table *shared, const uint64_t *block, size_t n_keys, size_t first, size_t count,
                         int32_t *codes, int32_t *examples) {
    struct table table = *shared; /* a copy can stay in registers */
    for (size_t at = 0; at < count; at++) {
        const uint64_t *row = block + at * n_keys;
        uint32_t *slot = slot_of(&table, row, n_keys);
        if (!*slot) {
            memcpy(table.rows + table.count * n_keys, row, n_keys * sizeof(uint64_t));
            examples[table.count] = (int32_t)(first + at);
            *slot = (uint32_t)++table.count;
        }
        codes[first + at] = (int32_t)(*slot - 1);
    }
    shared->count = table.count;
}

/* Whether each of those items equals the next. */
static int is_constant(const struct pe_key *key, size_t first, size_t count) {
    const char *items = (const char *)key->items + first * key->item_size;
    return !memcmp(items, items + key->item_size, (count - 1) * key->item_size);
}

static int are_constant(const struct pe_key *keys, size_t n_keys, size_t first, size_t count) {
    for (size_t key = 0; key < n_keys; key++)
        if (!is_constant(&keys[key], first, count)) return 0;
    return 1;
}

static int64_t number_rows(struct table *table, uint64_t *block, const struct pe_key *keys, size_t n_keys,
                           size_t n_rows, int32_t *codes, int32_t *examples) {
    for (size_t first = 0; first < n_rows; first += BLOCK_ROWS) {
        size_t count = n_rows - first < BLOCK_ROWS ? n_rows - first : BLOCK_ROWS;
        if (table->count + count > table->capacity && !grow(table, n_keys)) return -ENOMEM;

        /* Samples often come in long runs, as from one thread. One look-up then serves the whole block. */
        size_t looked_up = are_constant(keys, n_keys, first, count) ? 1 : count;
        for (size_t key = 0; key < n_keys; key++) widen(&keys[key], first, looked_up, block + key, n_keys);
        /* With a constant number of keys, the compiler unrolls the loops over them. */
        switch (n_keys) {
        case 1: number_block(table, block, 1, first, looked_up, codes, examples); break;
        case 2: number_block(table, block, 2, first, looked_up, codes, examples); break;
        case 3: number_block(table, block, 3, first, looked_up, codes, examples); break;
        default: number_block(table, block, n_keys, first, looked_up, codes, examples); break;
        }
        for (size_t at = looked_up; at < count; at++) codes[first + at] = codes[first];
    }
    return (int64_t)table->count;
}

int64_t pe_distinct(const struct pe_key *keys, size_t n_keys, size_t n_rows, uint64_t seed, int32_t *codes,
                    int32_t *examples) {
    if (!n_rows) return 0;
    struct table table = {.bits = FIRST_BITS - 1, .seed = seed};
    struct pe_key *varying = calloc(n_keys, sizeof *varying);
    uint64_t *block = calloc(n_keys, BLOCK_ROWS * sizeof(uint64_t));
    int64_t result = -ENOMEM;
    if (varying && block) {
        /* A column with only one value, such as the event in most recordings, tells no rows apart. */
        size_t n_varying = 0;
        for (size_t key = 0; key < n_keys; key++)
            if (!is_constant(&keys[key], 0, n_rows)) varying[n_varying++] = keys[key];
        if (!n_varying) varying[n_varying++] = keys[0];
        result = number_rows(&table, block, varying, n_varying, n_rows, codes, examples);
    }
    free(varying);
    free(block);
    free(table.slots);
    free(table.rows);
    return result;
}
