/* Finding the reading of a sample.
 *
 * The kernel runs the program and writes the sample in one go, so the reading is in the ring by the time that the
 * sample is seen. It is its thread's last one before the sample's time, or for some events and kernels the first one
 * after it. Not every reading has a sample: a tracepoint runs the program whatever the period and the filter are. */
#include <stdlib.h>
#include <time.h>

#include "python_readings.h"

enum { RETRY_NS = 100000, MAX_RETRIES = 1000 };
/* A reading that is further from the sample is another's, and the program has not run for this one. */
enum { MAX_DISTANCE_NS = 5000000 };

static const struct pe_bpf_reading *reading_in(const struct arrival *arrival) { return (const void *)arrival->bytes; }

/* Returns as take_readings does. */
static int sort_arrivals(struct pe_python *python) {
    struct python_readings *readings = python->readings;
    int is_finished = take_readings(readings);
    pthread_mutex_lock(&readings->lock);
    struct arrival *next = readings->arrivals.first;
    clear_queue(&readings->arrivals);
    pthread_mutex_unlock(&readings->lock);
    for (struct arrival *arrival; (arrival = next);) {
        next = arrival->next;
        if (reading_in(arrival)->type == PE_BPF_READING) {
            enqueue(&readings->by_thread[reading_in(arrival)->tid % READING_BUCKETS], arrival);
        } else {
            ADD(readings->held_size, -arrival->size);
            keep_code(python, arrival);
        }
    }
    return is_finished;
}

static void remove_reading(struct python_readings *readings, struct arrival_queue *queue, struct arrival **link) {
    struct arrival *arrival = *link;
    *link = arrival->next;
    if (!arrival->next) queue->end = link;
    ADD(readings->held_size, -arrival->size);
    free(arrival);
}

/* A thread's readings on both sides of a time. Either may be NULL. */
struct neighbours {
    const struct pe_bpf_reading *before, *after;
};

/* Samples come in time order, so the thread's still earlier readings are of no more use. */
static struct neighbours neighbours_of(struct python_readings *readings, const struct python_sample *sample) {
    struct arrival_queue *queue = &readings->by_thread[sample->tid % READING_BUCKETS];
    struct neighbours found = {0};
    struct arrival **link_before = NULL;
    for (struct arrival **link = &queue->first; *link && !found.after;) {
        struct arrival *arrival = *link;
        const struct pe_bpf_reading *reading = reading_in(arrival);
        if (reading->tid == sample->tid && reading->time > sample->time) {
            found.after = reading;
        } else if (reading->tid == sample->tid) {
            if (link_before && link == &(*link_before)->next) link = link_before;
            if (link_before) remove_reading(readings, queue, link_before);
            link_before = link;
            found.before = reading;
        }
        link = &arrival->next;
    }
    return found;
}

/* Another CPU may be writing a record that is ahead of the wanted one in the ring. */
static struct neighbours await_neighbours(struct pe_python *python, const struct python_sample *sample) {
    struct neighbours found = neighbours_of(python->readings, sample);
    for (int retries = 0, is_finished = 0; !found.after && !is_finished && retries < MAX_RETRIES; retries++) {
        if (retries) nanosleep(&(struct timespec){0, RETRY_NS}, NULL);
        is_finished = sort_arrivals(python);
        found = neighbours_of(python->readings, sample);
    }
    return found;
}

static const struct pe_bpf_reading *reading_of(struct pe_python *python, const struct python_sample *sample) {
    struct python_readings *readings = python->readings;
    struct neighbours found = await_neighbours(python, sample);
    const struct pe_bpf_thread *threads = readings->shared->threads;
    size_t slot = sample->tid % (sizeof readings->shared->threads / sizeof *threads);
    uint64_t last_drop_time = found.after ? found.after->last_drop_time : LOAD(threads[slot].last_drop_time);

    int is_read_first = readings->settings.is_read_first[sample->event];
    const struct pe_bpf_reading *reading = is_read_first ? found.before : found.after;
    uint64_t earlier = is_read_first ? (reading ? reading->time : 0) : sample->time;
    /* What was dropped in between may have been the sample's own reading. */
    if (last_drop_time > earlier) {
        ADD(readings->tally.dropped, 1);
        return NULL;
    }
    if (!reading) return NULL;
    uint64_t distance = is_read_first ? sample->time - reading->time : reading->time - sample->time;
    return distance < MAX_DISTANCE_NS ? reading : NULL;
}

/* Reading from here brings in what is swapped out or has never been used, so that the program finds it next time. */
static void bring_in(uint32_t pid, uint64_t address, uint64_t size, size_t page_size) {
    struct python_reader reader = {.pid = (int)pid};
    for (uint64_t at = address; at - address < size && !reader.has_failed; at += page_size - at % page_size)
        read_number(&reader, at, 1);
}

static const struct python_answer *new_answer(struct pe_python *python, const struct python_sample *sample, int is_attached) {
    struct python_readings *readings = python->readings;
    const struct pe_bpf_reading *reading = reading_of(python, sample);
    if (!reading) return NULL;
    /* The program stays with the events. It finds frames only if the new interpreter is where the old one was. */
    if (!is_attached && !reading->n_frames) {
        ADD(readings->tally.after_exec, 1);
        return NULL;
    }
    bring_in(sample->pid, reading->missed_address, reading->missed_size, readings->page_size);
    if (reading->outcome == PE_BPF_FAILED) {
        ADD(readings->tally.failed, 1);
        return NULL;
    }
    ADD(readings->tally.read, 1);
    make_answer(readings, reading, &readings->answer);
    return &readings->answer;
}

const struct python_answer *answer_from_bpf(struct pe_python *python, const struct python_sample *sample, int is_attached) {
    struct python_readings *readings = python->readings;
    const struct python_sample *last = &readings->last_sample;
    if (sample->tid != last->tid || sample->time != last->time || sample->event != last->event)
        readings->last_answer = new_answer(python, sample, is_attached);
    readings->last_sample = *sample;
    return readings->last_answer;
}

/* A sample is in its ring a moment after its reading was made, and is dealt with by the end of the next whole pass. */
void tend_readings(struct pe_python *python) {
    struct python_readings *readings = python->readings;
    uint64_t *times = readings->pass_times, passed = times[0], now = sample_clock_now(python);
    sort_arrivals(python);
    for (struct arrival_queue *queue = readings->by_thread; queue < readings->by_thread + READING_BUCKETS; queue++)
        while (queue->first && reading_in(queue->first)->time + MAX_DISTANCE_NS < passed)
            remove_reading(readings, queue, &queue->first);
    memmove(times, times + 1, (PASSES_UNTIL_FORGOTTEN - 1) * sizeof *times);
    times[PASSES_UNTIL_FORGOTTEN - 1] = now;
}
