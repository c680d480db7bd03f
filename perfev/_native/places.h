/* A place is a number that names one record: where it starts in the data, and which event it belongs to.
 *
 * A wide place has 64 bits: the offset shifted left by PE_OFFSET_SHIFT, and below it the event or PE_NO_EVENT.
 * A narrow place has 32 bits: an offset that is a multiple of PE_NARROW_EVENTS, plus the event. The samples of
 * most recordings fit narrow places, which halves the memory of their index. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { PE_OFFSET_SHIFT = 16, PE_NO_EVENT = 65535, PE_NARROW_EVENTS = 8 };

struct pe_places {
    void *items;
    size_t count;
    int is_narrow;
};

/* Places, and the time of each. */
struct pe_timed {
    struct pe_places places;
    uint64_t *times;
};
