/* Each pass over a CPU's ring leaves a run that is already in order, and few runs overlap in time.
 * So runs join a heap only when their turn comes, and the heap stays about as small as the number of CPUs. */
#include "order.h"

#include <errno.h>
#include <stdlib.h>

#include "decode.h"

struct run {
    uint64_t time; /* of its next record */
    size_t next, end;
};

static inline int precedes(const struct run *a, const struct run *b) {
    return a->time < b->time || (a->time == b->time && a->next < b->next);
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

size_t pe_count_samples(const uint64_t *places, size_t count) {
    size_t samples = 0;
    for (size_t i = 0; i < count; i++) samples += !(places[i] & PE_NOT_SAMPLE);
    return samples;
}

static struct run *find_runs(const uint64_t *times, size_t count, size_t *n_runs) {
    struct run *runs = NULL;
    for (size_t start = 0, end, capacity = 0; start < count; start = end) {
        for (end = start + 1; end < count && times[end] >= times[end - 1];) end++;
        if (*n_runs == capacity) {
            struct run *grown = realloc(runs, (capacity = 2 * capacity + 64) * sizeof *runs);
            if (!grown) {
                free(runs);
                return NULL;
            }
            runs = grown;
        }
        runs[(*n_runs)++] = (struct run){times[start], start, end};
    }
    return runs;
}

int pe_merge(const uint64_t *places, const uint64_t *times, size_t count, const struct pe_order *order) {
    if (!count) return 0;
    size_t n_runs = 0;
    struct run *runs = find_runs(times, count, &n_runs);
    if (!runs) return -ENOMEM;
    qsort(runs, n_runs, sizeof *runs, compare_runs);

    /* The heap reuses the front of the array, which the runs that joined it have left. */
    struct run *heap = runs;
    const struct pe_order out = *order;
    size_t heap_size = 0, waiting = 0, samples = 0, others = 0;
    while (heap_size || waiting < n_runs) {
        if (waiting < n_runs && (!heap_size || precedes(&runs[waiting], heap))) {
            sift_up(heap, heap_size++, runs[waiting++]);
            continue;
        }
        /* The first run can go on undisturbed while it is earlier than every other. */
        struct run run = heap[0];
        uint64_t limit = waiting < n_runs ? runs[waiting].time : UINT64_MAX;
        for (size_t child = 1; child <= 2 && child < heap_size; child++)
            if (heap[child].time < limit) limit = heap[child].time;
        do {
            uint64_t place = places[run.next];
            if (place & PE_NOT_SAMPLE) {
                out.other_places[others] = place;
                out.other_times[others] = run.time;
                out.other_ranks[others++] = samples;
            } else {
                out.sample_places[samples] = place;
                out.sample_times[samples++] = run.time;
            }
        } while (++run.next < run.end && (run.time = times[run.next]) < limit);
        if (run.next == run.end) run = heap[--heap_size];
        sift_down(heap, heap_size, run);
    }
    free(runs);
    return 0;
}
