/* A set of counting descriptors that start, stop and read as one. A source is one group's leader.
 *
 * A cell is one event on one descriptor: three words, raw, enabled and running. Any thread may make any call
 * at any time, pe_counters_free excepted. Calls return 0 or a negative errno; -EBADF means closed, or forked. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct pe_mapping;

struct pe_source {
    int fd;
    int members;   /* 0 for a lone event; else the size of the group that it leads, read with FORMAT_GROUP */
    int always_on; /* never disabled: stopping is done by subtraction */
    int rdpmc_tid; /* the thread that may read it without a system call, or 0 */
    struct pe_mapping *page; /* the control page that such reads need; the caller leaves it NULL */
};

/* One cell's part in a row of pe_counters_read_rows. */
struct pe_term {
    uint32_t cell, row;
    int adds_count;   /* raw and running */
    int adds_enabled;
};

struct pe_counters;

struct pe_counters *pe_counters_new(const struct pe_source *sources, size_t n_sources, const struct pe_term *terms,
                                    size_t n_terms, size_t n_rows);
void pe_counters_free(struct pe_counters *counters);

/* Sources start in order, and stop and are read in reverse, so the last one's time lies within all the others'. */
int pe_counters_start(struct pe_counters *counters);
int pe_counters_stop(struct pe_counters *counters);
int pe_counters_reset(struct pe_counters *counters);
int pe_counters_is_running(const struct pe_counters *counters);
/* The number of bytes that pe_counters_read_cells writes. */
size_t pe_counters_cells_size(const struct pe_counters *counters);
/* It also gives the number of resets that came before this reading. */
int pe_counters_read_cells(struct pe_counters *counters, char *cells, uint64_t *resets);
/* For a reading that will be subtracted from a later one. It reads in order, as a start or a reset does. */
int pe_counters_read_first_cells(struct pe_counters *counters, char *cells);
int pe_counters_read_rows(struct pe_counters *counters, uint64_t *rows);
/* Keeps the last values for later reads, and lets go of the descriptors, which the caller then closes. */
int pe_counters_finish(struct pe_counters *counters);
/* How many reads of a source have needed no system call. */
uint64_t pe_counters_user_reads(const struct pe_counters *counters);
/* Zeroed memory for free(). It writes every page now, so that no fault of ours is counted later. */
void *pe_allocate_and_touch(size_t size);
