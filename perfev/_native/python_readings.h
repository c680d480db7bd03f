/* What python_bpf.h hides. python_bpf_ring.c empties the ring, python_bpf_match.c finds the reading of a sample, and
 * python_bpf_codes.c makes an answer of it. Only `arrivals` is for more than the thread that unwinds. */
#pragma once
#include "python_bpf.h"
#include "python_processes.h"

enum { READING_BUCKETS = 1024, CODE_BUCKETS = 1 << 14, PASSES_UNTIL_FORGOTTEN = 3 };

/* A record of the ring: a pe_bpf_reading or a pe_bpf_code, without its unused end. */
struct arrival {
    struct arrival *next;
    size_t size;
    uint64_t function_word; /* for a code */
    uint64_t bytes[];
};
struct arrival_queue {
    struct arrival *first, **end;
};

static inline void clear_queue(struct arrival_queue *queue) { *queue = (struct arrival_queue){NULL, &queue->first}; }
static inline void enqueue(struct arrival_queue *queue, struct arrival *arrival) {
    arrival->next = NULL;
    *queue->end = arrival;
    queue->end = &arrival->next;
}

struct python_readings {
    struct pe_bpf_settings settings;
    struct pe_bpf_shared *shared;
    uint64_t *consumer;
    const uint64_t *producer; /* the ring's data follows its page, twice in a row */
    size_t page_size;

    pthread_mutex_t lock; /* guards the ring's positions, and `arrivals` */
    struct arrival_queue arrivals;
    size_t held_size; /* of the records that have left the ring, apart from the codes that are in their table */

    struct arrival_queue by_thread[READING_BUCKETS];
    struct arrival *codes[CODE_BUCKETS];
    size_t codes_size;
    uint64_t pass_times[PASSES_UNTIL_FORGOTTEN];
    struct pe_bpf_tally tally;
    /* A sample comes again if a file had to be read to unwind it. */
    struct python_sample last_sample;
    const struct python_answer *last_answer;
    union {
        struct python_answer answer;
        uint64_t room[sizeof(struct python_answer) / 8 + 2 * PE_BPF_MAX_FRAMES];
    };
};

/* Moves records from the ring to `arrivals`. Returns whether it has not stopped at one that is still being written. */
int take_readings(struct python_readings *readings);
void free_readings(struct python_readings *readings);

/* The Python stack of a sample, until the next call, or NULL. `is_attached` is 0 if its process has run an exec. */
const struct python_answer *answer_from_bpf(struct pe_python *python, const struct python_sample *sample, int is_attached);
/* It is for the end of each pass, and frees what no later sample can need. */
void tend_readings(struct pe_python *python);

/* It takes the arrival over. */
void keep_code(struct pe_python *python, struct arrival *arrival);
void forget_codes(struct python_readings *readings);
void make_answer(struct python_readings *readings, const struct pe_bpf_reading *reading, struct python_answer *answer);
