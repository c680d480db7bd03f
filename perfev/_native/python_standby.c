#include "python_standby.h"

#include <stdlib.h>

#include "processes.h"
#include "python_processes.h"
#include "system.h"

/* A program that has just had a process without twins is likely to have another. ENABLE misses a thread that is being
 * cloned, so it is given more than once. */
enum { QUIET_NS = 100000000, ENABLINGS = 3 };

struct pe_standby {
    pthread_mutex_t lock;
    int is_sampling, is_off, enablings_left;
    uint64_t last_needed;
    size_t n_fds;
    int fds[];
};

struct pe_standby *pe_standby_new(const int *fds, size_t n_fds) {
    struct pe_standby *standby = calloc(1, sizeof *standby + n_fds * sizeof *fds);
    if (!standby) return NULL;
    pthread_mutex_init(&standby->lock, NULL);
    standby->n_fds = n_fds;
    memcpy(standby->fds, fds, n_fds * sizeof *fds);
    return standby;
}

void pe_standby_free(struct pe_standby *standby) { free(standby); }

void pe_standby_set_sampling(struct pe_standby *standby, int is_sampling) {
    pthread_mutex_lock(&standby->lock);
    standby->is_sampling = is_sampling;
    standby->is_off = standby->enablings_left = 0;
    pthread_mutex_unlock(&standby->lock);
}

static void switch_all(const struct pe_standby *standby, unsigned long request) {
    for (size_t i = 0; i < standby->n_fds; i++) pe_ioctl(standby->fds[i], request, 0);
}

static int has_twins(uint32_t pid, void *python) {
    const struct pe_python_process *process = python_process_at(python, pid, sample_clock_now(python));
    return process && process->n_twins;
}

void review_standby(struct pe_standby *standby, struct pe_python *python, struct processes *processes) {
    uint64_t now = sample_clock_now(python);
    int is_needed = !holds_for_all_processes(processes, has_twins, python);
    pthread_mutex_lock(&standby->lock);
    if (is_needed) {
        standby->last_needed = now;
        if (standby->is_off) standby->enablings_left = ENABLINGS;
        standby->is_off = 0;
    }
    if (standby->enablings_left) {
        standby->enablings_left--;
        switch_all(standby, PE_IOC_ENABLE);
    } else if (standby->is_sampling && !standby->is_off && now > standby->last_needed + QUIET_NS) {
        standby->is_off = 1;
        switch_all(standby, PE_IOC_DISABLE);
    }
    pthread_mutex_unlock(&standby->lock);
}
