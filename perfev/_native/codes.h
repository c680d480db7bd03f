/* Loops over the codes that pe_distinct gives. NumPy would first copy them to an array of twice their size. */
#pragma once
#include "distinct.h"

/* Copies the item of `table` with each code to `out`, which may be `codes` itself if an item has 4 bytes. Returns 0,
 * or -ERANGE at the first code that is not below `n_items`. */
int pe_look_up(const struct pe_key *table, uint32_t n_items, const uint32_t *codes, size_t count, void *out);
/* Adds each value to the total with its code, or adds 1 if `values` is NULL. Returns as pe_look_up does. */
int pe_add_up(const uint32_t *codes, const uint64_t *values, size_t count, uint64_t *totals, uint32_t n_totals);
