/* The drain threads, which empty rings into sinks without the GIL.
 *
 * One thread serves every sink that keeps its records in memory, and runs while any sink exists. A sink that writes
 * to a file has a thread of its own, so that a slow disk holds up nobody else.
 *
 * Calls return 0 or a negative errno. Each takes the slot that holds the sink, and returns -EBADF if pe_sink_free has
 * emptied it. The caller keeps other threads' calls on a sink apart from pe_sink_free. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "decode.h"
#include "python_frames.h"
#include "ring.h"

struct pe_sink_status {
    uint64_t kept_bytes; /* in memory now, or written to the file */
    /* What left the rings but found no room: */
    uint64_t dropped_samples, dropped_sideband, dropped_aux_bytes;

    uint64_t announced_lost; /* the sum of all LOST records, kept or not */
    uint64_t aux_overflows;  /* how often an AUX area was found full, which pauses its trace */
    int error;               /* the errno that ended writing, or 0 */
};

/* An AUX area, with what its AUXTRACE records say about it and the events that write to it. */
struct pe_trace {
    const struct pe_area *area;
    int32_t tid, cpu;
    const int *writers;
    size_t n_writers;
};

struct pe_buffer {
    char *memory;
    size_t size;
};

struct pe_sink;

/* Records go to memory, at most `max_bytes` at a time. A sink that is `for_file` gets pe_sink_write_to next. */
int pe_sink_new(uint64_t max_bytes, int for_file, struct pe_sink **sink);
void pe_sink_free(struct pe_sink **sink);
/* Drains that ring whenever `fd` is ready, and the AUX area too unless `trace` is NULL. Both stay mapped until the
 * sink is freed. */
int pe_sink_add(struct pe_sink **sink, int fd, const struct pe_area *ring, const struct pe_trace *trace);
/* Records go to this file from `offset` on, with a round marker after each pass over the rings. */
int pe_sink_write_to(struct pe_sink **sink, int fd, uint64_t offset);
/* While this is set, the writers of an AUX area that has filled up are enabled again. */
int pe_sink_set_tracing(struct pe_sink **sink, int is_tracing);
/* Sets the task that all later AUXTRACE records name. A command's id is known only once it runs. */
int pe_sink_set_traced_task(struct pe_sink **sink, int32_t tid);

/* Adds records that were made in Python. They do not count against `max_bytes`. */
int pe_sink_append(struct pe_sink **sink, const char *records, size_t size);
/* Empties the rings now. */
int pe_sink_flush(struct pe_sink **sink, struct pe_sink_status *status);
/* Hands over what is in memory, for pe_buffer_free. Without `frees_room` it goes on counting against `max_bytes`. */
int pe_sink_take(struct pe_sink **sink, int frees_room, struct pe_buffer *buffer);
void pe_buffer_free(char *memory);
/* The status as of the last drain. */
int pe_sink_status(struct pe_sink **sink, struct pe_sink_status *status);

/* These are for the two sinks of live_unwind.h. */

/* Names a thread that works for this sink. From now on it counts as a drain thread. */
int pe_sink_set_helper(struct pe_sink **sink, int tid);
/* Makes it a backlog: see backlog.h. `python` may be NULL. All three must last as long as the sink. */
int pe_sink_shorten_copies(struct pe_sink **sink, const struct pe_decoder *events, const uint16_t *max_frames,
                           struct pe_python *python);
/* As pe_sink_take with `frees_room`. The sink goes on in the memory that `buffer` had, which may be NULL. */
int pe_sink_exchange(struct pe_sink **sink, struct pe_buffer *buffer);
/* Adds whole records as if they came from a ring: those that find no room are counted. */
int pe_sink_offer(struct pe_sink **sink, const char *records, size_t size);
int pe_sink_count_dropped(struct pe_sink **sink, const char *records, size_t size);

/* The id of the thread that serves the sinks in memory, or 0 if it is not running. */
int pe_drain_tid(void);
/* Whether that is the id of any drain thread, or of a sink's helper. */
int pe_is_drain_thread(int tid);
