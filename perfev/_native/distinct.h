/* Finding the equal rows of a table of integers. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* One column. An item has 1, 2, 4 or 8 bytes. */
struct pe_key {
    const void *items;
    size_t item_size;
};

/* Numbers the distinct rows in the order in which they first occur. Writes the number of each row to `codes`, and the
 * first row with each number to `examples`; both have room for `n_rows`, which is below 2**31. There is at least one
 * key. `seed` varies the hash, so that no input is slow every time. Returns how many distinct rows there are, or
 * -ENOMEM. */
int64_t pe_distinct(const struct pe_key *keys, size_t n_keys, size_t n_rows, uint64_t seed, int32_t *codes,
                    int32_t *examples);
