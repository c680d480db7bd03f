/* The kernel writes each CPU's ring in time order, and a recorder empties the rings in turn. So a recording is a
 * series of sorted runs, each of which overlaps in time only with its neighbours. This is a merge sort that starts
 * from those runs. It moves only the records that overlap, and needs spare memory only for them. */
#include "order.h"

#include <errno.h>
#include <stdlib.h>

#include "bytes.h"

/* Room for the records that a merge moves out of its way. */
struct spare {
    uint64_t *memory;
    size_t capacity; /* in records */
};

static int reserve(struct spare *spare, size_t count) {
    if (count <= spare->capacity) return 0;
    free(spare->memory);
    spare->capacity = 2 * count;
    spare->memory = malloc(spare->capacity * 2 * sizeof(uint64_t));
    return spare->memory ? 0 : -ENOMEM;
}

/* In a sorted stretch of times, finds the first that is later than `time`. */
static size_t first_after(const uint64_t *times, size_t low, size_t high, uint64_t time) {
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (times[middle] <= time)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Merges the records from `start` to `middle` with those from `middle` to `end`. `width` is the size of a place. */
static inline __attribute__((always_inline)) void merge_overlap(uint64_t *times, char *places, size_t width,
                                                                size_t start, size_t middle, size_t end,
                                                                uint64_t *spare) {
    const size_t n_left = middle - start;
    uint64_t *left_times = memcpy(spare, times + start, n_left * sizeof *times);
    char *left_places = memcpy(spare + n_left, places + start * width, n_left * width);

    /* When two CPUs sample at once, no branch predictor can tell which comes next. So the loop has no branch for
     * it: a mask of all ones or all zeros selects between the two records. */
    size_t left = 0, right = middle, out = start;
    for (; left < n_left && right < end; out++) {
        uint64_t left_time = left_times[left], right_time = times[right], left_place = 0, right_place = 0;
        memcpy(&left_place, left_places + left * width, width);
        memcpy(&right_place, places + right * width, width);
        size_t from_right = right_time < left_time;
        uint64_t mask = -(uint64_t)from_right;
        uint64_t place = (right_place & mask) | (left_place & ~mask);
        times[out] = (right_time & mask) | (left_time & ~mask);
        memcpy(places + out * width, &place, width);
        left += 1 - from_right;
        right += from_right;
    }
    /* Whatever remains of the right run is in its place already. */
    memcpy(times + out, left_times + left, (n_left - left) * sizeof *times);
    memcpy(places + out * width, left_places + left * width, (n_left - left) * width);
}

static int merge(const struct pe_timed *records, size_t start, size_t middle, size_t end, struct spare *spare) {
    start = first_after(records->times, start, middle, records->times[middle]);
    if (start == middle) return 0;
    if (reserve(spare, middle - start)) return -ENOMEM;
    if (records->places.is_narrow)
        merge_overlap(records->times, records->places.items, sizeof(uint32_t), start, middle, end, spare->memory);
    else
        merge_overlap(records->times, records->places.items, sizeof(uint64_t), start, middle, end, spare->memory);
    return 0;
}

int pe_sort(const struct pe_timed *records) {
    const uint64_t *times = records->times;
    const size_t count = records->places.count;
    /* The runs are merged in pairs, then in pairs of pairs, as a binary counter carries. That moves a record
     * at most log2(runs) times, and leaves one sorted stretch on this stack for each bit that is set in `n_runs`. */
    size_t starts[8 * sizeof(size_t) + 1], depth = 0, n_runs = 0, end = 0;
    struct spare spare = {0};
    int result = 0;
    while (end < count && !result) {
        starts[depth++] = end++;
        while (end < count && times[end] >= times[end - 1]) end++;
        n_runs++;
        size_t depth_after = end < count ? (size_t)__builtin_popcountll(n_runs) : 1;
        for (; depth > depth_after && !result; depth--)
            result = merge(records, starts[depth - 2], starts[depth - 1], end, &spare);
    }
    free(spare.memory);
    return result;
}

static inline int comes_before(const struct pe_timed *a, size_t i, const struct pe_timed *b, size_t j) {
    if (a->times[i] != b->times[j]) return a->times[i] < b->times[j];
    return offset_at(a->places, i) < offset_at(b->places, j);
}

void pe_rank(const struct pe_timed *samples, const struct pe_timed *others, uint64_t *ranks) {
    const size_t n_samples = samples->places.count;
    size_t rank = 0;
    for (size_t other = 0; other < others->places.count; other++) {
        /* Steps that double and then halve find the next rank quickly, whether it is near or far. */
        size_t step = 1;
        while (step <= n_samples - rank && comes_before(samples, rank + step - 1, others, other)) {
            rank += step;
            step *= 2;
        }
        for (step /= 2; step; step /= 2)
            if (step <= n_samples - rank && comes_before(samples, rank + step - 1, others, other)) rank += step;
        ranks[other] = rank;
    }
}
