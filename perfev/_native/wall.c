/* The account of each thread's time.
 *
 * A long wait is seen by some reading of its stack, and all of it goes to that stack. Of short waits only a few are
 * seen. The others are pooled with those of about their length, and the next one that is seen stands for them. */
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "system.h"
#include "wall_threads.h"

enum { THREAD_BUCKETS = 1024, N_POOLS = 6, MISC_USER = 2 };
enum {
    FIRST_POOL_NS = 64000,        /* each further pool takes waits that are four times as long */
    LONGEST_POOLED_NS = 25000000, /* a longer wait that was not seen gets no stack */
    SLICE_NS = 250000000,         /* no more of a thread's time is held back */
    UNSAMPLED_SLACK_NS = 20000000,
    READING_BUDGET_NS = 5000000,
};

struct pool {
    uint64_t time;
    struct waiting_stack *last_seen;
};

struct thread {
    struct thread *next;
    uint32_t pid, tid, cpu;
    enum { UNSEEN, RUNNING, WAITING } state;
    int has_switched;    /* since the last tick */
    uint64_t since;      /* its time before this is accounted for */
    uint64_t wait_start;
    int64_t unsampled;   /* how much longer it has run than its samples say */
    struct waiting_stack *stack;
    struct pool pools[N_POOLS];
};

struct wall_sample {
    struct pe_header header;
    uint64_t id, ip;
    uint32_t pid, tid;
    uint64_t time;
    uint32_t cpu, unused;
    uint64_t period, length;
    uint64_t words[PE_MAX_CHAIN_WORDS];
};
/* The end of each record that is no sample. */
struct trailer {
    uint32_t pid, tid;
    uint64_t time;
    uint32_t cpu, unused;
    uint64_t id;
};

struct pe_wall {
    struct pe_wall_settings settings;
    struct wall_tools tools;
    unsigned generation;
    uint64_t start_time, stop_time; /* each is 0 once the records have reached it */
    int is_on;
    struct thread *threads[THREAD_BUCKETS];
    size_t next_bucket; /* where the reading of stacks goes on */
    struct wall_sample sample;
    struct stack_room room;
};

struct pe_wall *pe_wall_new(const struct pe_wall_settings *settings) {
    struct pe_wall *wall = calloc(1, sizeof *wall);
    if (!wall) return NULL;
    wall->settings = *settings;
    wall->generation = pe_fork_generation();
    return wall;
}

void wall_connect(struct pe_wall *wall, const struct wall_tools *tools) { wall->tools = *tools; }
uint64_t wall_time(const struct pe_wall *wall) { return wall_now(&wall->settings); }
void pe_wall_start(struct pe_wall *wall) { STORE(wall->start_time, wall_time(wall)); }
void pe_wall_stop(struct pe_wall *wall) { STORE(wall->stop_time, wall_time(wall)); }

static struct thread **link_to(struct pe_wall *wall, uint32_t tid) {
    struct thread **link = &wall->threads[tid % THREAD_BUCKETS];
    while (*link && (*link)->tid != tid) link = &(*link)->next;
    return link;
}

static struct thread *find_or_add(struct pe_wall *wall, uint32_t pid, uint32_t tid, uint64_t time) {
    struct thread **link = link_to(wall, tid);
    if (!*link && (*link = malloc(sizeof **link)))
        **link = (struct thread){.pid = pid, .tid = tid, .since = time, .wait_start = time};
    return *link;
}

void pe_wall_add(struct pe_wall *wall, uint32_t pid, uint32_t tid) { find_or_add(wall, pid, tid, 0); }

static void drop_stack(struct waiting_stack **stack) {
    free(*stack);
    *stack = NULL;
}

static void remove_thread(struct thread **link) {
    struct thread *thread = *link;
    *link = thread->next;
    for (size_t i = 0; i < N_POOLS; i++) free(thread->pools[i].last_seen);
    free(thread->stack);
    free(thread);
}

void pe_wall_free(struct pe_wall *wall) {
    if (wall->generation != pe_fork_generation()) return; /* it may have been half changed at the fork */
    for (size_t bucket = 0; bucket < THREAD_BUCKETS; bucket++)
        while (wall->threads[bucket]) remove_thread(&wall->threads[bucket]);
    free(wall);
}

/* The sample has the time up to which the thread is accounted for. */
static void emit(struct pe_wall *wall, const struct thread *thread, uint16_t misc, uint64_t period,
                 const struct waiting_stack *stack) {
    if (!period) return;
    struct wall_sample *sample = &wall->sample;
    sample->length = stack ? stack->length : 0;
    if (stack) memcpy(sample->words, stack->words, 8 * stack->length);
    size_t size = offsetof(struct wall_sample, words) + 8 * sample->length;
    sample->header = (struct pe_header){RECORD_SAMPLE, MISC_USER | misc, (uint16_t)size};
    sample->id = wall->settings.event_id;
    sample->ip = sample->length ? sample->words[1] : 0; /* a marker comes first */
    sample->pid = thread->pid;
    sample->tid = thread->tid;
    sample->time = thread->since;
    sample->cpu = thread->cpu;
    sample->period = period;
    wall->tools.pass_on(wall->tools.context, sample, size);
}

/* A record can be a little older than the last tick. */
static uint64_t take_time(struct thread *thread, uint64_t until) {
    if (until <= thread->since) return 0;
    uint64_t passed = until - thread->since;
    thread->since = until;
    return passed;
}

static int is_stack_of_this_wait(const struct thread *thread, uint64_t known_until) {
    const struct waiting_stack *stack = thread->stack;
    return stack && thread->wait_start <= stack->read_from && stack->read_until <= known_until;
}

static void empty_pool(struct pe_wall *wall, const struct thread *thread, struct pool *pool) {
    emit(wall, thread, MISC_SWITCH_OUT, pool->time, pool->last_seen);
    pool->time = 0;
}

static void end_wait(struct pe_wall *wall, struct thread *thread, uint64_t time) {
    uint64_t rest = take_time(thread, time), length = thread->since - thread->wait_start;
    int was_seen = is_stack_of_this_wait(thread, time);
    if (length > LONGEST_POOLED_NS) {
        emit(wall, thread, MISC_SWITCH_OUT, rest, was_seen ? thread->stack : NULL);
    } else {
        struct pool *pool = thread->pools;
        for (uint64_t longest = FIRST_POOL_NS; length > longest; longest *= 4) pool++;
        pool->time += rest;
        if (was_seen || pool->time > SLICE_NS) {
            drop_stack(&pool->last_seen);
            if (was_seen) pool->last_seen = thread->stack, thread->stack = NULL;
            empty_pool(wall, thread, pool);
        }
    }
    if (thread->stack && thread->stack->read_from < time) drop_stack(&thread->stack);
}

/* The clock takes no samples in the kernel for an ordinary user, and none of a thread that ends within one period. */
static void emit_unsampled(struct pe_wall *wall, struct thread *thread, uint64_t slack) {
    if (thread->unsampled <= (int64_t)slack) return;
    emit(wall, thread, 0, (uint64_t)thread->unsampled, NULL);
    thread->unsampled = 0;
}

/* A thread that was believed to wait has lost a record, and what it has done meanwhile is not known. */
static void has_run_until(struct pe_wall *wall, struct thread *thread, uint64_t time, uint64_t sampled) {
    uint64_t passed = take_time(thread, time);
    if (thread->state != WAITING) thread->unsampled += (int64_t)(passed - sampled);
    emit_unsampled(wall, thread, UNSAMPLED_SLACK_NS + 2 * wall->settings.period);
    thread->state = RUNNING;
    if (thread->stack && thread->stack->read_from < time) drop_stack(&thread->stack);
}

/* Gives out all that is held back. */
static void settle(struct pe_wall *wall, struct thread *thread) {
    for (struct pool *pool = thread->pools; pool < thread->pools + N_POOLS; pool++) {
        empty_pool(wall, thread, pool);
        drop_stack(&pool->last_seen);
    }
    emit_unsampled(wall, thread, 0);
    drop_stack(&thread->stack);
}

static int exists(const struct thread *thread) {
    return !syscall(SYS_tgkill, thread->pid, thread->tid, 0) || errno != ESRCH;
}

/* A thread that has shown no sign of life since the start waits, if it has been found blocked. */
static void infer_wait(struct thread *thread, uint64_t time) {
    if (thread->state == UNSEEN && is_stack_of_this_wait(thread, time) && thread->stack->is_blocked) thread->state = WAITING;
}

static void start_thread(struct thread *thread, uint64_t time) {
    thread->state = UNSEEN;
    thread->since = thread->wait_start = time;
}

/* If the record of a thread's end was lost, it would seem to have gone on until now. */
static void stop_thread(struct pe_wall *wall, struct thread *thread, uint64_t time) {
    infer_wait(thread, time);
    if (thread->state == WAITING && exists(thread)) end_wait(wall, thread, time);
    if (thread->state == RUNNING && exists(thread)) has_run_until(wall, thread, time, 0);
    settle(wall, thread);
}

#define FOR_EACH_THREAD(wall, thread)                          \
    for (size_t bucket = 0; bucket < THREAD_BUCKETS; bucket++) \
        for (struct thread *thread = (wall)->threads[bucket]; thread; thread = thread->next)

static void advance(struct pe_wall *wall, uint64_t time) {
    uint64_t start = LOAD(wall->start_time), stop = LOAD(wall->stop_time);
    if (start && start <= time) {
        FOR_EACH_THREAD(wall, thread) start_thread(thread, start);
        wall->is_on = 1;
        STORE(wall->start_time, 0);
    }
    if (stop && stop <= time && wall->is_on) {
        FOR_EACH_THREAD(wall, thread) stop_thread(wall, thread, stop);
        wall->is_on = 0;
        STORE(wall->stop_time, 0);
    }
}

void wall_follow_sample(struct pe_wall *wall, uint32_t pid, uint32_t tid, uint64_t time, uint64_t period) {
    advance(wall, time);
    struct thread *thread = wall->is_on ? find_or_add(wall, pid, tid, time) : NULL;
    if (thread) has_run_until(wall, thread, time, period);
}

static void follow_switch(struct pe_wall *wall, struct thread *thread, int is_out, uint64_t time) {
    thread->has_switched = 1;
    if (is_out) {
        has_run_until(wall, thread, time, 0);
        thread->state = WAITING;
        thread->wait_start = time;
        return;
    }
    if (thread->state == RUNNING)
        take_time(thread, time); /* a record was lost */
    else
        end_wait(wall, thread, time);
    thread->state = RUNNING;
}

static void follow_fork(struct pe_wall *wall, const unsigned char *record, uint64_t time) {
    enum { PID_AT = 8, PARENT_PID_AT = 12, TID_AT = 16 };
    uint32_t pid = load32(record + PID_AT, 0), tid = load32(record + TID_AT, 0);
    int is_thread = pid == load32(record + PARENT_PID_AT, 0);
    if (!(is_thread ? wall->settings.follows_threads : wall->settings.follows_processes)) return;
    if (*link_to(wall, tid)) remove_thread(link_to(wall, tid));
    find_or_add(wall, pid, tid, time);
}

int wall_follow_record(struct pe_wall *wall, const unsigned char *record, size_t size, uint64_t time) {
    uint32_t type = record_type(record, 0);
    uint16_t misc = record_misc(record, 0);
    int is_exec = type == RECORD_COMM && misc & MISC_COMM_EXEC;
    if (!is_exec && type != RECORD_SWITCH && type != RECORD_FORK && type != RECORD_EXIT) return 1;
    advance(wall, time);
    struct trailer trailer;
    memcpy(&trailer, record + size - sizeof trailer, sizeof trailer);
    struct thread *thread = *link_to(wall, trailer.tid);
    /* Mappings are followed in more threads than a Thread target has, so only these prove that one is sampled. */
    if (type == RECORD_SWITCH || (is_exec && wall->settings.is_for_command))
        thread = find_or_add(wall, trailer.pid, trailer.tid, time);

    if (type == RECORD_FORK) {
        follow_fork(wall, record, time);
    } else if (thread && wall->is_on) {
        thread->cpu = trailer.cpu;
        if (type == RECORD_SWITCH) {
            follow_switch(wall, thread, misc & MISC_SWITCH_OUT, time);
        } else {
            has_run_until(wall, thread, time, 0);
            settle(wall, thread); /* while its addresses still mean something */
        }
    }
    if (thread && type == RECORD_EXIT) remove_thread(link_to(wall, trailer.tid));
    return type != RECORD_SWITCH || wall->settings.keeps_switches;
}

static void review(struct pe_wall *wall, struct thread *thread, uint64_t time) {
    infer_wait(thread, time);
    int is_known = thread->state == WAITING && is_stack_of_this_wait(thread, time);
    if (is_known && time > thread->since + SLICE_NS) emit(wall, thread, MISC_SWITCH_OUT, take_time(thread, time), thread->stack);
    if (!is_known && thread->stack && thread->stack->read_until <= time) drop_stack(&thread->stack);
}

/* One that was running at the last record may be waiting again by now, if it does so often. */
static int look_at(struct pe_wall *wall, struct thread *thread) {
    int is_worth_reading = !thread->stack && (thread->state != RUNNING || thread->has_switched);
    thread->has_switched = 0;
    if (!is_worth_reading) return PE_UNWOUND;
    struct stack_request request = {thread->pid, thread->tid, thread->state != WAITING};
    return read_waiting_stack(&wall->settings, &wall->tools, &wall->room, request, &thread->stack);
}

int wall_tick(struct pe_wall *wall, uint64_t time) {
    advance(wall, time);
    if (!wall->is_on) return PE_UNWOUND;
    FOR_EACH_THREAD(wall, thread) review(wall, thread, time);
    uint64_t deadline = wall_time(wall) + READING_BUDGET_NS;
    for (size_t done = 0; done < THREAD_BUCKETS; done++) {
        struct thread *first = wall->threads[wall->next_bucket];
        if (first && wall_time(wall) > deadline) break;
        for (struct thread *thread = first; thread; thread = thread->next)
            if (look_at(wall, thread)) return PE_NEEDS_MODULE;
        wall->next_bucket = (wall->next_bucket + 1) % THREAD_BUCKETS;
    }
    return PE_UNWOUND;
}
