/* Unaligned loads in a recording's byte order, and record framing. */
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

static inline size_t place_offset(uint64_t place) { return (size_t)(place >> PE_OFFSET_SHIFT); }
static inline size_t place_event(uint64_t place) { return place & PE_NO_EVENT; }

/* The size of the record at `offset`, with the payload that two of the tools' records have after them. */
static inline int frame(const struct pe_decoder *decoder, size_t offset, int swap, size_t *size) {
    if (offset > decoder->size || decoder->size - offset < sizeof(struct pe_header)) return PE_CUT_SHORT;
    const unsigned char *record = decoder->data + offset;
    size_t left = decoder->size - offset;
    *size = record_size(record, swap);
    if (*size < sizeof(struct pe_header)) return PE_BAD_SIZE;
    if (*size > left) return PE_CUT_SHORT;

    uint32_t type = record_type(record, swap);
    if (type == RECORD_AUXTRACE || type == RECORD_TRACING_DATA) {
        if (*size < (type == RECORD_AUXTRACE ? sizeof(struct pe_auxtrace) : 12)) return PE_BAD_SIZE;
        uint64_t payload = type == RECORD_AUXTRACE ? load64(record + 8, swap) : load32(record + 8, swap);
        if (payload > left - *size) return PE_CUT_SHORT;
        *size += (size_t)payload;
    }
    return PE_OK;
}
