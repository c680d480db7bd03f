/* What python_frames.h hides. python_processes.c has the processes and their twins, python_answers.c their answers,
 * python_outside.c the reading of a thread that has not answered, and python_merge.c the joining of two stacks. */
#pragma once
#include <pthread.h>

#include "python_channel.h"
#include "python_frames.h"
#include "walk.h"

enum { ANSWER_BUCKETS = 64, TWIN_BUCKETS = 4096 };
/* It marks a twin's sample while that is in the backlog. The kernel uses the bit only for mappings. */
enum { MISC_OF_TWIN = 1 << 12 };

struct kept_answer {
    struct kept_answer *next;
    struct python_answer *answer; /* it follows in the same block */
};
struct answer_queue {
    struct kept_answer *first, **end;
    uint32_t silent_tid;  /* the last of these threads that seemed to have run on with no answer */
    uint64_t silent_tail; /* the process's `tail` at that time */
};

struct known_twin {
    struct pe_twin twin;
    struct known_twin *next;
    struct pe_python_process *process;
};

struct pe_python_process {
    struct pe_python_process *next;
    uint32_t pid;
    int state, is_sampling, is_released, passes_since_release;
    uint64_t from, until;               /* the twins' samples count between these times, and the ordinary ones outside */
    uint64_t paused_from, paused_until; /* apart from the time of the last attempt to exec */
    unsigned unanswered;                /* how often a thread has run on again since the last message */
    int with_children;                  /* whether those that it forks are attached to as well */
    struct python_channel *channel;     /* NULL without an agent. It then has no twins and no answers either */
    struct pe_interpreter interpreter; /* a copy, which the process cannot change */
    uint64_t tail;
    uint32_t trapped_before_drain[CHANNEL_CPUS];
    struct answer_queue answers[ANSWER_BUCKETS]; /* by thread id, each in the order of arrival */
    size_t n_twins;
    struct known_twin twins[];
};

struct function_table {
    uint64_t *words; /* a hash set */
    size_t count, capacity;
    char *messages;
    size_t size;
};

struct pe_python {
    struct pe_python_settings settings;
    unsigned generation;
    pthread_mutex_t lock; /* guards all that follows. Only the thread that unwinds frees answers and processes */
    struct pe_python_process *processes;
    struct known_twin *twins[TWIN_BUCKETS];
    struct function_table functions;
    struct python_readings *readings; /* NULL unless BPF is used. It is set once, and has its own lock */
};

uint64_t sample_clock_now(const struct pe_python *python);

/* Whoever drains the rings calls these before and after, so that threads which wait for room can go on. */
void begin_python_drain(struct pe_python *python);
void end_python_drain(struct pe_python *python);
/* For the drain thread. If the id is a twin's, it takes that process's answers, and gives the twin. */
int claim_twin_sample(struct pe_python *python, uint64_t id, struct pe_twin *twin);
/* Puts the ordinary ids in place of the twins' in a record that is no sample. */
void rename_twins(struct pe_python *python, unsigned char *record, size_t size);
/* Notes an exec, a new process that has the pid of an old one, and the children of those that were attached to. */
void follow_python_record(struct pe_python *python, const unsigned char *record, size_t size, uint64_t time);
/* The process whose Python frames are read at that time, or NULL. If it has twins, they count then. */
struct pe_python_process *python_process_at(struct pe_python *python, uint32_t pid, uint64_t time);
/* Switches the twins off for good. The lock must be held. */
void retire(struct pe_python *python, struct pe_python_process *process, int state);
/* Serves the agents' requests, and frees what no sample after that time can need. */
void tend_python_processes(struct pe_python *python, uint64_t passed_time);
int is_agent_calling(const struct pe_python *python);

/* The lock must be held for these. */
void keep_function(struct function_table *table, const struct function_message *message);
void keep_answer(struct pe_python_process *process, const struct python_answer *answer);
/* Returns whether it has reached the end, and not a message that is still being written. */
int take_answers(struct pe_python *python, struct pe_python_process *process);
void forget_answers(struct pe_python_process *process, uint64_t before);

struct python_sample {
    uint32_t pid, tid;
    uint64_t time;
    size_t event;
    int is_of_twin, wants_answer;
    int is_exact; /* its registers are from before the interrupt, so they tell nothing about an answer */
    struct user_state user;
};
/* Whether the sample goes into the recording. If its Python stack is known, `answer` is set until the next call. */
int is_sample_kept(struct pe_python *python, const struct python_sample *sample, const struct python_answer **answer);

/* Reads the stack of a thread that is believed to stand still into an answer with room for MAX_PYTHON_WORDS. The
 * caller has to find out afterwards whether it did. The lock must not be held, and `permit` may be NULL. */
void read_from_outside(struct pe_python *python, const struct pe_python_process *process, uint32_t tid,
                       struct reading_permit *permit, struct python_answer *answer);
/* A `notice` for a reader whose context is the pe_python. It keeps the function, and takes the lock. */
void notice_function(struct python_reader *reader, const struct python_function *function);
/* Gives a thread's file in /proc as a string. Returns 0 if it cannot be read, or is empty. */
int read_task_file(uint32_t pid, uint32_t tid, const char *name, char *text, size_t capacity);
enum stillness { HAS_ANSWERED, STOOD_STILL, MAY_BE_ANSWERING, BLOCKS_TRAPS, HAS_RUN_ON, CANNOT_TELL };
/* Whether a thread that has not answered is still where the sample found it. The channel's permit must name it. */
enum stillness stillness_of(const struct pe_python_process *process, const struct python_sample *sample);

/* Gives the native chain, which has its `frame_ends`, with the answer's frames in their places. */
void merge_chains(const struct chain *native, const struct python_answer *answer, size_t max_frames, struct chain *merged);
