#include "backlog.h"

#include "scan.h"

struct pe_buffer filter_sample(struct backlog_filter *filter, const unsigned char *record, size_t size) {
    struct pe_buffer kept = {(char *)record, size};
    struct pe_decoder decoder = *filter->events;
    decoder.data = record;
    decoder.size = size;
    uint64_t place, time;
    struct pe_timed sample = {{&place, 1, 0}, &time}, none = {{NULL, 0, 0}, NULL};
    pe_scan(&decoder, 0, &sample, &none, 0);
    size_t event = event_at(sample.places, 0);
    struct fields fields;
    if (event >= decoder.n_layouts || !locate(&decoder.layouts[event], record, size, 0, &fields)) return kept;

    /* Targets such as Cpus see these threads too. Each sample of them would cause work, and so more samples. */
    int tid = fields.scalar[PE_TID] ? (int)load32(record + fields.scalar[PE_TID], 0) : -1;
    if (tid == filter->own_tids[0] || tid == filter->own_tids[1]) return (struct pe_buffer){NULL, 0};
    if (!filter->max_frames[event]) return kept;
    return (struct pe_buffer){(char *)filter->shortened, with_short_copy(record, &fields, filter->shortened)};
}
