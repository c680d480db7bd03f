#include "drain.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "block.h"
#include "sink.h"
#include "system.h"

/* Slow events take long to reach a ring's watermark. This bounds what a killed process leaves unwritten. */
enum { FILE_FLUSH_MS = 250 };
enum { STOP_REQUEST = 0 };

static pthread_mutex_t lifecycle_lock = PTHREAD_MUTEX_INITIALIZER; /* starting and ending the thread */
static pthread_mutex_t sinks_lock = PTHREAD_MUTEX_INITIALIZER;     /* the list, and every sink in it */

static struct drain {
    pthread_t thread;
    sem_t started;
    int tid, epoll_fd, wake_fd, stopping;
    struct pe_sink *sinks;
    uint64_t last_id;
} drain;

static void *drain_loop(void *unused) {
    (void)unused;
    pthread_setname_np(pthread_self(), "perfev-drain");
    drain.tid = pe_tid();
    sem_post(&drain.started);
    for (int timeout = -1, stopping = 0; !stopping;) {
        struct epoll_event ready[64];
        int n_ready = epoll_wait(drain.epoll_fd, ready, 64, timeout);
        pthread_mutex_lock(&sinks_lock);
        stopping = drain.stopping;
        timeout = -1;
        /* Events name sinks by id: one may have been freed since it became ready. */
        for (struct pe_sink *sink = drain.sinks; sink; sink = sink->next) {
            int due = sink->fd >= 0;
            if (due) timeout = FILE_FLUSH_MS;
            for (int i = 0; i < n_ready; i++) due |= ready[i].data.u64 == sink->id;
            if (due) sink_drain(sink);
        }
        pthread_mutex_unlock(&sinks_lock);
    }
    return NULL;
}

/* Edge-triggered, because a ring whose owner has exited stays ready for ever. */
static int watch(int fd, uint64_t id) {
    struct epoll_event interest = {.events = EPOLLIN | EPOLLET, .data.u64 = id};
    return epoll_ctl(drain.epoll_fd, EPOLL_CTL_ADD, fd, &interest) ? -errno : 0;
}

static void close_descriptors(void) {
    if (drain.epoll_fd >= 0) close(drain.epoll_fd);
    if (drain.wake_fd >= 0) close(drain.wake_fd);
    drain.tid = 0;
}

static int spawn(void) {
    /* Signals are for the program's own threads. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    sem_init(&drain.started, 0, 0);
    int error = pthread_create(&drain.thread, NULL, drain_loop, NULL);
    while (!error && sem_wait(&drain.started)) continue;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return -error;
}

static int start_thread(void) {
    drain.stopping = 0;
    drain.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    drain.wake_fd = drain.epoll_fd < 0 ? -1 : eventfd(0, EFD_CLOEXEC);
    int result = drain.wake_fd < 0 ? -errno : watch(drain.wake_fd, STOP_REQUEST);
    if (!result) result = spawn();
    if (result) close_descriptors();
    return result;
}

static void after_fork_in_child(void) {
    if (drain.tid) close_descriptors();
    for (struct pe_sink *sink = drain.sinks; sink; sink = sink->next) pe_close(&sink->fd);
    drain = (struct drain){0};
    pthread_mutex_init(&lifecycle_lock, NULL);
    pthread_mutex_init(&sinks_lock, NULL);
}

/* No thread starts or ends, and no list changes, while the process forks. */
static void before_fork(void) {
    pthread_mutex_lock(&lifecycle_lock);
    pthread_mutex_lock(&sinks_lock);
}

static void after_fork_in_parent(void) {
    pthread_mutex_unlock(&sinks_lock);
    pthread_mutex_unlock(&lifecycle_lock);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

int pe_drain_tid(void) {
    pthread_mutex_lock(&lifecycle_lock);
    int tid = drain.tid;
    pthread_mutex_unlock(&lifecycle_lock);
    return tid;
}

int pe_sink_new(uint64_t max_bytes, struct pe_sink **out) {
    struct pe_sink *sink = malloc(sizeof *sink);
    if (!sink) return -ENOMEM;
    pthread_mutex_lock(&lifecycle_lock);
    int result = drain.tid ? 0 : start_thread();
    if (result) {
        free(sink);
    } else {
        pthread_mutex_lock(&sinks_lock);
        *sink = (struct pe_sink){.next = drain.sinks, .id = ++drain.last_id, .max_bytes = max_bytes, .fd = -1};
        sink->generation = pe_fork_generation();
        *out = drain.sinks = sink;
        pthread_mutex_unlock(&sinks_lock);
    }
    pthread_mutex_unlock(&lifecycle_lock);
    return result;
}

/* Its descriptors leave the epoll set when they are closed. Until then, their events name no sink. */
void pe_sink_free(struct pe_sink **owner) {
    struct pe_sink *sink = __atomic_exchange_n(owner, NULL, __ATOMIC_SEQ_CST);
    if (!sink || sink->generation != pe_fork_generation()) return;
    pthread_mutex_lock(&lifecycle_lock);
    pthread_mutex_lock(&sinks_lock);
    struct pe_sink **link = &drain.sinks;
    while (*link != sink) link = &(*link)->next;
    *link = sink->next;
    int was_last = drain.stopping = !drain.sinks;
    pthread_mutex_unlock(&sinks_lock);
    if (was_last) {
        eventfd_write(drain.wake_fd, 1);
        pthread_join(drain.thread, NULL);
        close_descriptors();
    }
    pthread_mutex_unlock(&lifecycle_lock);
    pe_close(&sink->fd);
    free(sink->taps);
    block_free(sink->memory);
    free(sink);
}

int pe_sink_add(struct pe_sink *sink, const struct pe_tap *tap) {
    pthread_mutex_lock(&sinks_lock);
    struct pe_tap *taps = realloc(sink->taps, (sink->n_taps + 1) * sizeof *taps);
    int result = taps ? watch(tap->fd, sink->id) : -ENOMEM;
    if (taps) sink->taps = taps;
    if (!result) taps[sink->n_taps++] = *tap;
    pthread_mutex_unlock(&sinks_lock);
    return result;
}

int pe_sink_write_to(struct pe_sink *sink, int fd, uint64_t offset) {
    pthread_mutex_lock(&sinks_lock);
    sink->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0); /* its own, so that no close elsewhere can turn it into another file */
    int result = sink->fd < 0 ? -errno : 0;
    sink->file_offset = offset;
    eventfd_write(drain.wake_fd, 1); /* so that the thread takes up its timer */
    pthread_mutex_unlock(&sinks_lock);
    return result;
}

void pe_drain_forget(const void *mapping) {
    pthread_mutex_lock(&sinks_lock);
    for (struct pe_sink *sink = drain.sinks; sink; sink = sink->next)
        for (size_t i = sink->n_taps; i--;)
            if (sink->taps[i].mapping == mapping || sink->taps[i].aux.data == mapping)
                sink->taps[i] = sink->taps[--sink->n_taps];
    pthread_mutex_unlock(&sinks_lock);
}

int pe_sink_append(struct pe_sink *sink, const char *records, size_t size) {
    pthread_mutex_lock(&sinks_lock);
    int result = sink_append(sink, records, size);
    pthread_mutex_unlock(&sinks_lock);
    return result;
}

void pe_sink_flush(struct pe_sink *sink, struct pe_sink_status *status) {
    pthread_mutex_lock(&sinks_lock);
    sink_drain(sink);
    *status = sink->status;
    pthread_mutex_unlock(&sinks_lock);
}

void pe_sink_take(struct pe_sink *sink, int frees_room, struct pe_buffer *buffer) {
    pthread_mutex_lock(&sinks_lock);
    *buffer = sink_take(sink, frees_room);
    pthread_mutex_unlock(&sinks_lock);
}

void pe_buffer_free(char *memory) { block_free(memory); }
