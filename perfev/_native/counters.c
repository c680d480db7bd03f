#include "counters.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mapping.h"
#include "rdpmc.h"
#include "system.h"

enum { RAW, ENABLED, RUNNING, WORDS };

struct cell {
    uint64_t now[WORDS];  /* the kernel's latest totals */
    uint64_t base[WORDS]; /* what had been counted before a reset or while stopped, and is subtracted */
    int failed;           /* a pinned event that lost its counter */
};

struct pe_counters {
    pthread_mutex_t lock; /* `running` and `user_reads` are also read without it, and so are stored atomically */
    unsigned generation;
    int running, finished;
    uint64_t user_reads, resets;
    size_t n_sources, n_cells, n_terms, n_rows;
    struct pe_source *sources;
    struct pe_term *terms;
    struct cell *cells;
    uint64_t *scratch;
};

static size_t cells_of(const struct pe_source *source) { return source->members ? (size_t)source->members : 1; }

void *pe_allocate_and_touch(size_t size) {
    volatile char *memory = calloc(1, size + 1);
    for (size_t at = 0; memory && at <= size; at += 512) memory[at] = 0;
    return (void *)memory;
}

struct pe_counters *pe_counters_new(const struct pe_source *sources, size_t n_sources, const struct pe_term *terms,
                                    size_t n_terms, size_t n_rows) {
    struct pe_counters *counters = pe_allocate_and_touch(sizeof *counters);
    if (!counters) return NULL;
    size_t n_cells = 0;
    for (size_t i = 0; i < n_sources; i++) n_cells += cells_of(&sources[i]);
    *counters = (struct pe_counters){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .generation = pe_fork_generation(),
        .n_sources = n_sources, .n_cells = n_cells, .n_terms = n_terms, .n_rows = n_rows,
        .sources = pe_allocate_and_touch(n_sources * sizeof *sources),
        .terms = pe_allocate_and_touch(n_terms * sizeof *terms),
        .cells = pe_allocate_and_touch(n_cells * sizeof(struct cell)),
        .scratch = pe_allocate_and_touch((WORDS + n_cells) * sizeof(uint64_t)),
    };
    if (!counters->sources || !counters->terms || !counters->cells || !counters->scratch) {
        pe_counters_free(counters);
        return NULL;
    }
    memcpy(counters->sources, sources, n_sources * sizeof *sources);
    memcpy(counters->terms, terms, n_terms * sizeof *terms);
    /* If a page cannot be mapped, read(2) gives the same numbers. */
    for (struct pe_source *source = counters->sources; source < counters->sources + n_sources; source++)
        if (source->rdpmc_tid) mapping_new(source->fd, (size_t)sysconf(_SC_PAGESIZE), 0, 0, &source->page);
    return counters;
}

static void unmap_pages(struct pe_counters *counters) {
    for (size_t i = 0; counters->sources && i < counters->n_sources; i++) mapping_release(&counters->sources[i].page);
}

void pe_counters_free(struct pe_counters *counters) {
    unmap_pages(counters);
    free(counters->sources);
    free(counters->terms);
    free(counters->cells);
    free(counters->scratch);
    free(counters);
}

static ssize_t read_words(int fd, uint64_t *words, size_t count) {
    enum { ATTEMPTS = 10000 };
    ssize_t size;
    /* ECHILD lasts while a task that is being cloned, or is exiting, has only part of the group. */
    for (int attempt = 0; (size = read(fd, words, count * sizeof *words)) < 0; attempt++) {
        if (errno != ECHILD || attempt == ATTEMPTS) return -errno;
        sched_yield();
    }
    return size;
}

/* Updates `now`. With `discard`, whatever was counted since the last update joins the base. */
static int refresh(struct pe_counters *counters, const struct pe_source *source, struct cell *cells, int discard) {
    uint64_t *words = counters->scratch;
    ssize_t size = 1;
    const void *page = source->page ? source->page->address : NULL;
    if (page && counters->running && source->rdpmc_tid == pe_tid() && pe_rdpmc(page, words))
        __atomic_store_n(&counters->user_reads, counters->user_reads + 1, __ATOMIC_RELAXED);
    else if ((size = read_words(source->fd, words, WORDS + (size_t)source->members)) < 0)
        return (int)size;

    for (size_t i = 0; i < cells_of(source); i++) {
        struct cell *cell = &cells[i];
        if (size == 0) {
            cell->failed = 1;
            continue;
        }
        /* A group reads as its size, the two times, and then each value. */
        uint64_t fresh[WORDS] = {source->members ? words[WORDS + i] : words[RAW], words[ENABLED], words[RUNNING]};
        for (int word = 0; word < WORDS; word++) {
            if (discard) cell->base[word] += fresh[word] - cell->now[word];
            cell->now[word] = fresh[word];
        }
    }
    return 0;
}

static int refresh_all(struct pe_counters *counters) {
    if (counters->finished) return 0;
    struct cell *cells = counters->cells + counters->n_cells;
    for (size_t i = counters->n_sources; i--;) {
        const struct pe_source *source = &counters->sources[i];
        cells -= cells_of(source);
        if (source->always_on && !counters->running) continue; /* it keeps its value from the stop */
        int result = refresh(counters, source, cells, 0);
        if (result) return result;
    }
    return 0;
}

static int refresh_all_in_order(struct pe_counters *counters) {
    if (counters->finished) return 0;
    struct cell *cells = counters->cells;
    for (const struct pe_source *source = counters->sources; source < counters->sources + counters->n_sources; source++) {
        int result = source->always_on && !counters->running ? 0 : refresh(counters, source, cells, 0);
        if (result) return result;
        cells += cells_of(source);
    }
    return 0;
}

static int start(struct pe_counters *counters) {
    if (counters->running) return 0;
    struct cell *cells = counters->cells;
    for (size_t i = 0; i < counters->n_sources; i++) {
        const struct pe_source *source = &counters->sources[i];
        int result = source->always_on ? refresh(counters, source, cells, 1) : pe_ioctl(source->fd, PE_IOC_ENABLE, 0);
        if (result) return result;
        cells += cells_of(source);
    }
    __atomic_store_n(&counters->running, 1, __ATOMIC_RELAXED);
    return 0;
}

static int stop(struct pe_counters *counters) {
    if (!counters->running) return 0;
    struct cell *cells = counters->cells + counters->n_cells;
    for (size_t i = counters->n_sources; i--;) {
        const struct pe_source *source = &counters->sources[i];
        cells -= cells_of(source);
        int result = source->always_on ? refresh(counters, source, cells, 0) : pe_ioctl(source->fd, PE_IOC_DISABLE, 0);
        if (result) return result;
    }
    __atomic_store_n(&counters->running, 0, __ATOMIC_RELAXED);
    return 0;
}

static int reset(struct pe_counters *counters) {
    counters->resets++;
    struct cell *cells = counters->cells;
    for (size_t i = 0; i < counters->n_sources; i++) {
        const struct pe_source *source = &counters->sources[i];
        for (size_t member = 0; member < cells_of(source); member++) cells[member].failed = 0;
        int result = refresh(counters, source, cells, 0);
        if (result) return result;
        for (size_t member = 0; member < cells_of(source); member++, cells++)
            memcpy(cells->base, cells->now, sizeof cells->base);
    }
    return 0;
}

static int finish(struct pe_counters *counters) {
    int result = stop(counters);
    if (!result) result = refresh_all(counters);
    /* Without a last reading, no value may pass for the total. */
    for (size_t i = 0; result && i < counters->n_cells; i++) counters->cells[i].failed = 1;
    counters->finished = 1;
    unmap_pages(counters);
    return result;
}

/* In the child of a fork the lock may be held by a thread that is gone, and the descriptors are the parent's. */
static int is_forked(const struct pe_counters *counters) { return counters->generation != pe_fork_generation(); }

static int while_open(struct pe_counters *counters, int (*action)(struct pe_counters *)) {
    if (is_forked(counters)) return -EBADF;
    pthread_mutex_lock(&counters->lock);
    int result = counters->finished ? -EBADF : action(counters);
    pthread_mutex_unlock(&counters->lock);
    return result;
}

int pe_counters_start(struct pe_counters *counters) { return while_open(counters, start); }
int pe_counters_stop(struct pe_counters *counters) { return while_open(counters, stop); }
int pe_counters_reset(struct pe_counters *counters) { return while_open(counters, reset); }
int pe_counters_finish(struct pe_counters *counters) { return while_open(counters, finish); }

int pe_counters_is_running(const struct pe_counters *counters) {
    return __atomic_load_n(&counters->running, __ATOMIC_RELAXED);
}

uint64_t pe_counters_user_reads(const struct pe_counters *counters) {
    return __atomic_load_n(&counters->user_reads, __ATOMIC_RELAXED);
}

size_t pe_counters_cells_size(const struct pe_counters *counters) { return counters->n_cells * WORDS * sizeof(uint64_t); }

/* One word of a cell, less its base. A failed event shows as one that was enabled and never ran. */
static uint64_t measured(const struct cell *cell, int word) {
    if (cell->failed) return word == ENABLED;
    uint64_t difference = cell->now[word] - cell->base[word];
    /* The times that rdpmc extrapolates can be a little ahead of the kernel's next ones. */
    return word != RAW && (int64_t)difference < 0 ? 0 : difference;
}

static void write_cells(const struct pe_counters *counters, void *out) {
    for (size_t i = 0; i < counters->n_cells; i++) {
        const struct cell *cell = &counters->cells[i];
        uint64_t words[WORDS] = {measured(cell, RAW), measured(cell, ENABLED), measured(cell, RUNNING)};
        memcpy((char *)out + i * sizeof words, words, sizeof words);
    }
}

static void write_rows(const struct pe_counters *counters, void *out) {
    uint64_t(*rows)[WORDS] = out;
    memset(rows, 0, counters->n_rows * sizeof *rows);
    for (const struct pe_term *term = counters->terms; term < counters->terms + counters->n_terms; term++) {
        const struct cell *cell = &counters->cells[term->cell];
        if (term->adds_enabled) rows[term->row][ENABLED] += measured(cell, ENABLED);
        if (term->adds_count) {
            rows[term->row][RAW] += measured(cell, RAW);
            rows[term->row][RUNNING] += measured(cell, RUNNING);
        }
    }
    /* With a part missing, the sum of the others must not pass for the whole. */
    for (const struct pe_term *term = counters->terms; term < counters->terms + counters->n_terms; term++)
        if (counters->cells[term->cell].failed) rows[term->row][RAW] = rows[term->row][RUNNING] = 0;
}

enum reading { CELLS, FIRST_CELLS, ROWS };

static int read_as(struct pe_counters *counters, enum reading reading, void *out, uint64_t *resets) {
    int forked = is_forked(counters);
    if (forked && !counters->finished) return -EBADF;
    if (!forked) pthread_mutex_lock(&counters->lock);
    int result = reading == FIRST_CELLS ? refresh_all_in_order(counters) : refresh_all(counters);
    if (!result && reading == ROWS) write_rows(counters, out);
    if (!result && reading != ROWS) write_cells(counters, out);
    if (resets) *resets = counters->resets;
    if (!forked) pthread_mutex_unlock(&counters->lock);
    return result;
}

/* After a system call, the CPU mispredicts the return from each function that was under way. With all of its helpers
 * inlined, a read has only one of those. */
#define FLAT __attribute__((flatten))

FLAT int pe_counters_read_cells(struct pe_counters *counters, char *cells, uint64_t *resets) {
    return read_as(counters, CELLS, cells, resets);
}

FLAT int pe_counters_read_first_cells(struct pe_counters *counters, char *cells) {
    return read_as(counters, FIRST_CELLS, cells, NULL);
}

FLAT int pe_counters_read_rows(struct pe_counters *counters, uint64_t *rows) {
    return read_as(counters, ROWS, rows, NULL);
}
