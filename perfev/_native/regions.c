/* An address space, as a sorted array of regions that do not overlap. */
#include <errno.h>
#include <stdlib.h>

#include "walk.h"

static size_t first_ending_after(const struct pe_space *space, uint64_t address) {
    size_t low = 0, high = space->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (space->regions[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct pe_region *region_at(const struct pe_space *space, uint64_t address) {
    size_t i = first_ending_after(space, address);
    return i < space->count && space->regions[i].start <= address ? &space->regions[i] : NULL;
}

int pe_space_assign(struct pe_space *space, const struct pe_region *region) {
    if (region->end <= region->start) return 0;
    /* At worst it cuts another in two. */
    if (space->count + 2 > space->capacity) {
        size_t capacity = 2 * space->capacity + 8;
        struct pe_region *regions = realloc(space->regions, capacity * sizeof *regions);
        if (!regions) return -ENOMEM;
        space->regions = regions;
        space->capacity = capacity;
    }
    struct pe_region *regions = space->regions;
    size_t first = first_ending_after(space, region->start), stop = first;
    while (stop < space->count && regions[stop].start < region->end) stop++;

    struct pe_region pieces[3];
    size_t count = 0;
    if (first < stop && regions[first].start < region->start) {
        pieces[count] = regions[first];
        pieces[count++].end = region->start;
    }
    if (region->module || space->is_partial) pieces[count++] = *region;
    if (first < stop && regions[stop - 1].end > region->end) {
        pieces[count] = regions[stop - 1];
        pieces[count++].start = region->end;
    }
    memmove(regions + first + count, regions + stop, (space->count - stop) * sizeof *regions);
    memcpy(regions + first, pieces, count * sizeof *regions);
    space->count = space->count + count - (stop - first);
    return 0;
}

void pe_space_clear(struct pe_space *space) {
    free(space->regions);
    *space = (struct pe_space){.is_partial = space->is_partial};
}
