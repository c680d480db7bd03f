#include "drain.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "backlog.h"
#include "block.h"
#include "sink.h"
#include "system.h"

/* Slow events take long to reach a ring's watermark. This bounds what a killed process leaves unwritten. */
enum { FILE_FLUSH_MS = 250 };
/* A program may close every descriptor, as a daemon does. The rings stay mapped, but nothing wakes the thread then.
 * So it never waits for ever, and polls once its epoll descriptor is gone. */
enum { LONGEST_WAIT_MS = 2000, POLL_US = 10000 };
enum { NO_SINK = 0, MAX_READY = 64 };

/* A drain thread and its sinks. */
struct drainer {
    struct drainer *next;
    pthread_t thread;
    sem_t started;
    int tid, start_error, epoll_fd, wake_fd;

    pthread_mutex_t lock; /* guards what follows, and every sink in the list */
    int is_stopping;
    struct pe_sink *sinks;
    struct drainer *to_start; /* a drainer whose thread this one is asked to create */
};

/* This lock guards the variables below and the links of each drainer's list of sinks. A fork waits for it, so it is
 * never held while a file is written. */
static pthread_mutex_t lifecycle_lock = PTHREAD_MUTEX_INITIALIZER;
static struct drainer *drainers, *shared;
static uint64_t n_sinks, last_id;

static void *drain_loop(void *argument);

static void create_thread(struct drainer *drainer) {
    /* Signals are for the program's own threads. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t unused;
    int error = pthread_create(&unused, NULL, drain_loop, drainer);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (error) {
        drainer->start_error = error;
        sem_post(&drainer->started);
    }
}

static void *drain_loop(void *argument) {
    struct drainer *drainer = argument;
    drainer->thread = pthread_self();
    drainer->tid = pe_tid();
    pthread_setname_np(drainer->thread, "perfev-drain");
    sem_post(&drainer->started);
    for (int timeout = LONGEST_WAIT_MS, is_stopping = 0; !is_stopping;) {
        struct epoll_event ready[MAX_READY];
        int n_ready = epoll_wait(drainer->epoll_fd, ready, MAX_READY, timeout);
        int is_polling = n_ready < 0 && errno != EINTR;
        if (is_polling) usleep(POLL_US);
        pthread_mutex_lock(&drainer->lock);
        is_stopping = drainer->is_stopping;
        if (drainer->to_start) create_thread(drainer->to_start);
        drainer->to_start = NULL;
        /* The wakeups name sinks by id, because a sink may have been freed since it became ready. */
        for (struct pe_sink *sink = drainer->sinks; sink && !is_stopping; sink = sink->next) {
            if (sink->fd >= 0) timeout = FILE_FLUSH_MS;
            /* After a burst of traps a thread waits for each Sampler of Python frames, whichever had the samples. */
            int is_due = sink->fd >= 0 || (sink->filter && sink->filter->python);
            for (int i = 0; i < n_ready; i++) is_due |= ready[i].data.u64 == sink->id;
            if (is_due || is_polling) sink_drain(sink);
        }
        pthread_mutex_unlock(&drainer->lock);
    }
    return NULL;
}

/* It is edge-triggered, because a ring whose owner has exited stays ready for ever. */
static int watch(struct drainer *drainer, int fd, uint64_t id) {
    struct epoll_event interest = {.events = EPOLLIN | EPOLLET, .data.u64 = id};
    return epoll_ctl(drainer->epoll_fd, EPOLL_CTL_ADD, fd, &interest) ? -errno : 0;
}

static void wake(struct drainer *drainer) { eventfd_write(drainer->wake_fd, 1); }

static void close_descriptors(struct drainer *drainer) {
    pe_close(&drainer->epoll_fd);
    pe_close(&drainer->wake_fd);
}

/* A thread inherits the events of the one that creates it. The shared drain thread is older than every Sampler's
 * events and no target attaches to it, so it creates the others. */
static int start_thread(struct drainer *drainer) {
    if (shared) {
        pthread_mutex_lock(&shared->lock);
        shared->to_start = drainer;
        pthread_mutex_unlock(&shared->lock);
        wake(shared);
    } else {
        create_thread(drainer);
    }
    while (sem_wait(&drainer->started)) continue;
    return -drainer->start_error;
}

static int new_drainer(struct drainer **out) {
    struct drainer *drainer = malloc(sizeof *drainer);
    if (!drainer) return -ENOMEM;
    *drainer = (struct drainer){.next = drainers, .lock = PTHREAD_MUTEX_INITIALIZER, .wake_fd = -1};
    sem_init(&drainer->started, 0, 0);
    drainer->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (drainer->epoll_fd >= 0) drainer->wake_fd = eventfd(0, EFD_CLOEXEC);
    int result = drainer->wake_fd < 0 ? -errno : watch(drainer, drainer->wake_fd, NO_SINK);
    if (!result) result = start_thread(drainer);
    if (result) {
        close_descriptors(drainer);
        free(drainer);
        return result;
    }
    *out = drainers = drainer;
    return 0;
}

static void stop_thread(struct drainer *drainer) {
    pthread_mutex_lock(&drainer->lock);
    drainer->is_stopping = 1;
    pthread_mutex_unlock(&drainer->lock);
    wake(drainer);
    pthread_join(drainer->thread, NULL);
}

static void free_drainer(struct drainer *drainer) {
    struct drainer **link = &drainers;
    while (*link != drainer) link = &(*link)->next;
    *link = drainer->next;
    close_descriptors(drainer);
    free(drainer);
}

static void end_shared_thread_if_idle(void) {
    if (n_sinks || !shared) return;
    stop_thread(shared);
    free_drainer(shared);
    shared = NULL;
}

static void before_fork(void) { pthread_mutex_lock(&lifecycle_lock); }
static void after_fork_in_parent(void) { pthread_mutex_unlock(&lifecycle_lock); }

/* A sink may have been half changed at the fork, so the child only closes its descriptors, and never uses it. */
static void after_fork_in_child(void) {
    for (struct drainer *drainer = drainers; drainer; drainer = drainer->next) {
        close_descriptors(drainer);
        for (struct pe_sink *sink = drainer->sinks; sink; sink = sink->next) pe_close(&sink->fd);
    }
    drainers = shared = NULL;
    n_sinks = 0;
    pthread_mutex_unlock(&lifecycle_lock);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

int pe_drain_tid(void) {
    pthread_mutex_lock(&lifecycle_lock);
    int tid = shared ? shared->tid : 0;
    pthread_mutex_unlock(&lifecycle_lock);
    return tid;
}

int pe_is_drain_thread(int tid) {
    int found = 0;
    pthread_mutex_lock(&lifecycle_lock);
    for (struct drainer *drainer = drainers; drainer; drainer = drainer->next) {
        found |= drainer->tid == tid;
        for (struct pe_sink *sink = drainer->sinks; sink; sink = sink->next)
            found |= sink->helper_tid && sink->helper_tid == tid;
    }
    pthread_mutex_unlock(&lifecycle_lock);
    return found;
}

int pe_sink_new(uint64_t max_bytes, int for_file, struct pe_sink **slot) {
    struct pe_sink *sink = malloc(sizeof *sink);
    if (!sink) return -ENOMEM;
    pthread_mutex_lock(&lifecycle_lock);
    int result = shared ? 0 : new_drainer(&shared);
    struct drainer *drainer = shared;
    if (!result && for_file) result = new_drainer(&drainer);
    if (result) {
        free(sink);
        end_shared_thread_if_idle();
    } else {
        pthread_mutex_lock(&drainer->lock);
        *sink = (struct pe_sink){
            .next = drainer->sinks, .drainer = drainer, .has_own_thread = for_file, .id = ++last_id,
            .generation = pe_fork_generation(), .max_bytes = max_bytes, .fd = -1,
        };
        *slot = drainer->sinks = sink;
        pthread_mutex_unlock(&drainer->lock);
        n_sinks++;
    }
    pthread_mutex_unlock(&lifecycle_lock);
    return result;
}

static int is_ours(const struct pe_sink *sink) { return sink && sink->generation == pe_fork_generation(); }

/* Its rings' descriptors leave the epoll set when they are closed. Until then, their wakeups name no sink. */
void pe_sink_free(struct pe_sink **slot) {
    struct pe_sink *sink = __atomic_exchange_n(slot, NULL, __ATOMIC_SEQ_CST);
    if (!is_ours(sink)) return;
    struct drainer *drainer = sink->drainer;
    if (sink->has_own_thread) stop_thread(drainer);

    pthread_mutex_lock(&lifecycle_lock);
    pthread_mutex_lock(&drainer->lock);
    struct pe_sink **link = &drainer->sinks;
    while (*link != sink) link = &(*link)->next;
    *link = sink->next;
    pthread_mutex_unlock(&drainer->lock);
    if (sink->has_own_thread) free_drainer(drainer);
    n_sinks--;
    end_shared_thread_if_idle();
    pthread_mutex_unlock(&lifecycle_lock);
    sink_free(sink);
}

/* Returns the sink with its drainer's lock held, or NULL if it is closed. */
static struct pe_sink *lock_sink(struct pe_sink **slot) {
    struct pe_sink *sink = *slot;
    if (!is_ours(sink)) return NULL;
    pthread_mutex_lock(&sink->drainer->lock);
    return sink;
}

static int unlock_sink(struct pe_sink *sink, int result) {
    pthread_mutex_unlock(&sink->drainer->lock);
    return result;
}

int pe_sink_add(struct pe_sink **slot, int fd, const struct pe_area *ring, const struct pe_trace *trace) {
    if (!pe_area_is_open(ring) || (trace && !pe_area_is_open(trace->area))) return -EBADF;
    struct pe_sink *sink = lock_sink(slot);
    if (!sink) return -EBADF;
    int result = watch(sink->drainer, fd, sink->id);
    if (!result) result = sink_add(sink, ring, trace);
    return unlock_sink(sink, result);
}

int pe_sink_write_to(struct pe_sink **slot, int fd, uint64_t offset) {
    struct pe_sink *sink = lock_sink(slot);
    if (!sink) return -EBADF;
    /* With a descriptor of its own, no close elsewhere can make it write to another file. */
    sink->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    int result = sink->fd < 0 ? -errno : 0;
    sink->file_offset = offset;
    wake(sink->drainer); /* so that the thread starts its timer */
    return unlock_sink(sink, result);
}

int pe_sink_set_tracing(struct pe_sink **slot, int is_tracing) {
    struct pe_sink *sink = lock_sink(slot);
    if (!sink) return -EBADF;
    sink->is_tracing = is_tracing;
    return unlock_sink(sink, 0);
}

int pe_sink_set_traced_task(struct pe_sink **slot, int32_t tid) {
    struct pe_sink *sink = lock_sink(slot);
    if (!sink) return -EBADF;
    for (size_t i = 0; i < sink->n_taps; i++) sink->taps[i].tid = tid;
    return unlock_sink(sink, 0);
}

int pe_sink_append(struct pe_sink **slot, const char *records, size_t size) {
    struct pe_sink *sink = lock_sink(slot);
    if (!sink) return -EBADF;
    return unlock_sink(sink, sink_append(sink, records, size));
}

int pe_sink_flush(struct pe_sink **slot, struct pe_sink_status *status) {
    struct pe_sink *sink = lock_sink(slot);
    if (!sink) return -EBADF;
    sink_drain(sink);
    *status = sink->status;
    return unlock_sink(sink, 0);
}

int pe_sink_take(struct pe_sink **slot, int frees_room, struct pe_buffer *buffer) {
    struct pe_sink *sink = lock_sink(slot);
    if (!sink) return -EBADF;
    *buffer = sink_take(sink, frees_room);
    return unlock_sink(sink, 0);
}

void pe_buffer_free(char *memory) { block_free(memory); }

int pe_sink_status(struct pe_sink **slot, struct pe_sink_status *status) {
    struct pe_sink *sink = lock_sink(slot);
    if (!sink) return -EBADF;
    *status = sink->status;
    return unlock_sink(sink, 0);
}

int pe_sink_set_helper(struct pe_sink **slot, int tid) {
    if (!is_ours(*slot)) return -EBADF;
    pthread_mutex_lock(&lifecycle_lock);
    (*slot)->helper_tid = tid;
    pthread_mutex_unlock(&lifecycle_lock);
    return 0;
}

int pe_sink_shorten_copies(struct pe_sink **slot, const struct pe_decoder *events, const uint16_t *max_frames,
                           struct pe_python *python) {
    struct pe_sink *sink = lock_sink(slot);
    if (!sink) return -EBADF;
    struct backlog_filter *filter = sink->filter = malloc(sizeof *filter);
    if (!filter) return unlock_sink(sink, -ENOMEM);
    filter->events = events;
    filter->max_frames = max_frames;
    filter->python = python;
    filter->own_tids[0] = sink->drainer->tid;
    filter->own_tids[1] = sink->helper_tid;
    return unlock_sink(sink, 0);
}

int pe_sink_exchange(struct pe_sink **slot, struct pe_buffer *buffer) {
    struct pe_sink *sink = lock_sink(slot);
    if (!sink) return -EBADF;
    char *spare = buffer->memory;
    *buffer = sink_take(sink, 1);
    sink->memory = spare;
    return unlock_sink(sink, 0);
}

int pe_sink_offer(struct pe_sink **slot, const char *records, size_t size) {
    struct pe_sink *sink = lock_sink(slot);
    if (!sink) return -EBADF;
    sink_offer(sink, records, size);
    return unlock_sink(sink, 0);
}

int pe_sink_count_dropped(struct pe_sink **slot, const char *records, size_t size) {
    struct pe_sink *sink = lock_sink(slot);
    if (!sink) return -EBADF;
    sink_count_dropped(sink, records, size);
    return unlock_sink(sink, 0);
}
