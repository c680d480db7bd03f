#include "scan.h"

#include "locate.h"

/* Only a record's header says where the next one starts, so the CPU cannot load ahead by itself, and each header
 * would be a cache miss. Guessing that the next records have the same size is usually right. */
static inline void read_ahead(const unsigned char *record, size_t size) {
    __builtin_prefetch((const void *)((uintptr_t)record + 64 * size));
}

/* The type of a record is a small number, so three of its four bytes are zero. Text has no zero byte. */
static inline int is_text(const struct pe_decoder *decoder, size_t offset) {
    return decoder->size - offset >= 4 && !memchr(decoder->data + offset, 0, 4);
}

int pe_frame(const struct pe_decoder *shared, struct pe_cursor *cursor, size_t stop, uint64_t *restrict tool_offsets,
             size_t capacity) {
    const struct pe_decoder copy = *shared, *decoder = &copy;
    const int swap = needs_swap(decoder);
    struct pe_cursor at = *cursor;
    int result = PE_OK;
    while (at.offset < decoder->size) {
        size_t size;
        result = frame(decoder, at.offset, swap, &size);
        if (result != PE_OK) {
            if (is_text(decoder, at.offset)) result = PE_TEXT;
            break;
        }
        const unsigned char *record = decoder->data + at.offset;
        uint32_t type = record_type(record, swap);
        if (type == RECORD_SAMPLE) {
            if (at.offset >= stop) break;
            /* While the headers are the same, the CPU need not wait for one in order to load the next. */
            const uint64_t header = load64(record, 0);
            do {
                read_ahead(decoder->data + at.offset, size);
                at.samples++;
                at.offset += size;
            } while (at.offset < stop && size <= decoder->size - at.offset &&
                     load64(decoder->data + at.offset, 0) == header);
            continue;
        }
        if (type >= RECORD_FIRST_TOOL_TYPE) {
            if (is_text(decoder, at.offset)) result = PE_TEXT;
            if (at.tools == capacity) result = PE_FULL;
            if (result != PE_OK) break;
            tool_offsets[at.tools++] = at.offset;
        }
        read_ahead(record, size);
        at.others++;
        at.offset += size;
    }
    *cursor = at;
    return result;
}

/* Whether a sample starts here, and enough plausible records follow it that chance is unlikely. */
static int looks_like_a_sample(const struct pe_decoder *decoder, size_t offset, int swap) {
    enum { CONVINCING_RECORDS = 16, PLAUSIBLE_TYPES = 128 };
    for (size_t found = 0; found < CONVINCING_RECORDS && offset < decoder->size; found++) {
        size_t size;
        if (frame(decoder, offset, swap, &size) != PE_OK) return 0;
        uint32_t type = record_type(decoder->data + offset, swap);
        if (found == 0 && type != RECORD_SAMPLE) return 0;
        if (type == 0 || type >= PLAUSIBLE_TYPES) return 0;
        offset += size;
    }
    return 1;
}

size_t pe_guess_sample(const struct pe_decoder *decoder, size_t start) {
    enum { FURTHEST = 1 << 18 };
    for (size_t offset = (start + 3) / 4 * 4; offset < decoder->size && offset - start < FURTHEST; offset += 4)
        if (looks_like_a_sample(decoder, offset, needs_swap(decoder))) return offset;
    return decoder->size;
}

/* Where a field is, or 0 if it is absent. In a sample, that counts from the start. With sample_id_all, the kernel
 * puts the same fields in a trailer on its other records, and there it counts back from the end. */
struct position {
    size_t in_sample, in_trailer;
};

static size_t size_of_fields(uint64_t sample_type, uint64_t fields) {
    size_t size = 0;
    for (uint64_t bits = sample_type & fields; bits; bits &= bits - 1) size += 8;
    return size;
}

static struct position id_position(const struct pe_layout *layout) {
    uint64_t type = layout->sample_type;
    struct position at = {0, 0};
    if (type & SAMPLE_IDENTIFIER)
        at = (struct position){sizeof(struct pe_header), 8};
    else if (type & SAMPLE_ID)
        at = (struct position){layout->head_positions[PE_ID], 8 + size_of_fields(type, SAMPLE_STREAM_ID | SAMPLE_CPU)};
    if (!layout->sample_id_all) at.in_trailer = 0;
    return at;
}

static inline size_t time_position_in_trailer(const struct pe_layout *layout) {
    if (!layout->sample_id_all || !(layout->sample_type & SAMPLE_TIME)) return 0;
    return 8 + size_of_fields(layout->sample_type, SAMPLE_ID | SAMPLE_STREAM_ID | SAMPLE_CPU | SAMPLE_IDENTIFIER);
}

static inline int has_word(size_t size, size_t position) { return position && position + 8 <= size; }

static size_t event_of_id(const struct pe_decoder *decoder, uint64_t id) {
    size_t low = 0, high = decoder->n_ids;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (decoder->ids[middle] < id)
            low = middle + 1;
        else
            high = middle;
    }
    if (low < decoder->n_ids && decoder->ids[low] == id) return decoder->id_events[low];
    /* A tool gives the id 0 to the records that it makes up, and means the first event. */
    return id ? PE_NO_EVENT : 0;
}

struct scan {
    struct pe_decoder decoder;
    struct pe_timed samples, others;
    size_t n_samples, n_others;
    int swap, checks_fields;
    struct position id_at;
    uint64_t cached_id; /* the id that was looked up last, since most records have that of the one before */
    size_t cached_event;
    uint64_t last_time; /* of the last sample */
    struct pe_scanned found;
};

static inline size_t event_by_id(struct scan *scan, const unsigned char *field) {
    uint64_t id = load64(field, scan->swap);
    if (id != scan->cached_id) {
        scan->cached_id = id;
        scan->cached_event = event_of_id(&scan->decoder, id);
    }
    return scan->cached_event;
}

static inline void list_other(struct scan *scan, size_t offset, size_t size) {
    const unsigned char *record = scan->decoder.data + offset;
    size_t event = PE_NO_EVENT;
    uint64_t time = scan->found.newest_time;
    if (record_type(record, scan->swap) < RECORD_FIRST_TOOL_TYPE) {
        time = scan->last_time;
        if (has_word(size, scan->id_at.in_trailer)) event = event_by_id(scan, record + size - scan->id_at.in_trailer);
        if (event == PE_NO_EVENT && scan->decoder.n_layouts) event = 0;
    }
    if (event < scan->decoder.n_layouts) {
        size_t time_at = time_position_in_trailer(&scan->decoder.layouts[event]);
        if (has_word(size, time_at)) time = load64(record + size - time_at, scan->swap);
        /* Some tools write all ones, and others 0, for what has been so from the start. */
        if (time == UINT64_MAX) time = 0;
    }
    set_place(scan->others.places, scan->n_others, offset, event);
    scan->others.times[scan->n_others++] = time;
}

static inline void list_sample(struct scan *scan, size_t offset, size_t event, uint64_t time) {
    set_place(scan->samples.places, scan->n_samples, offset, event);
    scan->samples.times[scan->n_samples++] = time;
    scan->last_time = time;
    if (time > scan->found.newest_time) scan->found.newest_time = time;
}

/* A column is decoded long after the scan, so this is where damage is found while it can still be reported. */
static inline void check_fields(struct scan *scan, const struct pe_layout *layout, size_t offset, size_t size) {
    const unsigned char *record = scan->decoder.data + offset;
    if (size > layout->head_size) read_ahead(record + layout->head_size, size);
    if (is_plainly_whole(layout, record, size, scan->swap)) return;
    struct fields fields;
    int fits = locate(layout, record, size, scan->swap, &fields);
    if (fits && fields.is_overlong) scan->found.overlong++;
    if (fits) return;
    if (!scan->found.too_short) scan->found.first_too_short = offset;
    scan->found.too_short++;
}

/* Lists the sample at `offset`, and those after it that have the same header and id, since only their times differ.
 * Returns the offset of the next record. */
static inline size_t list_samples(struct scan *scan, size_t offset, size_t size, size_t event) {
    const unsigned char *data = scan->decoder.data;
    const struct pe_layout *layout = &scan->decoder.layouts[event];
    const size_t time_at = layout->head_positions[PE_TIME];
    const int has_time = has_word(size, time_at);
    /* Without an id, the header is compared twice. */
    const size_t id_at = has_word(size, scan->id_at.in_sample) ? scan->id_at.in_sample : 0;
    const uint64_t header = load64(data + offset, 0), id = load64(data + offset + id_at, 0);
    const int needs_check = scan->checks_fields && (layout->has_tail || size != layout->head_size);
    do {
        read_ahead(data + offset, size);
        if (needs_check) check_fields(scan, layout, offset, size);
        list_sample(scan, offset, event, has_time ? load64(data + offset + time_at, scan->swap) : scan->last_time);
        offset += size;
    } while (scan->n_samples < scan->samples.places.count && size <= scan->decoder.size - offset &&
             load64(data + offset, 0) == header && load64(data + offset + id_at, 0) == id);
    return offset;
}

/* The size counts too, because it decides whether the samples that follow are aligned. */
static inline int fits_narrow_place(const struct scan *scan, size_t offset, size_t size, size_t event) {
    return scan->decoder.size <= UINT32_MAX && event < PE_NARROW_EVENTS && (offset | size) % PE_NARROW_EVENTS == 0;
}

struct pe_scanned pe_scan(const struct pe_decoder *decoder, size_t offset, const struct pe_timed *samples,
                          const struct pe_timed *others, int checks_fields) {
    /* The compiler can tell that no store changes these copies, and so keeps their fields in registers. */
    struct scan scan = {.decoder = *decoder, .samples = *samples, .others = *others, .swap = needs_swap(decoder),
                        .checks_fields = checks_fields, .cached_event = event_of_id(decoder, 0)};
    /* The id says which layout a record has, so it must be in the same position in all of them. */
    if (decoder->n_layouts > 1) scan.id_at = id_position(&decoder->layouts[0]);

    for (size_t size; frame(&scan.decoder, offset, scan.swap, &size) == PE_OK;) {
        const unsigned char *record = scan.decoder.data + offset;
        if (record_type(record, scan.swap) != RECORD_SAMPLE) {
            if (scan.n_others == scan.others.places.count) break;
            read_ahead(record, size);
            list_other(&scan, offset, size);
            offset += size;
            continue;
        }
        if (scan.n_samples == scan.samples.places.count) break;
        size_t event = has_word(size, scan.id_at.in_sample) ? event_by_id(&scan, record + scan.id_at.in_sample) : 0;
        if (event >= scan.decoder.n_layouts) event = PE_NO_EVENT;
        if (scan.samples.places.is_narrow && !fits_narrow_place(&scan, offset, size, event)) {
            scan.found.needs_wide_places = 1;
            break;
        }
        if (event == PE_NO_EVENT) {
            scan.found.strays++;
            list_sample(&scan, offset, event, scan.last_time);
            offset += size;
        } else {
            offset = list_samples(&scan, offset, size, event);
        }
    }
    return scan.found;
}
