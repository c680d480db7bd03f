#include "sink.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backlog.h"
#include "block.h"
#include "python_processes.h"
#include "system.h"
#include "uapi.h"

int sink_add(struct pe_sink *sink, const struct pe_area *ring, const struct pe_trace *trace) {
    struct tap *taps = realloc(sink->taps, (sink->n_taps + 1) * sizeof *taps);
    if (!taps) return -ENOMEM;
    sink->taps = taps;
    struct tap tap = {0};
    if (trace) {
        tap.writers = calloc(trace->n_writers + 1, sizeof(int));
        if (!tap.writers) return -ENOMEM;
        for (; tap.n_writers < trace->n_writers; tap.n_writers++) tap.writers[tap.n_writers] = trace->writers[tap.n_writers];
        tap.aux = area_share(trace->area);
        tap.aux_index = sink->n_aux_areas++;
        tap.tid = trace->tid;
        tap.cpu = trace->cpu;
    }
    tap.ring = area_share(ring);
    taps[sink->n_taps++] = tap;
    return 0;
}

void sink_free(struct pe_sink *sink) {
    for (size_t i = 0; i < sink->n_taps; i++) {
        pe_area_close(&sink->taps[i].aux);
        pe_area_close(&sink->taps[i].ring);
        free(sink->taps[i].writers);
    }
    pe_close(&sink->fd);
    free(sink->taps);
    free(sink->filter);
    block_free(sink->memory);
    free(sink);
}

static int put_in_memory(struct pe_sink *sink, uint64_t at, const char *bytes, size_t size) {
    char *memory = block_reserve(sink->memory, at + size);
    if (!memory) return -ENOMEM;
    sink->memory = memory;
    if (size) memcpy(sink->memory + at, bytes, size);
    return 0;
}

static int put_in_file(struct pe_sink *sink, uint64_t at, const char *bytes, size_t size) {
    while (size && !sink->status.error) {
        ssize_t written = pwrite(sink->fd, bytes, size, (off_t)(sink->file_offset + at));
        if (written >= 0) {
            bytes += written;
            at += (size_t)written;
            size -= (size_t)written;
        } else if (errno != EINTR) {
            sink->status.error = errno;
        }
    }
    return -sink->status.error;
}

/* Keeps all of the pieces or none, so that what is kept always ends with a whole record. */
static int keep(struct pe_sink *sink, const char *const *pieces, const size_t *sizes, int count) {
    uint64_t at = sink->status.kept_bytes;
    for (int i = 0; i < count; at += sizes[i++]) {
        int result = sink->fd >= 0 ? put_in_file(sink, at, pieces[i], sizes[i])
                                   : put_in_memory(sink, at, pieces[i], sizes[i]);
        if (result) return result;
    }
    sink->charged_bytes += at - sink->status.kept_bytes;
    sink->status.kept_bytes = at;
    return 0;
}

static uint64_t room(const struct pe_sink *sink) {
    return sink->fd >= 0 ? UINT64_MAX : sink->max_bytes - sink->charged_bytes;
}

static uint64_t word_at(const struct pe_area *ring, uint64_t position) {
    uint64_t word;
    area_copy(ring, position, &word, sizeof word);
    return word;
}

static void count_dropped(struct pe_sink *sink, uint32_t type) {
    if (type == RECORD_SAMPLE)
        sink->status.dropped_samples++;
    else if (type != RECORD_LOST)
        sink->status.dropped_sideband++;
}

/* The last of a backlog's room is left to the sideband, without which all later stacks could be wrong. */
static void keep_filtered(struct pe_sink *sink, const struct pe_area *ring, uint64_t start, size_t size) {
    const unsigned char *record = (const unsigned char *)ring->data + start;
    if (size > ring->size - start) {
        area_copy(ring, start, sink->filter->whole, size);
        record = sink->filter->whole;
    }
    struct pe_buffer kept = filter_sample(sink->filter, record, size);
    const char *piece = kept.memory;
    if (kept.size && (kept.size + sink->max_bytes / 8 > room(sink) || keep(sink, &piece, &kept.size, 1)))
        count_dropped(sink, RECORD_SAMPLE);
}

static void keep_or_count(struct pe_sink *sink, const struct pe_area *ring, uint64_t start, struct pe_header header) {
    if (sink->filter && header.type == RECORD_SAMPLE) {
        keep_filtered(sink, ring, start, header.size);
        return;
    }
    size_t first = header.size < ring->size - start ? header.size : ring->size - start;
    const char *pieces[] = {ring->data + start, ring->data};
    size_t sizes[] = {first, header.size - first};
    if (header.size > room(sink) || keep(sink, pieces, sizes, 2)) count_dropped(sink, header.type);
}

/* Returns whether the kernel has said that it cut the trace in this ring's AUX area short. */
static int drain_ring(struct pe_sink *sink, const struct pe_area *ring) {
    enum { LOST_COUNT_AT = 16, AUX_FLAGS_AT = 24 };
    struct pe_unread unread = area_peek(ring);
    if (!unread.size) return 0;
    /* Usually all of it is kept at once. If not, there may still be room for some of its records. */
    int earlier_error = sink->status.error;
    int is_all_kept = !sink->filter && unread.size <= room(sink) && !keep(sink, unread.piece, unread.piece_size, 2);
    sink->status.error = earlier_error;

    int is_truncated = 0;
    struct pe_header header;
    for (uint64_t at = 0; at < unread.size; at += header.size) {
        /* Records are whole words, so no header straddles the end of the ring. */
        uint64_t start = (unread.position + at) & (ring->size - 1);
        memcpy(&header, ring->data + start, sizeof header);
        if (header.size < sizeof header || header.size % 8 || header.size > unread.size - at) break;
        if (header.type == RECORD_LOST) sink->status.announced_lost += word_at(ring, start + LOST_COUNT_AT);
        if (header.type == RECORD_AUX) is_truncated |= word_at(ring, start + AUX_FLAGS_AT) & AUX_FLAG_TRUNCATED;
        if (!is_all_kept) keep_or_count(sink, ring, start, header);
    }
    area_release(ring, &unread);
    return is_truncated;
}

/* Returns whether the area was full. Drivers give up when less than about a page is left, some without a record. */
static int drain_aux(struct pe_sink *sink, const struct tap *tap) {
    enum { LEAST_USEFUL_ROOM = 4096 };
    static const char zeros[8];
    struct pe_unread unread = area_peek(&tap->aux);
    if (!unread.size) return 0;
    size_t padding = -unread.size & 7;
    struct pe_auxtrace record = {
        .header = {RECORD_AUXTRACE, 0, sizeof record},
        .size = unread.size + padding,
        .offset = unread.position,
        .reference = pe_aux_reference(),
        .idx = tap->aux_index,
        .tid = (uint32_t)tap->tid,
        .cpu = (uint32_t)tap->cpu,
    };
    const char *pieces[] = {(const char *)&record, unread.piece[0], unread.piece[1], zeros};
    size_t sizes[] = {sizeof record, unread.piece_size[0], unread.piece_size[1], padding};
    if (sizeof record + record.size > room(sink) || keep(sink, pieces, sizes, 4))
        sink->status.dropped_aux_bytes += unread.size;
    area_release(&tap->aux, &unread);
    uint64_t left = tap->aux.size - unread.size;
    return left <= LEAST_USEFUL_ROOM && left < tap->aux.size / 8;
}

/* The kernel disables an event whose AUX area is full. Some kernels do so only at the next context switch, and until
 * then ENABLE does nothing. So the event is disabled first. */
static void resume_trace(const struct tap *tap) {
    for (size_t i = 0; i < tap->n_writers; i++) {
        pe_ioctl(tap->writers[i], PE_IOC_DISABLE, 0);
        pe_ioctl(tap->writers[i], PE_IOC_ENABLE, 0);
    }
}

/* Each head is read once a pass, since a sampler of its own faults would otherwise never finish. */
void sink_drain(struct pe_sink *sink) {
    uint64_t before = sink->status.kept_bytes;
    struct pe_python *python = sink->filter ? sink->filter->python : NULL;
    if (python) begin_python_drain(python);
    for (size_t i = 0; i < sink->n_taps; i++) {
        const struct tap *tap = &sink->taps[i];
        int has_overflowed = drain_ring(sink, &tap->ring);
        if (!tap->aux.data) continue;
        has_overflowed |= drain_aux(sink, tap);
        if (has_overflowed) sink->status.aux_overflows++;
        if (has_overflowed && sink->is_tracing) resume_trace(tap);
    }
    if (python) end_python_drain(python);
    if (sink->fd >= 0 && sink->status.kept_bytes != before) {
        struct pe_header round = {RECORD_FINISHED_ROUND, 0, sizeof round};
        sink_append(sink, (const char *)&round, sizeof round);
    }
}

int sink_append(struct pe_sink *sink, const char *records, size_t size) {
    int result = keep(sink, &records, &size, 1);
    if (!result) sink->charged_bytes -= size;
    return result;
}

void sink_offer(struct pe_sink *sink, const char *records, size_t size) {
    int earlier_error = sink->status.error;
    if (size <= room(sink) && !keep(sink, &records, &size, 1)) return;
    sink->status.error = earlier_error;
    for (size_t at = 0, each; at < size; at += each) {
        const char *record = records + at;
        each = record_size((const unsigned char *)record, 0);
        if (each > room(sink) || keep(sink, &record, &each, 1)) sink_count_dropped(sink, record, each);
    }
}

void sink_count_dropped(struct pe_sink *sink, const char *records, size_t size) {
    const unsigned char *bytes = (const unsigned char *)records;
    for (size_t at = 0; at < size; at += record_size(bytes + at, 0)) count_dropped(sink, record_type(bytes + at, 0));
}

struct pe_buffer sink_take(struct pe_sink *sink, int frees_room) {
    struct pe_buffer buffer = {sink->memory, sink->status.kept_bytes};
    sink->memory = NULL;
    sink->status.kept_bytes = 0;
    if (frees_room) sink->charged_bytes = 0;
    return buffer;
}
