/* Putting records in time order. Equal times keep the order in which they were written. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct pe_order {
    uint64_t *sample_places, *sample_times;
    uint64_t *other_places, *other_times;
    uint64_t *other_ranks; /* how many samples come before each */
};

size_t pe_count_samples(const uint64_t *places, size_t count);
/* Merges what pe_scan found, and parts the samples from the other records. Returns 0 or -ENOMEM. */
int pe_merge(const uint64_t *places, const uint64_t *times, size_t count, const struct pe_order *out);
