#include "python_processes.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "block.h"
#include "python_readings.h"
#include "system.h"

/* The samples of a released process may still be in the rings, and then in the backlog. */
enum { PASSES_UNTIL_FREED = 3 };

uint64_t sample_clock_now(const struct pe_python *python) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)(time.tv_sec * INT64_C(1000000000) + time.tv_nsec - python->settings.clock_offset);
}

struct pe_python *pe_python_new(const struct pe_python_settings *settings) {
    struct pe_python *python = calloc(1, sizeof *python);
    if (!python) return NULL;
    python->settings = *settings;
    python->generation = pe_fork_generation();
    pthread_mutex_init(&python->lock, NULL);
    return python;
}

static struct known_twin **link_to_twin(struct pe_python *python, uint64_t id) {
    struct known_twin **link = &python->twins[id % TWIN_BUCKETS];
    while (*link && (*link)->twin.id != id) link = &(*link)->next;
    return link;
}

static void remove_process(struct pe_python *python, struct pe_python_process **link) {
    struct pe_python_process *process = *link;
    *link = process->next;
    for (size_t i = 0; i < process->n_twins; i++) *link_to_twin(python, process->twins[i].twin.id) = process->twins[i].next;
    forget_answers(process, UINT64_MAX);
    if (process->channel) {
        STORE(process->channel->is_closed, 1);
        munmap(process->channel, sizeof *process->channel);
    }
    free(process);
}

void pe_python_free(struct pe_python *python) {
    if (python->generation != pe_fork_generation()) return; /* the channels are the parent's */
    while (python->processes) remove_process(python, &python->processes);
    if (python->readings) free_readings(python->readings);
    free(python->functions.words);
    block_free(python->functions.messages);
    free(python);
}

/* If its owner could shrink the file, reading it could kill this process. */
static struct python_channel *map_channel(int fd) {
    struct stat status;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) || status.st_size != sizeof(struct python_channel)) {
        errno = EPROTO;
        return NULL;
    }
    void *memory = mmap(NULL, sizeof(struct python_channel), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
    if (memory == MAP_FAILED) return NULL;
    madvise(memory, sizeof(struct python_channel), MADV_DONTFORK);
    return memory;
}

struct pe_python_process *pe_python_adopt(struct pe_python *python, int pid, int channel_fd, const struct pe_twin *twins,
                                          size_t n_twins) {
    struct pe_python_process *process = calloc(1, sizeof *process + n_twins * sizeof *process->twins);
    if (!process || !(process->channel = map_channel(channel_fd))) {
        free(process);
        return NULL;
    }
    process->pid = (uint32_t)pid;
    process->from = sample_clock_now(python);
    process->until = UINT64_MAX;
    process->interpreter = process->channel->interpreter;
    process->channel->max_undrained = python->settings.max_undrained;
    process->channel->may_echo = python->settings.may_echo;
    STORE(process->channel->sampler_pid, getpid());
    for (size_t i = 0; i < ANSWER_BUCKETS; i++) process->answers[i].end = &process->answers[i].first;
    process->n_twins = n_twins;

    pthread_mutex_lock(&python->lock);
    for (size_t i = 0; i < n_twins; i++) {
        process->twins[i] = (struct known_twin){twins[i], NULL, process};
        *link_to_twin(python, twins[i].id) = &process->twins[i];
    }
    process->next = python->processes;
    python->processes = process;
    pthread_mutex_unlock(&python->lock);
    return process;
}

/* The lock must be held. */
static int add_attached(struct pe_python *python, uint32_t pid, const struct pe_interpreter *interpreter,
                        int with_children, uint64_t from) {
    struct pe_python_process *process = malloc(sizeof *process);
    if (!process) return -ENOMEM;
    *process = (struct pe_python_process){.next = python->processes, .pid = pid, .from = from, .until = UINT64_MAX};
    process->interpreter = *interpreter;
    process->with_children = with_children;
    python->processes = process;
    return 0;
}

int pe_python_attach(struct pe_python *python, int pid, const struct pe_interpreter *interpreter, int with_children) {
    pthread_mutex_lock(&python->lock);
    int failure = add_attached(python, (uint32_t)pid, interpreter, with_children, 0);
    pthread_mutex_unlock(&python->lock);
    return failure;
}

static void switch_twins(const struct pe_python_process *process, unsigned long request) {
    for (size_t i = 0; i < process->n_twins && !process->is_released; i++)
        if (process->twins[i].twin.is_leader) ioctl(process->twins[i].twin.fd, request, 0);
}

static void end_at(struct pe_python_process *process, uint64_t time, int state) {
    if (time < process->until) process->until = time;
    if (process->state == PE_PYTHON_ACTIVE) process->state = state;
}

void retire(struct pe_python *python, struct pe_python_process *process, int state) {
    switch_twins(process, PE_IOC_DISABLE);
    end_at(process, sample_clock_now(python), state);
    STORE(process->channel->is_closed, 1);
}

int pe_python_set_sampling(struct pe_python *python, struct pe_python_process *process, int is_sampling) {
    pthread_mutex_lock(&python->lock);
    process->is_sampling = is_sampling;
    if (process->state == PE_PYTHON_ACTIVE) STORE(process->channel->is_sampling, is_sampling);
    int may_sample = process->state == PE_PYTHON_ACTIVE && LOAD(process->channel->request) == REQUEST_NONE;
    pthread_mutex_unlock(&python->lock);
    return may_sample;
}

void pe_python_release(struct pe_python *python, struct pe_python_process *process) {
    pthread_mutex_lock(&python->lock);
    retire(python, process, PE_PYTHON_ENDED);
    process->is_released = 1;
    pthread_mutex_unlock(&python->lock);
}

int pe_python_state(struct pe_python *python, const struct pe_python_process *process) {
    pthread_mutex_lock(&python->lock);
    int state = process->state;
    pthread_mutex_unlock(&python->lock);
    return state;
}

size_t pe_python_functions(struct pe_python *python, char *out, size_t capacity) {
    pthread_mutex_lock(&python->lock);
    size_t size = python->functions.size;
    if (size && size <= capacity) memcpy(out, python->functions.messages, size);
    pthread_mutex_unlock(&python->lock);
    return size;
}

void begin_python_drain(struct pe_python *python) {
    pthread_mutex_lock(&python->lock);
    for (struct pe_python_process *process = python->processes; process; process = process->next)
        for (size_t cpu = 0; process->channel && cpu < CHANNEL_CPUS; cpu++)
            process->trapped_before_drain[cpu] = LOAD(process->channel->trapped[cpu]);
    pthread_mutex_unlock(&python->lock);
}

void end_python_drain(struct pe_python *python) {
    if (python->readings) take_readings(python->readings);
    pthread_mutex_lock(&python->lock);
    for (struct pe_python_process *process = python->processes; process; process = process->next) {
        struct python_channel *channel = process->channel;
        if (!channel) continue;
        STORE(channel->is_drain_stuck, 0);
        for (size_t cpu = 0; cpu < CHANNEL_CPUS; cpu++) {
            if (LOAD(channel->drained[cpu]) == process->trapped_before_drain[cpu]) continue;
            STORE(channel->drained[cpu], process->trapped_before_drain[cpu]);
            if (LOAD(channel->waiters)) syscall(SYS_futex, &channel->drained[cpu], FUTEX_WAKE, INT_MAX);
        }
    }
    pthread_mutex_unlock(&python->lock);
}

int claim_twin_sample(struct pe_python *python, uint64_t id, struct pe_twin *twin) {
    pthread_mutex_lock(&python->lock);
    const struct known_twin *known = *link_to_twin(python, id);
    if (known) {
        *twin = known->twin;
        take_answers(python, known->process);
    }
    pthread_mutex_unlock(&python->lock);
    return known != NULL;
}

static void rename_twin(struct pe_python *python, unsigned char *field) {
    const struct known_twin *known = *link_to_twin(python, load64(field, 0));
    if (known) memcpy(field, &known->twin.ordinary_id, sizeof known->twin.ordinary_id);
}

void rename_twins(struct pe_python *python, unsigned char *record, size_t size) {
    enum { LOST_ID_AT = 8, THROTTLED_ID_AT = 16, SHORTEST = 32 };
    uint32_t type = record_type(record, 0);
    if (type == RECORD_SAMPLE || type >= RECORD_FIRST_TOOL_TYPE || size < SHORTEST) return;
    pthread_mutex_lock(&python->lock);
    rename_twin(python, record + size - 8);
    if (type == RECORD_LOST) rename_twin(python, record + LOST_ID_AT);
    if (type == RECORD_THROTTLE || type == RECORD_UNTHROTTLE) rename_twin(python, record + THROTTLED_ID_AT);
    pthread_mutex_unlock(&python->lock);
}

void follow_python_record(struct pe_python *python, const unsigned char *record, size_t size, uint64_t time) {
    enum { PID_AT = 8, PARENT_PID_AT = 12, TID_AT = 16 };
    if (size < TID_AT + 4) return;
    uint32_t type = record_type(record, 0), pid = load32(record + PID_AT, 0);
    uint32_t parent_pid = load32(record + PARENT_PID_AT, 0);
    int is_exec = type == RECORD_COMM && record_misc(record, 0) & MISC_COMM_EXEC;
    int is_fork = type == RECORD_FORK && pid != parent_pid;
    int is_exit = type == RECORD_EXIT && pid == load32(record + TID_AT, 0);
    if (!is_exec && !is_fork && !is_exit) return;
    const struct pe_python_process *parent = is_fork ? python_process_at(python, parent_pid, time) : NULL;
    pthread_mutex_lock(&python->lock);
    for (struct pe_python_process *process = python->processes; process; process = process->next) {
        if (process->pid != pid || process->from >= time) continue;
        if (!is_exit) end_at(process, time, PE_PYTHON_ENDED);
        if (!process->channel) process->is_released = 1;
    }
    if (parent && parent->with_children) add_attached(python, pid, &parent->interpreter, 1, time);
    pthread_mutex_unlock(&python->lock);
}

static int has_twins_at(const struct pe_python_process *process, uint64_t time) {
    int is_paused = process->paused_from <= time && time < process->paused_until;
    return process->from <= time && time < process->until && !is_paused;
}

struct pe_python_process *python_process_at(struct pe_python *python, uint32_t pid, uint64_t time) {
    pthread_mutex_lock(&python->lock);
    struct pe_python_process *process = python->processes;
    while (process && (process->pid != pid || !has_twins_at(process, time))) process = process->next;
    pthread_mutex_unlock(&python->lock);
    return process;
}

/* An exec can fail, and then the twins take over again. */
static void serve(struct pe_python *python, struct pe_python_process *process) {
    uint32_t request = LOAD(process->channel->request);
    if (process->state != PE_PYTHON_ACTIVE || request == LOAD(process->channel->granted)) return;
    if (request == REQUEST_EXEC) {
        switch_twins(process, PE_IOC_DISABLE);
        process->paused_from = sample_clock_now(python);
        process->paused_until = UINT64_MAX;
    } else if (request == REQUEST_NONE) {
        process->paused_until = sample_clock_now(python);
        if (process->is_sampling) switch_twins(process, PE_IOC_ENABLE);
    } else {
        retire(python, process, PE_PYTHON_OVERRUN);
    }
    STORE(process->channel->granted, request);
}

void tend_python_processes(struct pe_python *python, uint64_t passed_time) {
    if (python->readings) tend_readings(python);
    pthread_mutex_lock(&python->lock);
    for (struct pe_python_process **link = &python->processes, *process; (process = *link);) {
        if (process->is_released && ++process->passes_since_release > PASSES_UNTIL_FREED) {
            remove_process(python, link);
            continue;
        }
        if (process->channel) {
            take_answers(python, process);
            forget_answers(process, passed_time);
            serve(python, process);
        }
        link = &process->next;
    }
    pthread_mutex_unlock(&python->lock);
}

int is_agent_calling(const struct pe_python *python) {
    struct pollfd listener = {python->settings.listener, POLLIN, 0};
    return listener.fd >= 0 && poll(&listener, 1, 0) > 0 && listener.revents & POLLIN;
}
