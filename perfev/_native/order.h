/* Putting records in time order. Equal times keep the order in which they were written. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct pe_timed {
    uint64_t *places, *times;
    size_t count;
};

/* Writes those of `in` whose times are from `earliest` to `latest` where they belong in the sorted list `out`.
 * Returns 0 or -ENOMEM. */
int pe_merge(const struct pe_timed *in, uint64_t earliest, uint64_t latest, const struct pe_timed *out);
/* For two sorted lists, how many of the samples come before each of the others. */
void pe_rank(const struct pe_timed *samples, const struct pe_timed *others, uint64_t *ranks);
