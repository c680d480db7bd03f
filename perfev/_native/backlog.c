#include "backlog.h"

#include "python_processes.h"
#include "scan.h"

enum { IDENTIFIER_AT = sizeof(struct pe_header) };

static size_t event_of_sample(const struct pe_decoder *events, const unsigned char *record, size_t size) {
    struct pe_decoder decoder = *events;
    decoder.data = record;
    decoder.size = size;
    uint64_t place, time;
    struct pe_timed sample = {{&place, 1, 0}, &time}, none = {{NULL, 0, 0}, NULL};
    pe_scan(&decoder, 0, &sample, &none, 0);
    return event_at(sample.places, 0);
}

static void pass_for_ordinary(unsigned char *record, const struct fields *fields, uint64_t ordinary_id) {
    uint16_t misc = record_misc(record, 0) | MISC_OF_TWIN;
    memcpy(record + offsetof(struct pe_header, misc), &misc, sizeof misc);
    memcpy(record + IDENTIFIER_AT, &ordinary_id, sizeof ordinary_id);
    if (fields->scalar[PE_ID]) memcpy(record + fields->scalar[PE_ID], &ordinary_id, sizeof ordinary_id);
}

struct pe_buffer filter_sample(struct backlog_filter *filter, const unsigned char *record, size_t size) {
    struct pe_buffer kept = {(char *)record, size};
    const struct pe_decoder *events = filter->events;
    struct pe_twin twin;
    int is_of_twin = filter->python && claim_twin_sample(filter->python, load64(record + IDENTIFIER_AT, 0), &twin);
    size_t event = is_of_twin ? twin.event : event_of_sample(events, record, size);
    struct fields fields;
    if (event >= events->n_layouts || !locate(&events->layouts[event], record, size, 0, &fields)) return kept;

    /* Targets such as Cpus see these threads too. Each sample of them would cause work, and so more samples. */
    int tid = fields.scalar[PE_TID] ? (int)load32(record + fields.scalar[PE_TID], 0) : -1;
    if (tid == filter->own_tids[0] || tid == filter->own_tids[1]) return (struct pe_buffer){NULL, 0};
    if (filter->max_frames[event])
        kept = (struct pe_buffer){(char *)filter->shortened, with_short_copy(record, &fields, filter->shortened)};
    else if (is_of_twin)
        kept.memory = memcpy(filter->shortened, record, size);
    if (is_of_twin) pass_for_ordinary(filter->shortened, &fields, twin.ordinary_id);
    return kept;
}
