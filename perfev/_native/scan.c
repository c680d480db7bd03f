#include "scan.h"

#include "bytes.h"

/* Each header says where the next is, so without this every one of them would be a cache miss. */
static inline void read_ahead(const unsigned char *record, size_t size) {
    __builtin_prefetch(record + 64 * size);
}

int pe_frame(const struct pe_decoder *decoder, struct pe_cursor *cursor, size_t stop, uint64_t *restrict tool_offsets,
             size_t capacity) {
    int swap = needs_swap(decoder), result = PE_OK;
    struct pe_cursor at = *cursor;
    for (size_t size; at.offset < decoder->size && !(result = frame(decoder, at.offset, swap, &size)); at.offset += size) {
        read_ahead(decoder->data + at.offset, size);
        uint32_t type = record_type(decoder->data + at.offset, swap);
        if (type == RECORD_SAMPLE) {
            if (at.offset >= stop) break;
            at.samples++;
            continue;
        }
        if (type >= RECORD_FIRST_TOOL_TYPE) {
            if (at.tools == capacity) {
                result = PE_FULL;
                break;
            }
            tool_offsets[at.tools++] = at.offset;
        }
        at.others++;
    }
    *cursor = at;
    return result;
}

static int starts_a_chain_of_records(const struct pe_decoder *decoder, size_t offset, int swap) {
    enum { CONVINCING = 16, TYPES = 128 };
    for (size_t found = 0, size; found < CONVINCING && offset < decoder->size; found++, offset += size) {
        if (frame(decoder, offset, swap, &size)) return 0;
        uint32_t type = record_type(decoder->data + offset, swap);
        if (found ? !type || type >= TYPES : type != RECORD_SAMPLE) return 0;
    }
    return 1;
}

size_t pe_guess_sample(const struct pe_decoder *decoder, size_t start) {
    enum { PATIENCE = 1 << 18 };
    for (size_t offset = (start + 3) / 4 * 4; offset < decoder->size && offset - start < PATIENCE; offset += 4)
        if (starts_a_chain_of_records(decoder, offset, needs_swap(decoder))) return offset;
    return decoder->size;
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

struct pe_scanned pe_scan(const struct pe_decoder *source, size_t offset, const struct pe_timed *sample_list,
                          const struct pe_timed *other_list) {
    /* Copies, which the compiler can tell apart from what is written. */
    const struct pe_decoder copy = *source, *decoder = &copy;
    const struct pe_timed samples = *sample_list, others = *other_list;
    int swap = needs_swap(decoder);
    /* The id says which layout applies, so every layout has it where the first does. */
    struct position id_at = decoder->n_layouts > 1 ? id_position(decoder->layouts) : (struct position){0, 0};
    struct position time_at = {0, 0};
    size_t n_samples = 0, n_others = 0, strays = 0;
    size_t timed_event = PE_NO_EVENT, cached_event = event_of_id(decoder, 0);
    uint64_t last = 0, newest = 0, cached_id = 0;

    for (size_t size; !frame(decoder, offset, swap, &size); offset += size) {
        const unsigned char *record = decoder->data + offset;
        read_ahead(record, size);
        uint32_t type = record_type(record, swap);
        int is_sample = type == RECORD_SAMPLE;
        if (is_sample ? n_samples == samples.count : n_others == others.count) break;
        size_t event = type < RECORD_FIRST_TOOL_TYPE && decoder->n_layouts ? 0 : PE_NO_EVENT;
        uint64_t id, time = type < RECORD_FIRST_TOOL_TYPE ? last : newest;

        if (event == 0 && load_field(record, size, is_sample, id_at, swap, &id)) {
            if (id != cached_id) cached_event = event_of_id(decoder, cached_id = id);
            event = cached_event == PE_NO_EVENT && !is_sample ? 0 : cached_event;
        }
        int is_known = event < decoder->n_layouts;
        if (is_known) {
            if (event != timed_event) time_at = time_position(&decoder->layouts[timed_event = event]);
            load_field(record, size, is_sample, time_at, swap, &time);
        }
        uint64_t place = (uint64_t)offset << PE_OFFSET_SHIFT | event;
        if (is_sample) {
            last = time;
            if (time > newest) newest = time;
            strays += !is_known;
            samples.places[n_samples] = is_known ? place : place | PE_NOT_SAMPLE;
            samples.times[n_samples++] = time;
            if (swap || !is_known || !time_at.in_sample || time_at.in_sample + 8 > size || id_at.in_sample + 8 > size) continue;
            /* Most samples have the header and the id of the one before, and then only their times are news. */
            const uint64_t header = load64(record, 0), own_id = load64(record + id_at.in_sample, 0);
            for (; n_samples < samples.count && offset + 2 * size <= decoder->size; offset += size) {
                read_ahead(record += size, size);
                if (load64(record, 0) != header || load64(record + id_at.in_sample, 0) != own_id) break;
                samples.places[n_samples] = place += (uint64_t)size << PE_OFFSET_SHIFT;
                samples.times[n_samples++] = last = load64(record + time_at.in_sample, 0);
                if (last > newest) newest = last;
            }
        } else {
            others.places[n_others] = place | PE_NOT_SAMPLE;
            /* All ones is another way in which tools say "from the start". */
            others.times[n_others++] = is_known && time == UINT64_MAX ? 0 : time;
        }
    }
    return (struct pe_scanned){strays, newest};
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
