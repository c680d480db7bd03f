/* Reading DWARF's numbers. A read past the end gives 0 and sets `failed`, so a run of reads needs only one check. */
#pragma once
#include "bytes.h"

struct cursor {
    const unsigned char *bytes;
    size_t at, end;
    int swap, failed;
};

static inline int is_foreign_order(int big_endian) {
    return (big_endian != 0) != (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__);
}

static inline int has_more(const struct cursor *cursor) { return !cursor->failed && cursor->at < cursor->end; }

static inline int skip_bytes(struct cursor *cursor, uint64_t size) {
    if (cursor->failed || cursor->at > cursor->end || size > cursor->end - cursor->at)
        cursor->failed = 1;
    else
        cursor->at += (size_t)size;
    return !cursor->failed;
}

/* `size` is 1, 2, 4 or 8. */
static inline uint64_t read_unsigned(struct cursor *cursor, size_t size) {
    if (!skip_bytes(cursor, size)) return 0;
    const unsigned char *start = cursor->bytes + cursor->at - size;
    if (size == 1) return *start;
    if (size == 2) return load16(start, cursor->swap);
    if (size == 4) return load32(start, cursor->swap);
    return load64(start, cursor->swap);
}

/* Signed numbers are kept in two's complement, so that arithmetic on them may wrap around. */
static inline uint64_t sign_extended(uint64_t value, unsigned bits) {
    if (bits >= 64) return value;
    uint64_t sign = UINT64_C(1) << (bits - 1);
    return (value ^ sign) - sign;
}

static inline uint64_t read_signed(struct cursor *cursor, size_t size) {
    return sign_extended(read_unsigned(cursor, size), 8 * (unsigned)size);
}

static inline uint64_t read_leb(struct cursor *cursor, int is_signed) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint64_t byte = read_unsigned(cursor, 1);
        value |= (byte & 0x7f) << shift;
        if (!(byte & 0x80)) return is_signed ? sign_extended(value, shift + 7) : value;
    }
    cursor->failed = 1;
    return 0;
}

static inline uint64_t read_uleb(struct cursor *cursor) { return read_leb(cursor, 0); }
static inline uint64_t read_sleb(struct cursor *cursor) { return read_leb(cursor, 1); }

/* Passes over so many bytes, and gives a cursor for just those. */
static inline struct cursor read_block(struct cursor *cursor, uint64_t size) {
    size_t start = cursor->at;
    skip_bytes(cursor, size);
    return (struct cursor){cursor->bytes, start, cursor->at, cursor->swap, cursor->failed};
}
