/* Reading records. They may be in either byte order and at any alignment, so every load goes through memcpy. */
#pragma once
#include <string.h>

#include "decode.h"
#include "uapi.h"

static inline int needs_swap(const struct pe_decoder *decoder) {
    return (decoder->big_endian != 0) != (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__);
}

#define DEFINE_LOAD(bits)                                                      \
    static inline uint##bits##_t load##bits(const unsigned char *at, int swap) { \
        uint##bits##_t value;                                                  \
        memcpy(&value, at, sizeof value);                                      \
        return swap ? __builtin_bswap##bits(value) : value;                    \
    }
DEFINE_LOAD(16)
DEFINE_LOAD(32)
DEFINE_LOAD(64)

static inline uint32_t record_type(const unsigned char *record, int swap) { return load32(record, swap); }
static inline uint16_t record_misc(const unsigned char *record, int swap) { return load16(record + 4, swap); }
static inline uint16_t record_size(const unsigned char *record, int swap) { return load16(record + 6, swap); }

static inline size_t offset_at(struct pe_places places, size_t i) {
    if (places.is_narrow) return ((const uint32_t *)places.items)[i] & ~(uint32_t)(PE_NARROW_EVENTS - 1);
    return (size_t)(((const uint64_t *)places.items)[i] >> PE_OFFSET_SHIFT);
}

static inline size_t event_at(struct pe_places places, size_t i) {
    if (places.is_narrow) return ((const uint32_t *)places.items)[i] % PE_NARROW_EVENTS;
    return ((const uint64_t *)places.items)[i] & PE_NO_EVENT;
}

static inline void set_place(struct pe_places places, size_t i, size_t offset, size_t event) {
    if (places.is_narrow)
        ((uint32_t *)places.items)[i] = (uint32_t)(offset | event);
    else
        ((uint64_t *)places.items)[i] = (uint64_t)offset << PE_OFFSET_SHIFT | event;
}

/* Checks that a whole record starts at `offset`, and gives its size.
 *
 * The size in a header has 16 bits. perf's AUXTRACE and TRACING_DATA records need more, so each is followed by a
 * payload that its header does not count. The size that this gives includes the payload. */
static inline int frame(const struct pe_decoder *decoder, size_t offset, int swap, size_t *size) {
    if (offset > decoder->size || decoder->size - offset < sizeof(struct pe_header)) return PE_CUT_SHORT;
    const unsigned char *record = decoder->data + offset;
    size_t left = decoder->size - offset;
    *size = record_size(record, swap);
    if (*size < sizeof(struct pe_header)) return PE_BAD_SIZE;
    if (*size > left) return PE_CUT_SHORT;

    uint32_t type = record_type(record, swap);
    uint64_t payload;
    if (type == RECORD_AUXTRACE) {
        if (*size < sizeof(struct pe_auxtrace)) return PE_BAD_SIZE;
        payload = load64(record + sizeof(struct pe_header), swap);
    } else if (type == RECORD_TRACING_DATA) {
        if (*size < sizeof(struct pe_header) + sizeof(uint32_t)) return PE_BAD_SIZE;
        payload = load32(record + sizeof(struct pe_header), swap);
    } else {
        return PE_OK;
    }
    if (payload > left - *size) return PE_CUT_SHORT;
    *size += (size_t)payload;
    return PE_OK;
}
