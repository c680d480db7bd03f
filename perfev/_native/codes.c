#include "codes.h"

#include <errno.h>
#include <string.h>

static inline __attribute__((always_inline)) int look_up(const char *items, size_t item_size, uint32_t n_items,
                                                         const uint32_t *codes, size_t count, char *out) {
    for (size_t row = 0; row < count; row++) {
        uint32_t code = codes[row];
        if (code >= n_items) return -ERANGE;
        memcpy(out + row * item_size, items + code * item_size, item_size);
    }
    return 0;
}

int pe_look_up(const struct pe_key *table, uint32_t n_items, const uint32_t *codes, size_t count, void *out) {
    /* With a constant size, each copy is one instruction. */
    switch (table->item_size) {
    case 1: return look_up(table->items, 1, n_items, codes, count, out);
    case 4: return look_up(table->items, 4, n_items, codes, count, out);
    default: return look_up(table->items, table->item_size, n_items, codes, count, out);
    }
}

int pe_add_up(const uint32_t *codes, const uint64_t *values, size_t count, uint64_t *totals, uint32_t n_totals) {
    for (size_t row = 0; row < count; row++) {
        if (codes[row] >= n_totals) return -ERANGE;
        totals[codes[row]] += values ? values[row] : 1;
    }
    return 0;
}
