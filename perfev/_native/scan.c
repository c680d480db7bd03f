/* Walking a run of records: where each is, whose it is, and when it happened. */
#include "bytes.h"

int pe_find_tool_records(const struct pe_decoder *decoder, struct pe_cursor *cursor, uint64_t *offsets,
                         size_t capacity) {
    int swap = needs_swap(decoder), result = PE_OK;
    size_t offset = cursor->offset;
    for (size_t size; offset < decoder->size && !(result = frame(decoder, offset, swap, &size)); offset += size) {
        if (record_type(decoder->data + offset, swap) < RECORD_FIRST_TOOL_TYPE) continue;
        if (cursor->count == capacity) {
            result = PE_FULL;
            break;
        }
        offsets[cursor->count++] = offset;
    }
    cursor->offset = offset;
    return result;
}

static size_t size_of_fields(uint64_t sample_type, uint64_t fields) {
    size_t size = 0;
    for (uint64_t bits = sample_type & fields; bits; bits &= bits - 1) size += 8;
    return size;
}

/* Where a field is: in a sample from its start, and in another record back from its end. 0 if it is absent. */
struct position {
    size_t in_sample, in_trailer;
};

static struct position id_position(const struct pe_layout *layout) {
    uint64_t type = layout->sample_type;
    struct position at = {0, 0};
    if (type & SAMPLE_IDENTIFIER)
        at = (struct position){8, 8};
    else if (type & SAMPLE_ID)
        at = (struct position){8 + size_of_fields(type, SAMPLE_IP | SAMPLE_TID | SAMPLE_TIME | SAMPLE_ADDR),
                               8 + size_of_fields(type, SAMPLE_STREAM_ID | SAMPLE_CPU)};
    if (!layout->sample_id_all) at.in_trailer = 0;
    return at;
}

static struct position time_position(const struct pe_layout *layout) {
    uint64_t type = layout->sample_type;
    if (!(type & SAMPLE_TIME)) return (struct position){0, 0};
    size_t in_trailer = 8 + size_of_fields(type, SAMPLE_ID | SAMPLE_STREAM_ID | SAMPLE_CPU | SAMPLE_IDENTIFIER);
    return (struct position){8 + size_of_fields(type, SAMPLE_IDENTIFIER | SAMPLE_IP | SAMPLE_TID),
                             layout->sample_id_all ? in_trailer : 0};
}

static inline int load_field(const unsigned char *record, size_t size, int is_sample, struct position at, int swap,
                             uint64_t *value) {
    size_t distance = is_sample ? at.in_sample : at.in_trailer;
    if (!distance || distance + 8 > size) return 0;
    *value = load64(record + (is_sample ? distance : size - distance), swap);
    return 1;
}

static size_t event_of_id(const struct pe_decoder *decoder, uint64_t id) {
    size_t low = 0, high = decoder->n_ids;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (decoder->ids[middle] < id) low = middle + 1; else high = middle;
    }
    if (low < decoder->n_ids && decoder->ids[low] == id) return decoder->id_events[low];
    return id ? PE_NO_EVENT : 0; /* records that a tool made up have the id 0 */
}

int pe_scan(const struct pe_decoder *decoder, struct pe_cursor *cursor, uint64_t *restrict places,
            uint64_t *restrict times, size_t capacity) {
    int swap = needs_swap(decoder), result = PE_OK;
    /* The id says which layout applies, so every layout has it where the first does. */
    struct position id_at = decoder->n_layouts > 1 ? id_position(decoder->layouts) : (struct position){0, 0};
    struct position time_at = {0, 0};
    size_t offset = cursor->offset, count = cursor->count;
    size_t timed_event = PE_NO_EVENT, cached_event = event_of_id(decoder, 0);
    uint64_t last = cursor->last_time, newest = cursor->newest_time, cached_id = 0;

    for (size_t size; offset < decoder->size && !(result = frame(decoder, offset, swap, &size)); offset += size) {
        if (count == capacity) {
            result = PE_FULL;
            break;
        }
        const unsigned char *record = decoder->data + offset;
        __builtin_prefetch(record + 2048);
        uint32_t type = record_type(record, swap);
        int is_sample = type == RECORD_SAMPLE;
        size_t event = type < RECORD_FIRST_TOOL_TYPE && decoder->n_layouts ? 0 : PE_NO_EVENT;
        uint64_t id, time = type < RECORD_FIRST_TOOL_TYPE ? last : newest;

        if (event == 0 && load_field(record, size, is_sample, id_at, swap, &id)) {
            if (id != cached_id) cached_event = event_of_id(decoder, cached_id = id);
            event = cached_event == PE_NO_EVENT && !is_sample ? 0 : cached_event;
        }
        if (event < decoder->n_layouts) {
            if (event != timed_event) time_at = time_position(&decoder->layouts[timed_event = event]);
            if (load_field(record, size, is_sample, time_at, swap, &time) && is_sample) last = time;
            if (last > newest) newest = last;
            if (time == UINT64_MAX && !is_sample) time = 0; /* another way in which tools say "from the start" */
        }
        int decodable = is_sample && event < decoder->n_layouts;
        places[count] = (uint64_t)offset << PE_OFFSET_SHIFT | (decodable ? 0 : PE_NOT_SAMPLE) | event;
        times[count++] = time;
    }
    *cursor = (struct pe_cursor){offset, count, last, newest};
    return result;
}

size_t pe_gather(const struct pe_decoder *decoder, const uint64_t *places, size_t count, char *out) {
    int swap = needs_swap(decoder);
    size_t total = 0;
    for (size_t i = 0, size; i < count; i++) {
        if (frame(decoder, place_offset(places[i]), swap, &size)) continue;
        if (out) memcpy(out + total, decoder->data + place_offset(places[i]), size);
        total += size;
    }
    return total;
}
