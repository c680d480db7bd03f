/* A pass takes all that is in the backlog, and passes on as much of it as can be put in order. */
#include "live_unwind.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "block.h"
#include "copies.h"
#include "order.h"
#include "processes.h"
#include "python_processes.h"
#include "scan.h"
#include "system.h"
#include "wall_threads.h"

enum { PAUSE_MS = 10, LARGEST_KEPT_BUFFER = 16 << 20 };

struct pass {
    struct pe_buffer records;
    struct pe_decoder decoder;
    struct pe_timed samples, others;
    size_t samples_done, others_done;
    uint64_t last_time; /* newer records wait for the next pass */
    uint64_t ticket;
    uint64_t opening_time; /* for wall=True */
    int is_open;
};

struct pe_live {
    struct pe_live_settings settings;
    struct processes processes;
    struct pass pass;
    char *spare_buffer;
    uint64_t chain[PE_MAX_CHAIN_WORDS], frame_ends[PE_MAX_CHAIN_WORDS], merged[PE_MAX_CHAIN_WORDS];
    _Alignas(8) unsigned char rewritten[MAX_RECORD_SIZE];
    _Alignas(8) char outgoing[4 * MAX_RECORD_SIZE];
    size_t outgoing_size;
    unsigned pause_seed;

    unsigned generation;
    pthread_mutex_t work_lock; /* held by the thread that works, except while it reads a file */
    pthread_mutex_t lock;      /* guards what follows */
    pthread_cond_t changed;
    uint64_t requested, served;
    int is_stopped;
};

static void pass_on(void *live, const void *record, size_t size);

struct pe_live *pe_live_new(const struct pe_live_settings *settings) {
    struct pe_live *live = calloc(1, sizeof *live);
    if (!live) return NULL;
    live->settings = *settings;
    live->processes.jit.state = PE_MODULE_JIT;
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&live->changed, &monotonic);
    pthread_mutex_init(&live->lock, NULL);
    pthread_mutex_init(&live->work_lock, NULL);
    live->generation = pe_fork_generation();
    struct wall_tools tools = {settings->unwinder, &live->processes, settings->python, settings->max_frames[0], pass_on, live};
    if (settings->wall) wall_connect(settings->wall, &tools);
    return live;
}

static void free_pass(struct pe_live *live) {
    struct pass *pass = &live->pass;
    /* Fresh memory costs page faults, and giving it back interrupts every thread of the process. */
    if (pass->records.size <= LARGEST_KEPT_BUFFER && !live->spare_buffer)
        live->spare_buffer = pass->records.memory;
    else
        block_free(pass->records.memory);
    free(pass->samples.times);
    free(pass->others.times);
    *pass = (struct pass){0};
}

void pe_live_free(struct pe_live *live) {
    if (live->generation != pe_fork_generation()) return; /* it may have been half changed at the fork */
    free_pass(live);
    block_free(live->spare_buffer);
    free_processes(&live->processes);
    free(live);
}

static int allocate_list(struct pe_timed *list, size_t count) {
    list->times = malloc((2 * count + 1) * sizeof(uint64_t));
    if (list->times) list->places = (struct pe_places){list->times + count, count, 0};
    return list->times != NULL;
}

static void note_due(struct pass *pass, const struct pe_timed *list, size_t due_size) {
    for (size_t i = 0; i < list->places.count; i++)
        if (offset_at(list->places, i) < due_size && list->times[i] > pass->last_time) pass->last_time = list->times[i];
}

/* The rings are read one after another, so a sample may be found without the mapping that came just before it on
 * another CPU. They are therefore read twice, and only records as old as those of the first reading are due. */
static int open_pass(struct pe_live *live) {
    struct pass *pass = &live->pass;
    struct pe_sink_status first = {0}, second;
    if (live->settings.wall) pass->opening_time = wall_time(live->settings.wall);
    pe_sink_flush(live->settings.backlog, &first);
    if (!first.kept_bytes) return 1;
    pe_sink_flush(live->settings.backlog, &second);
    pass->records.memory = live->spare_buffer;
    live->spare_buffer = NULL;
    pe_sink_exchange(live->settings.backlog, &pass->records);

    pass->decoder = *live->settings.events;
    pass->decoder.data = (const unsigned char *)pass->records.memory;
    pass->decoder.size = pass->records.size;
    struct pe_cursor found = {0};
    uint64_t tool_offset;
    while (pe_frame(&pass->decoder, &found, pass->records.size, &tool_offset, 1) == PE_FULL) found.tools = 0;
    if (!allocate_list(&pass->samples, found.samples) || !allocate_list(&pass->others, found.others)) return 0;
    pe_scan(&pass->decoder, 0, &pass->samples, &pass->others, 0);
    note_due(pass, &pass->samples, (size_t)first.kept_bytes);
    note_due(pass, &pass->others, (size_t)first.kept_bytes);
    return !pe_sort(&pass->samples) && !pe_sort(&pass->others);
}

static void send_outgoing(struct pe_live *live) {
    if (live->outgoing_size) pe_sink_offer(live->settings.output, live->outgoing, live->outgoing_size);
    live->outgoing_size = 0;
}

static void pass_on(void *context, const void *record, size_t size) {
    struct pe_live *live = context;
    if (size > sizeof live->outgoing - live->outgoing_size) send_outgoing(live);
    memcpy(live->outgoing + live->outgoing_size, record, size);
    live->outgoing_size += size;
}

static void pass_on_unmarked(struct pe_live *live, const unsigned char *sample, size_t size) {
    pass_on(live, sample, size);
    uint16_t misc = record_misc(sample, 0) & (uint16_t)~MISC_OF_TWIN;
    memcpy(live->outgoing + live->outgoing_size - size + offsetof(struct pe_header, misc), &misc, sizeof misc);
}

static int pass_sample_on(struct pe_live *live, const unsigned char *record, size_t event, uint64_t time) {
    const struct pe_live_settings *settings = &live->settings;
    size_t size = record_size(record, 0);
    struct fields fields;
    if (event >= settings->events->n_layouts || !locate(&settings->events->layouts[event], record, size, 0, &fields)) {
        pass_on(live, record, size);
        return PE_UNWOUND;
    }
    const struct pe_layout *layout = &settings->events->layouts[event];
    const struct python_answer *answer = NULL;
    uint32_t pid = load32(record + fields.scalar[PE_PID], 0), tid = load32(record + fields.scalar[PE_TID], 0);
    if (settings->python) {
        struct python_sample sample = {
            .pid = pid,
            .tid = tid,
            .time = time,
            .event = event,
            .is_of_twin = (record_misc(record, 0) & MISC_OF_TWIN) != 0,
            .is_exact = (record_misc(record, 0) & MISC_EXACT_IP) != 0,
            .wants_answer = settings->max_frames[event] != 0,
            .user = user_state_in_sample(&settings->unwinder->machine, layout, record, &fields),
        };
        if (!is_sample_kept(settings->python, &sample, &answer)) return PE_UNWOUND;
    }
    if (!settings->max_frames[event]) {
        pass_on_unmarked(live, record, size);
        return PE_UNWOUND;
    }

    /* The registers that it loses make room for at least MIN_CHAIN_WORDS. */
    size_t room = room_for_chain(record, &fields);
    struct chain chain = {live->chain, 0, room < PE_MAX_CHAIN_WORDS ? room : PE_MAX_CHAIN_WORDS, live->frame_ends};
    const struct pe_space *space = space_of(&live->processes, pid);
    int need = unwind_sample(settings->unwinder, space, layout, record, &fields, 0, settings->max_frames[event], &chain);
    if (need) return need;
    if (settings->wall) wall_follow_sample(settings->wall, pid, tid, time, load64(record + fields.scalar[PE_PERIOD], 0));
    if (answer) {
        struct chain native = chain;
        chain = (struct chain){live->merged, 0, native.capacity, NULL};
        merge_chains(&native, answer, settings->max_frames[event], &chain);
    }
    pass_on_unmarked(live, live->rewritten, with_chain_for_copy(record, &fields, &chain, live->rewritten));
    return PE_UNWOUND;
}

static void pass_other_on(struct pe_live *live, const unsigned char *record, size_t size, uint64_t time) {
    if (live->settings.wall && !wall_follow_record(live->settings.wall, record, size, time)) return;
    follow_record(&live->processes, record, size);
    pass_on(live, record, size);
    if (!live->settings.python) return;
    follow_python_record(live->settings.python, record, size, time);
    rename_twins(live->settings.python, (unsigned char *)live->outgoing + live->outgoing_size - size, size);
}

static int is_sample_next(const struct pass *pass) {
    if (pass->others_done == pass->others.places.count) return 1;
    if (pass->samples_done == pass->samples.places.count) return 0;
    return pass->samples.times[pass->samples_done] < pass->others.times[pass->others_done];
}

/* Returns PE_UNWOUND at the end of the pass. After PE_NEEDS_MODULE, the next call starts with the same sample. */
static int continue_pass(struct pe_live *live) {
    struct pass *pass = &live->pass;
    while (pass->samples_done < pass->samples.places.count || pass->others_done < pass->others.places.count) {
        int is_sample = is_sample_next(pass);
        const struct pe_timed *list = is_sample ? &pass->samples : &pass->others;
        size_t *done = is_sample ? &pass->samples_done : &pass->others_done;
        const unsigned char *record = pass->decoder.data + offset_at(list->places, *done);
        size_t size = record_size(record, 0);
        if (list->times[*done] > pass->last_time) {
            if (pe_sink_append(live->settings.backlog, (const char *)record, size))
                pe_sink_count_dropped(live->settings.backlog, (const char *)record, size);
        } else if (is_sample) {
            if (pass_sample_on(live, record, event_at(list->places, *done), list->times[*done])) return PE_NEEDS_MODULE;
        } else {
            pass_other_on(live, record, size, list->times[*done]);
        }
        ++*done;
    }
    return PE_UNWOUND;
}

static void close_pass(struct pe_live *live) {
    send_outgoing(live);
    if (live->settings.is_for_file && live->pass.records.size) {
        struct pe_header round = {RECORD_FINISHED_ROUND, 0, sizeof round};
        pe_sink_append(live->settings.output, (const char *)&round, sizeof round);
    }
    forget_ended(&live->processes);
    if (live->settings.python) tend_python_processes(live->settings.python, live->pass.last_time);
    if (live->settings.standby) review_standby(live->settings.standby, live->settings.python, &live->processes);
    pthread_mutex_lock(&live->lock);
    live->served = live->pass.ticket;
    pthread_cond_broadcast(&live->changed);
    pthread_mutex_unlock(&live->lock);
    free_pass(live);
}

static struct timespec deadline_after(int milliseconds) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    int64_t nanoseconds = time.tv_nsec + milliseconds * INT64_C(1000000);
    return (struct timespec){.tv_sec = time.tv_sec + nanoseconds / 1000000000, .tv_nsec = nanoseconds % 1000000000};
}

/* Waits for the time of the next pass, and returns 0 if there is to be none. */
static int wait_for_turn(struct pe_live *live, int milliseconds) {
    struct timespec deadline = deadline_after(milliseconds);
    pthread_mutex_lock(&live->lock);
    while (!live->is_stopped && live->requested == live->served)
        if (pthread_cond_timedwait(&live->changed, &live->lock, &deadline)) break;
    live->pass.ticket = live->requested;
    int goes_on = !live->is_stopped;
    pthread_mutex_unlock(&live->lock);
    return goes_on;
}

/* With even pauses, the readings of waiting threads fall into step with the program. Two threads that pass the GIL to and
 * fro take 10 ms for a round, so the same one would be found waiting every time. */
static int next_pause_ms(struct pe_live *live) {
    return live->settings.wall ? PAUSE_MS - rand_r(&live->pause_seed) % (PAUSE_MS / 2 + 1) : PAUSE_MS;
}

static int work(struct pe_live *live, int is_once) {
    for (;;) {
        struct pass *pass = &live->pass;
        if (!pass->is_open) {
            if (!wait_for_turn(live, is_once ? 0 : next_pause_ms(live))) return PE_LIVE_DONE;
            pass->is_open = 1;
            if (!open_pass(live)) {
                pe_sink_count_dropped(live->settings.backlog, pass->records.memory, pass->records.size);
                pass->samples.places.count = pass->others.places.count = 0;
            }
        }
        if (continue_pass(live)) return PE_LIVE_NEEDS_FILE;
        if (live->settings.wall && wall_tick(live->settings.wall, pass->opening_time)) return PE_LIVE_NEEDS_FILE;
        close_pass(live);
        if (is_once) return PE_LIVE_DONE;
        if (live->settings.python && is_agent_calling(live->settings.python)) return PE_LIVE_HAS_CALLER;
    }
}

int pe_live_work(struct pe_live *live, int is_once, struct pe_mapped_file **needed) {
    pthread_mutex_lock(&live->work_lock);
    pthread_mutex_lock(&live->lock);
    int is_stopped = live->is_stopped;
    pthread_mutex_unlock(&live->lock);
    int outcome = is_stopped ? PE_LIVE_DONE : work(live, is_once);
    *needed = (struct pe_mapped_file *)live->settings.unwinder->needed_module; /* which is its first member */
    pthread_mutex_unlock(&live->work_lock);
    return outcome;
}

struct pe_mapped_file *pe_live_unread_file(struct pe_live *live) {
    for (size_t bucket = 0; bucket < FILE_BUCKETS; bucket++)
        for (struct pe_mapped_file *file = live->processes.files[bucket]; file; file = file->next)
            if (file->module.state == PE_MODULE_UNREAD) return file;
    return NULL;
}

void pe_live_stop(struct pe_live *live) {
    pthread_mutex_lock(&live->lock);
    live->is_stopped = 1;
    pthread_cond_broadcast(&live->changed);
    pthread_mutex_unlock(&live->lock);
    pthread_mutex_lock(&live->work_lock);
    pthread_mutex_unlock(&live->work_lock);
}

uint64_t pe_live_request(struct pe_live *live) {
    pthread_mutex_lock(&live->lock);
    uint64_t ticket = ++live->requested;
    pthread_cond_broadcast(&live->changed);
    pthread_mutex_unlock(&live->lock);
    return ticket;
}

int pe_live_wait(struct pe_live *live, uint64_t ticket, int milliseconds) {
    struct timespec deadline = deadline_after(milliseconds);
    pthread_mutex_lock(&live->lock);
    while (!live->is_stopped && live->served < ticket)
        if (pthread_cond_timedwait(&live->changed, &live->lock, &deadline)) break;
    int is_done = live->is_stopped || live->served >= ticket;
    pthread_mutex_unlock(&live->lock);
    return is_done;
}
