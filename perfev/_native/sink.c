#include "sink.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "block.h"
#include "uapi.h"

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
        if (written >= 0)
            bytes += written, at += (size_t)written, size -= (size_t)written;
        else if (errno != EINTR)
            sink->status.error = errno;
    }
    return -sink->status.error;
}

/* Keeps all of the pieces or none, so that what is kept always ends with a whole record. */
static int keep(struct pe_sink *sink, const char *const *pieces, const size_t *sizes, int count) {
    uint64_t at = sink->status.kept_bytes;
    for (int i = 0; i < count; at += sizes[i++]) {
        int result = (sink->fd >= 0 ? put_in_file : put_in_memory)(sink, at, pieces[i], sizes[i]);
        if (result) return result;
    }
    sink->charged_bytes += at - sink->status.kept_bytes;
    sink->status.kept_bytes = at;
    return 0;
}

static uint64_t room(const struct pe_sink *sink) {
    return sink->fd >= 0 ? UINT64_MAX : sink->max_bytes - sink->charged_bytes;
}

/* Counts what LOST records announce. Unless all is kept, it also keeps each record that fits, and counts the others. */
static void go_through(struct pe_sink *sink, const struct pe_area *ring, const struct pe_unread *unread, int all_kept) {
    struct pe_header header;
    for (uint64_t at = 0; at < unread->size; at += header.size) {
        /* Records are whole words, so no word straddles the end of the ring. */
        uint64_t start = (unread->position + at) & (ring->size - 1);
        memcpy(&header, ring->data + start, sizeof header);
        if (header.size < sizeof header || header.size % 8 || header.size > unread->size - at) return;
        if (header.type == RECORD_LOST) {
            uint64_t lost; /* follows the header and an id */
            pe_area_copy(ring, start + 16, &lost, sizeof lost);
            sink->status.announced_lost += lost;
        }
        if (all_kept) continue;

        size_t first = header.size < ring->size - start ? header.size : ring->size - start;
        const char *pieces[] = {ring->data + start, ring->data};
        size_t sizes[] = {first, header.size - first};
        if (header.size <= room(sink) && !keep(sink, pieces, sizes, 2)) continue;
        sink->status.dropped_samples += header.type == RECORD_SAMPLE;
        sink->status.dropped_sideband += header.type != RECORD_SAMPLE && header.type != RECORD_LOST;
    }
}

static void drain_aux(struct pe_sink *sink, const struct pe_tap *tap) {
    static const char zeros[8];
    struct pe_unread unread;
    pe_area_peek(&tap->aux, &unread);
    if (!unread.size) return;
    size_t padding = -unread.size & 7;
    struct pe_auxtrace record = {
        .header = {RECORD_AUXTRACE, 0, sizeof record},
        .size = unread.size + padding,
        .offset = unread.position,
        .idx = tap->aux_index,
        .tid = (uint32_t)tap->tid,
        .cpu = (uint32_t)tap->cpu,
    };
    const char *pieces[] = {(const char *)&record, unread.piece[0], unread.piece[1], zeros};
    size_t sizes[] = {sizeof record, unread.piece_size[0], unread.piece_size[1], padding};
    if (sizeof record + record.size > room(sink) || keep(sink, pieces, sizes, 4))
        sink->status.dropped_aux_bytes += unread.size;
    pe_area_release(&tap->aux, &unread);
}

/* Each head is read once a pass: a reader that samples its own faults would otherwise never finish. */
void sink_drain(struct pe_sink *sink) {
    uint64_t before = sink->status.kept_bytes;
    for (const struct pe_tap *tap = sink->taps; tap < sink->taps + sink->n_taps; tap++) {
        struct pe_unread unread;
        pe_area_peek(&tap->ring, &unread);
        if (unread.size) {
            int earlier_error = sink->status.error;
            int all_kept = unread.size <= room(sink) && !keep(sink, unread.piece, unread.piece_size, 2);
            sink->status.error = earlier_error; /* a disk without room for all may have room for some */
            go_through(sink, &tap->ring, &unread, all_kept);
            pe_area_release(&tap->ring, &unread);
        }
        if (tap->aux.data) drain_aux(sink, tap);
    }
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

struct pe_buffer sink_take(struct pe_sink *sink, int frees_room) {
    struct pe_buffer buffer = {sink->memory, sink->status.kept_bytes};
    sink->memory = NULL;
    sink->status.kept_bytes = 0;
    if (frees_room) sink->charged_bytes = 0;
    return buffer;
}
