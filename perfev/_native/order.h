/* Putting records in time order. Records with equal times keep the order in which they were written. */
#pragma once
#include "places.h"

/* Sorts the places and their times where they are. Returns 0 or -ENOMEM. */
int pe_sort(const struct pe_timed *records);
/* Both lists are sorted. For each of the others, gives the number of samples that come before it. */
void pe_rank(const struct pe_timed *samples, const struct pe_timed *others, uint64_t *ranks);
