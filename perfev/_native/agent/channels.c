/* What perfev_agent.py calls, with the GIL held, and the life of a channel. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "agent.h"

#define SILENCE_PATIENCE_NS UINT64_C(5000000000)
enum { PAUSE_NS = 100000, THREAD_HANDLE_SIZE = 1024 };

struct agent agent;

uint64_t now_for(const struct python_channel *channel) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)(time.tv_sec * INT64_C(1000000000) + time.tv_nsec - channel->clock_offset);
}

int pause_until(const struct python_channel *channel, uint64_t deadline) {
    /* The C library's nanosleep would let the thread be cancelled here. */
    syscall(SYS_nanosleep, &(struct timespec){0, PAUSE_NS}, NULL);
    return !LOAD(channel->is_closed) && now_for(channel) < deadline;
}

/* Unlike kill(), this call does not find a zombie. */
static int has_ended(int pid) {
    char byte;
    return process_vm_readv(pid, &(struct iovec){&byte, 1}, 1, &(struct iovec){NULL, 1}, 1, 0) < 0 && errno == ESRCH;
}

void request_silence(struct python_channel *channel, uint32_t request) {
    if (LOAD(channel->is_closed) || LOAD(channel->request) == REQUEST_OVERRUN) return;
    if (has_ended(channel->sampler_pid)) return; /* and so have its events */
    STORE(channel->request, request);
    uint64_t deadline = now_for(channel) + SILENCE_PATIENCE_NS;
    while (LOAD(channel->granted) != request && pause_until(channel, deadline)) continue;
}

void request_of_all(uint32_t request) {
    if (getpid() != agent.pid) return; /* the child of a vfork has no traps */
    ADD(agent.users, 1);
    for (size_t i = 0; i < MAX_CHANNELS; i++) {
        struct python_channel *channel = LOAD(agent.channels[i]);
        if (channel) request_silence(channel, request);
    }
    ADD(agent.users, -1);
}

/* The child inherits neither the events nor the channels' memory. */
static void after_fork(void) {
    memset(agent.channels, 0, sizeof agent.channels);
    agent.users = 0;
    agent.pid = getpid();
    forget_thread_id();
}

static uint64_t find_tid_in_handle(void) {
    const int32_t *handle = (const int32_t *)pthread_self();
    int32_t tid = (int32_t)syscall(SYS_gettid);
    struct python_reader reader = {.pid = agent.pid};
    for (size_t i = 0; i < THREAD_HANDLE_SIZE / sizeof tid; i++)
        if ((int32_t)read_number(&reader, (uintptr_t)&handle[i], sizeof tid) == tid) return i * sizeof tid;
    return 0;
}

/* Returns the `sig_data` of this agent's traps, or 0 if the version is not known. */
EXPORTED uint64_t pe_agent_describe(int minor, int is_free_threaded, void *code_type, void *current_thread) {
    if (!agent.pid) pthread_atfork(NULL, NULL, after_fork);
    agent.pid = getpid();
    agent.layout = pe_python_layout_of(minor, is_free_threaded);
    agent.current_thread = (uint64_t(*)(void))current_thread;
    agent.interpreter = (struct pe_interpreter){(uint32_t)minor, (uint32_t)is_free_threaded, (uintptr_t)code_type, 0, 0, 0};
    if (agent.layout && agent.layout->thread_handle) agent.interpreter.handle_tid = find_tid_in_handle();
    return agent.layout ? (uintptr_t)&agent : 0;
}

/* Returns 0, or the errno with which a sandbox or a small kernel refuses the safe way of reading memory. */
EXPORTED int pe_agent_reading_error(void) {
    struct python_reader reader = {.pid = agent.pid};
    read_pointer(&reader, (uintptr_t)&agent);
    return reader.has_failed ? errno : 0;
}

/* Whether the caller's stack, as the handler reads it, starts with those code objects at those lines. */
EXPORTED int pe_agent_reads(const uint64_t *codes, const uint64_t *lines, size_t count) {
    enum { MOST = 64 };
    uint64_t words[MOST];
    struct python_reader reader = {agent.layout, agent.interpreter.code_type, .pid = agent.pid};
    size_t length = read_own_stack(words, MOST), matched = 0;
    for (size_t i = 0; i < length && matched < count; i++) {
        if (!is_python_frame(words[i])) continue;
        if (words[i] != read_function(&reader, codes[matched]).word + lines[matched]) return 0;
        matched++;
    }
    return matched == count;
}

/* Frees the channels whose Samplers have closed. */
EXPORTED void pe_agent_tidy(void) {
    for (size_t i = 0; i < MAX_CHANNELS; i++) {
        struct python_channel *channel = agent.channels[i];
        if (!channel || !LOAD(channel->is_closed)) continue;
        STORE(agent.channels[i], NULL);
        uint64_t deadline = now_for(channel) + SILENCE_PATIENCE_NS / 100;
        while (LOAD(agent.users) && now_for(channel) < deadline) sched_yield();
        /* A handler may still have the address, so it keeps only its memory's place. */
        if (LOAD(agent.users))
            madvise(channel, sizeof *channel, MADV_DONTNEED);
        else
            munmap(channel, sizeof *channel);
    }
}

/* The pages are there from the start, so that the handler causes no faults of its own. */
static struct python_channel *map_channel(int fd) {
    size_t size = sizeof(struct python_channel);
    if (ftruncate(fd, (off_t)size) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK)) return NULL;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
    if (memory == MAP_FAILED) return NULL;
    madvise(memory, size, MADV_DONTFORK);
    return memory;
}

/* Returns a memfd or a negative errno. A Python that was built for an old C library cannot make one itself. */
EXPORTED int pe_agent_new_file(void) {
    int fd = (int)syscall(SYS_memfd_create, "perfev-python", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return fd < 0 ? -errno : fd;
}

/* Makes a channel in that memfd, and gets ready for traps. Returns the channel's number or a negative errno. */
EXPORTED int pe_agent_open(int fd, void *oldest_thread, int64_t clock_offset) {
    pe_agent_tidy();
    int number = 0;
    while (number < MAX_CHANNELS && agent.channels[number]) number++;
    if (number == MAX_CHANNELS) return -EBUSY;
    int failure = take_signals();
    if (failure) return -failure;
    redirect_imports();
    struct python_channel *channel = map_channel(fd);
    if (!channel) return -errno;
    channel->interpreter = agent.interpreter;
    channel->interpreter.oldest_thread = (uintptr_t)oldest_thread;
    channel->clock_offset = clock_offset;
    STORE(agent.channels[number], channel);
    return number;
}

/* For a channel that its Sampler has not taken. */
EXPORTED void pe_agent_close(int number) {
    STORE(agent.channels[number]->is_closed, 1);
    pe_agent_tidy();
}
