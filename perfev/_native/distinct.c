#include "distinct.h"

#include <errno.h>
#include <stdlib.h>

enum { BLOCK_ROWS = 256, FIRST_BITS = 10 };

/* A hash table with linear probing, which is never more than half full. */
struct table {
    size_t n_keys, count;
    int bits;
    uint64_t seed;
    uint32_t *slots; /* 0 for a free slot, or else 1 more than the number of a row */
    uint64_t *rows;  /* the keys of each distinct row, side by side */
};

static inline int is_equal(const uint64_t *first, const uint64_t *second, size_t n_keys) {
    uint64_t difference = 0;
    for (size_t key = 0; key < n_keys; key++) difference |= first[key] ^ second[key];
    return !difference;
}

/* The slot that has this row, or else the free slot where it belongs. */
static inline uint32_t *slot_of(const struct table *table, const uint64_t *row) {
    uint64_t hash = table->seed;
    for (size_t key = 0; key < table->n_keys; key++) {
        hash = (hash ^ row[key]) * 0x9E3779B97F4A7C15u; /* 2**64 over the golden ratio */
        hash ^= hash >> 32;
    }
    size_t mask = ((size_t)1 << table->bits) - 1;
    size_t at = (size_t)(hash * 0x9E3779B97F4A7C15u >> (64 - table->bits));
    while (table->slots[at] && !is_equal(table->rows + (table->slots[at] - 1) * table->n_keys, row, table->n_keys))
        at = (at + 1) & mask;
    return &table->slots[at];
}

static size_t capacity(const struct table *table) { return (size_t)1 << (table->bits - 1); }

/* Doubles the table. Returns 0 if there is no memory for that. */
static int grow(struct table *table) {
    table->bits++;
    size_t size;
    if (__builtin_mul_overflow(capacity(table), table->n_keys * sizeof(uint64_t), &size)) return 0;
    uint64_t *rows = realloc(table->rows, size);
    if (!rows) return 0;
    table->rows = rows;
    free(table->slots);
    table->slots = calloc(capacity(table), 2 * sizeof(uint32_t));
    if (!table->slots) return 0;
    for (size_t number = 0; number < table->count; number++)
        *slot_of(table, rows + number * table->n_keys) = (uint32_t)number + 1;
    return 1;
}

/* Copies `count` items of a column into every `stride`th word of `out`. */
static void widen(const struct pe_key *key, size_t first, size_t count, uint64_t *out, size_t stride) {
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

int64_t pe_distinct(const struct pe_key *keys, size_t n_keys, size_t n_rows, uint64_t seed, int32_t *codes,
                    int32_t *examples) {
    struct table table = {.n_keys = n_keys, .bits = FIRST_BITS - 1, .seed = seed};
    uint64_t *block = calloc(BLOCK_ROWS * n_keys, sizeof(uint64_t));
    int64_t result = -ENOMEM;
    if (!block || !grow(&table)) goto done;

    for (size_t first = 0; first < n_rows; first += BLOCK_ROWS) {
        size_t count = n_rows - first < BLOCK_ROWS ? n_rows - first : BLOCK_ROWS;
        if (table.count + count > capacity(&table) && !grow(&table)) goto done;
        for (size_t key = 0; key < n_keys; key++) widen(&keys[key], first, count, block + key, n_keys);

        for (size_t at = 0; at < count; at++) {
            const uint64_t *row = block + at * n_keys;
            uint32_t *slot = slot_of(&table, row);
            if (!*slot) {
                for (size_t key = 0; key < n_keys; key++) table.rows[table.count * n_keys + key] = row[key];
                examples[table.count] = (int32_t)(first + at);
                *slot = (uint32_t)++table.count;
            }
            codes[first + at] = (int32_t)(*slot - 1);
        }
    }
    result = (int64_t)table.count;
done:
    free(block);
    free(table.slots);
    free(table.rows);
    return result;
}
