/* Each pass over a CPU's ring leaves a run that is already in order, and few runs overlap in time.
 * So runs join a heap only when their turn comes, and the heap stays about as small as the number of CPUs. */
#include "order.h"

#include <errno.h>
#include <stdlib.h>

struct run {
    uint64_t time; /* of its next record */
    size_t next, end;
};

static inline int precedes(const struct run *a, const struct run *b) {
    return (a->time < b->time) | ((a->time == b->time) & (a->next < b->next));
}

static int compare_runs(const void *a, const void *b) { return precedes(a, b) ? -1 : precedes(b, a); }

static inline void sift_down(struct run *heap, size_t size, struct run run) {
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < size; at = child) {
        if (child + 1 < size) child += (size_t)precedes(&heap[child + 1], &heap[child]);
        if (!precedes(&heap[child], &run)) break;
        heap[at] = heap[child];
    }
    heap[at] = run;
}

static inline void sift_up(struct run *heap, size_t at, struct run run) {
    for (; at && precedes(&run, &heap[(at - 1) / 2]); at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = run;
}

/* In a sorted stretch of times, the first that is later than `time`. */
static size_t first_after(const uint64_t *times, size_t low, size_t high, uint64_t time) {
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (times[middle] <= time) low = middle + 1; else high = middle;
    }
    return low;
}

struct runs {
    struct run *all;
    size_t count, capacity;
    size_t too_early; /* records */
};

static int find_runs(const struct pe_timed *in, uint64_t earliest, uint64_t latest, struct runs *runs) {
    const uint64_t *times = in->times;
    for (size_t start = 0, end; start < in->count; start = end) {
        for (end = start + 1; end < in->count && times[end] >= times[end - 1];) end++;
        size_t from = earliest ? first_after(times, start, end, earliest - 1) : start;
        size_t to = first_after(times, from, end, latest);
        runs->too_early += from - start;
        if (from == to) continue;
        if (runs->count == runs->capacity) {
            struct run *grown = realloc(runs->all, (runs->capacity = 2 * runs->capacity + 64) * sizeof *grown);
            if (!grown) return -ENOMEM;
            runs->all = grown;
        }
        runs->all[runs->count++] = (struct run){times[from], from, to};
    }
    return 0;
}

/* Takes from two runs until one ends or both reach `limit`. Which comes next is a coin toss, so it does not branch. */
static size_t merge_two(const struct pe_timed in, struct run *runs, uint64_t limit, const struct pe_timed out, size_t at) {
    struct run *older = &runs[runs[1].next < runs[0].next], *newer = &runs[older == runs];
    size_t a = older->next, b = newer->next;
    for (const size_t a_end = older->end, b_end = newer->end; a < a_end && b < b_end; at++) {
        size_t is_b = in.times[b] < in.times[a], taken = a ^ ((a ^ b) & -is_b);
        if (in.times[taken] >= limit) break;
        out.places[at] = in.places[taken];
        out.times[at] = in.times[taken];
        a += !is_b, b += is_b;
    }
    older->next = a, newer->next = b;
    return at;
}

static void merge_runs(const struct pe_timed in, struct run *runs, size_t n_runs, const struct pe_timed out, size_t at) {
    /* The heap reuses the front of the array, which the runs that joined it have left. */
    struct run *heap = runs;
    for (size_t heap_size = 0, waiting = 0; heap_size || waiting < n_runs;) {
        if (waiting < n_runs && (!heap_size || precedes(&runs[waiting], heap))) {
            sift_up(heap, heap_size++, runs[waiting++]);
            continue;
        }
        uint64_t limit = waiting < n_runs ? runs[waiting].time : UINT64_MAX;
        if (heap_size == 2 && heap[0].time < limit) {
            struct run pair[] = {heap[0], heap[1]};
            at = merge_two(in, pair, limit, out, at);
            heap_size = 0;
            for (const struct run *run = pair; run < pair + 2; run++)
                if (run->next < run->end) sift_up(heap, heap_size++, (struct run){in.times[run->next], run->next, run->end});
            continue;
        }
        /* The first run can go on undisturbed while it is earlier than every other. */
        struct run run = heap[0];
        for (size_t child = 1; child <= 2 && child < heap_size; child++)
            if (heap[child].time < limit) limit = heap[child].time;
        do {
            out.places[at] = in.places[run.next];
            out.times[at++] = run.time;
        } while (++run.next < run.end && (run.time = in.times[run.next]) < limit);
        if (run.next == run.end) run = heap[--heap_size];
        sift_down(heap, heap_size, run);
    }
}

int pe_merge(const struct pe_timed *in, uint64_t earliest, uint64_t latest, const struct pe_timed *out) {
    struct runs runs = {0};
    int result = find_runs(in, earliest, latest, &runs);
    if (!result && runs.count) {
        qsort(runs.all, runs.count, sizeof *runs.all, compare_runs);
        merge_runs(*in, runs.all, runs.count, *out, runs.too_early);
    }
    free(runs.all);
    return result;
}

/* A place starts with its offset, so places tell the order of writing. */
static inline int comes_before(const struct pe_timed *a, size_t i, const struct pe_timed *b, size_t j) {
    return a->times[i] < b->times[j] || (a->times[i] == b->times[j] && a->places[i] < b->places[j]);
}

void pe_rank(const struct pe_timed *samples, const struct pe_timed *others, uint64_t *ranks) {
    for (size_t other = 0, rank = 0; other < others->count; ranks[other++] = rank) {
        /* Steps that double and then halve are quick whether the next is near or far. */
        size_t step = 1;
        for (; step <= samples->count - rank && comes_before(samples, rank + step - 1, others, other); step *= 2) rank += step;
        while (step /= 2)
            if (step <= samples->count - rank && comes_before(samples, rank + step - 1, others, other)) rank += step;
    }
}
