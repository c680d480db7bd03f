#include "spe.h"

#include "bytes.h"

/* A packet's header is one byte. Those of addresses and counters can have a prefix, which extends their index. */
enum { PADDING = 0x00, END = 0x01, PREFIX = 0x20, TIMESTAMP = 0x71 };
enum { ADDRESS_INSTRUCTION, ADDRESS_TARGET, ADDRESS_VIRTUAL, ADDRESS_PHYSICAL };
enum { COUNTER_TOTAL, COUNTER_ISSUE, COUNTER_TRANSLATION };
enum kind { NO_PACKET, FILLER, LAST, ADDRESS, COUNTER, CONTEXT, OPERATION, EVENTS, SOURCE };

static const unsigned char KINDS[256] = {
    [PADDING] = FILLER,        [END] = LAST,               [TIMESTAMP] = LAST,
    [0xb0 ... 0xb7] = ADDRESS, [0x98 ... 0x9f] = COUNTER,  [0x64 ... 0x67] = CONTEXT, [0x48 ... 0x4b] = OPERATION,
    [0x42] = EVENTS,           [0x52] = EVENTS,            [0x62] = EVENTS,           [0x72] = EVENTS,
    [0x43] = SOURCE,           [0x53] = SOURCE,            [0x63] = SOURCE,           [0x73] = SOURCE,
};

struct packet {
    enum kind kind;
    unsigned index;
    size_t size;
    uint64_t payload;
};

static inline uint64_t little_endian(const unsigned char *at, size_t size) {
    const int swap = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
    if (size == 8) return load64(at, swap);
    if (size == 2) return load16(at, swap);
    return size == 1 ? *at : load32(at, swap);
}

static inline size_t payload_size_of(unsigned header) { return (size_t)1 << (header >> 4 & 3); }

/* `left` is at least 1, and the first byte is not padding.
 * A packet that does not fit is NO_PACKET, and takes all that is left. */
static inline struct packet read_packet(const unsigned char *at, size_t left, uint64_t position) {
    if (*at == END) return (struct packet){.kind = LAST, .size = 1};
    const struct packet bad_byte = {.kind = NO_PACKET, .size = 1}, cut_short = {.kind = NO_PACKET, .size = left};
    const size_t has_prefix = (*at & ~3) == PREFIX;
    if (left <= has_prefix) return cut_short;
    const unsigned header = at[has_prefix];
    struct packet packet = {.kind = KINDS[header], .index = header & 7};
    if (has_prefix && header == PADDING) { /* early CPUs can ask for a skip to a multiple of 2, 4, 8 or 16 bytes */
        size_t alignment = (size_t)2 << (*at & 3);
        packet.size = alignment - position % alignment;
        return packet.size <= left ? packet : cut_short;
    }
    if (has_prefix) {
        if (packet.kind != ADDRESS && packet.kind != COUNTER) return bad_byte;
        packet.index |= (*at & 3u) << 3;
    }
    if (packet.kind == NO_PACKET) return bad_byte;
    const size_t payload_size = payload_size_of(header);
    packet.size = has_prefix + 1 + payload_size;
    if (packet.size > left) return cut_short;
    packet.payload = little_endian(at + has_prefix + 1, payload_size);
    return packet;
}

/* A packet has 56 bits of an address. In the kernel's half of the address space, the other 8 are ones. */
static inline uint64_t whole_address(uint64_t payload, int is_in_kernel) {
    const uint64_t top_byte = UINT64_C(0xff) << 56;
    return is_in_kernel ? payload | top_byte : payload & ~top_byte;
}

static inline uint8_t exception_level(uint64_t payload) { return payload >> 61 & 3; }

static inline __attribute__((always_inline)) void take_address(struct pe_spe_record *record, struct packet packet) {
    if (packet.index == ADDRESS_INSTRUCTION) {
        record->exception_level = exception_level(packet.payload);
        record->ip = whole_address(packet.payload, record->exception_level > 0);
        record->has |= PE_SPE_HAS_IP;
    } else if (packet.index == ADDRESS_TARGET) {
        record->target = whole_address(packet.payload, exception_level(packet.payload) > 0);
    } else if (packet.index == ADDRESS_VIRTUAL) { /* its top byte is the pointer's tag */
        record->addr = whole_address(packet.payload, (packet.payload >> 52 & 0xf) == 0xf);
    } else if (packet.index == ADDRESS_PHYSICAL) {
        record->phys_addr = whole_address(packet.payload, 0);
    }
}

static inline __attribute__((always_inline)) void take_packet(struct pe_spe_record *record, struct packet packet) {
    record->has |= PE_SPE_HAS_OTHER;
    if (packet.kind == ADDRESS) {
        take_address(record, packet);
    } else if (packet.kind == COUNTER) {
        if (packet.index == COUNTER_TOTAL) record->latency = (uint16_t)packet.payload;
        if (packet.index == COUNTER_ISSUE) record->issue_latency = (uint16_t)packet.payload;
        if (packet.index == COUNTER_TRANSLATION) record->translation_latency = (uint16_t)packet.payload;
    } else if (packet.kind == CONTEXT) {
        record->context = (uint32_t)packet.payload;
        record->has |= PE_SPE_HAS_CONTEXT;
    } else if (packet.kind == OPERATION) {
        record->operation_class = packet.index & 3;
        record->operation = (uint8_t)packet.payload;
        record->has |= PE_SPE_HAS_OPERATION;
    } else if (packet.kind == EVENTS) {
        record->events = packet.payload;
    } else if (packet.kind == SOURCE) {
        record->source = (uint16_t)packet.payload;
        record->has |= PE_SPE_HAS_SOURCE;
    } else if (packet.size > 1) { /* the last packet, and not a bare end */
        record->timestamp = packet.payload;
        record->has |= PE_SPE_HAS_TIMESTAMP;
    }
}

static inline void drop_unfinished(struct pe_spe_area *area) {
    area->is_damaged |= area->unfinished.has != 0;
    area->unfinished = (struct pe_spe_record){0};
}

/* Returns the packet's size. With a constant header, the compiler settles every test in take_packet. */
static inline __attribute__((always_inline)) size_t take_as(unsigned header, const unsigned char *at,
                                                            struct pe_spe_record *record) {
    const size_t size = payload_size_of(header);
    take_packet(record, (struct packet){KINDS[header], header & 7, 1 + size, little_endian(at + 1, size)});
    return 1 + size;
}

/* Takes the packets that make up the middle of most records, and returns where the first other one is. */
static inline size_t take_usual_packets(const unsigned char *bytes, size_t at, size_t size,
                                        struct pe_spe_record *record) {
#define USUAL(header) case header: at += take_as(header, bytes + at, record); break
    while (size - at > sizeof(uint64_t)) {
        switch (bytes[at]) {
        USUAL(0xb1); USUAL(0xb2); USUAL(0xb3); /* addresses */
        USUAL(0x98); USUAL(0x99); USUAL(0x9a); /* counters */
        USUAL(0x64); USUAL(0x65);              /* contexts */
        USUAL(0x48); USUAL(0x49); USUAL(0x4a); /* operations */
        USUAL(0x52); USUAL(0x62);              /* events */
        USUAL(0x43); USUAL(0x53);              /* sources */
        default: return at;
        }
    }
#undef USUAL
    return at;
}

static inline size_t after_padding(const unsigned char *bytes, size_t at, size_t size) {
    while (size - at >= sizeof(uint64_t) && !load64(bytes + at, 0)) at += sizeof(uint64_t);
    while (at < size && bytes[at] == PADDING) at++;
    return at;
}

/* Returns the number of records, which is more than `capacity` if they did not all fit. */
static size_t decode_span(const unsigned char *bytes, struct pe_spe_span span, struct pe_spe_area *area,
                          struct pe_spe_record *out, size_t capacity) {
    struct pe_spe_record *record = &area->unfinished;
    size_t count = 0;
    if (span.follows_gap) drop_unfinished(area);
    for (size_t at = 0; at < span.size;) {
        at = take_usual_packets(bytes, at, (size_t)span.size, record);
        at = after_padding(bytes, at, (size_t)span.size);
        if (at == span.size) break;
        const uint64_t position = span.position + at;
        const struct packet packet = read_packet(bytes + at, (size_t)span.size - at, position);
        at += packet.size;
        if (packet.kind == FILLER) continue;
        if (packet.kind == NO_PACKET) {
            drop_unfinished(area);
            area->is_damaged = 1;
            continue;
        }
        /* With a second address of an instruction, the record before has lost its end. */
        if (packet.kind == ADDRESS && packet.index == ADDRESS_INSTRUCTION && record->has & PE_SPE_HAS_IP)
            drop_unfinished(area);
        take_packet(record, packet);
        if (packet.kind != LAST) continue;
        if (record->has & PE_SPE_HAS_IP) {
            record->position = position;
            if (count < capacity) out[count] = *record;
            count++;
            record->has = 0;
        }
        drop_unfinished(area);
    }
    return count;
}

int64_t pe_spe_decode(const unsigned char *data, size_t size, struct pe_spe_span *spans, size_t n_spans,
                      struct pe_spe_area *area, struct pe_spe_record *out, size_t capacity) {
    size_t count = 0;
    struct pe_spe_area state = *area; /* the compiler can tell that no store to `out` changes a copy */
    for (struct pe_spe_span *span = spans; span < spans + n_spans; span++) {
        if (span->start > size || span->size > size - span->start) return -1;
        span->records = decode_span(data + span->start, *span, &state, out + count, capacity - count);
        if (span->records > capacity - count) return -1;
        count += (size_t)span->records;
    }
    *area = state;
    return (int64_t)count;
}
