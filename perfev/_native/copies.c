#include "copies.h"

/* The field starts with the size that is reserved. Unless that is 0, the bytes follow, and then how many are filled. */
static size_t start_of_copy(const struct fields *fields) {
    if (fields->ragged[PE_STACK_USER]) return fields->ragged[PE_STACK_USER] - 8u;
    return fields->scalar[PE_REGS_USER_ABI] + 8u * (1u + fields->length[PE_REGS_USER] + fields->length[PE_SIMD_USER]);
}

static size_t end_of_copy(const unsigned char *record, const struct fields *fields) {
    size_t start = start_of_copy(fields), reserved = (size_t)load64(record + start, 0);
    return reserved ? start + 8 + reserved + 8 : start + 8;
}

static unsigned char *put(unsigned char *out, const void *bytes, size_t size) {
    return (unsigned char *)memcpy(out, bytes, size) + size;
}

static unsigned char *put_word(unsigned char *out, uint64_t word) { return put(out, &word, sizeof word); }

/* Adds the fields that come after the copy, and corrects the header. */
static size_t finish(const unsigned char *record, const struct fields *fields, unsigned char *out, unsigned char *at) {
    size_t rest = end_of_copy(record, fields);
    uint16_t size = (uint16_t)(put(at, record + rest, record_size(record, 0) - rest) - out);
    memcpy(out + offsetof(struct pe_header, size), &size, sizeof size);
    return size;
}

size_t with_short_copy(const unsigned char *record, const struct fields *fields, unsigned char *out) {
    size_t filled = fields->length[PE_STACK_USER] & ~(size_t)7;
    unsigned char *at = put_word(put(out, record, start_of_copy(fields)), filled);
    if (filled) at = put_word(put(at, record + fields->ragged[PE_STACK_USER], filled), filled);
    return finish(record, fields, out, at);
}

size_t room_for_chain(const unsigned char *record, const struct fields *fields) {
    size_t dropped = end_of_copy(record, fields) - fields->scalar[PE_REGS_USER_ABI];
    return (MAX_RECORD_SIZE - (record_size(record, 0) - dropped)) / 8;
}

size_t with_chain_for_copy(const unsigned char *record, const struct fields *fields, const struct chain *chain,
                           unsigned char *out) {
    size_t start = fields->ragged[PE_CALLCHAIN], end = start + 8u * fields->length[PE_CALLCHAIN];
    unsigned char *at = put(put(out, record, end), chain->words, 8 * chain->length);
    put_word(out + start - 8, fields->length[PE_CALLCHAIN] + chain->length);
    at = put(at, record + end, fields->scalar[PE_REGS_USER_ABI] - end);
    return finish(record, fields, out, at);
}
