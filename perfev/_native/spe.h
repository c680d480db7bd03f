/* Reading the packets of Arm's Statistical Profiling Extension.
 *
 * The hardware writes a record for each operation that it samples: some packets, of which a timestamp or an end
 * packet is the last. The bytes may come from any file, and are little-endian on every machine. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Which packets a record has, where a 0 would not tell. */
enum {
    PE_SPE_HAS_IP = 1,
    PE_SPE_HAS_CONTEXT = 2,
    PE_SPE_HAS_OPERATION = 4,
    PE_SPE_HAS_SOURCE = 8,
    PE_SPE_HAS_TIMESTAMP = 16,
    PE_SPE_HAS_OTHER = 32
};
/* The size of the smallest record that is of use: an instruction's address, and an end packet. */
enum { PE_SPE_LEAST_RECORD = 10 };

struct pe_spe_record {
    uint64_t ip, addr, phys_addr, target, timestamp, events;
    uint64_t position; /* of its last packet, in all that the hardware has written to the AUX area */
    uint32_t context;
    uint16_t latency, issue_latency, translation_latency, source;
    uint8_t has, exception_level, operation_class, operation;
};

/* Some consecutive bytes of one AUX area. */
struct pe_spe_span {
    uint64_t start, size; /* within the data */
    uint64_t position;    /* within all that the hardware has written */
    uint64_t follows_gap; /* whether a record that the span before left unfinished can never be finished */
    uint64_t records;     /* pe_spe_decode sets this to the number of records that end in the span */
};

/* What is carried from one call to the next for an AUX area. It starts as zeros. */
struct pe_spe_area {
    struct pe_spe_record unfinished;
    int is_damaged; /* whether any bytes were passed over: a record that was cut short, or what is no packet */
};

/* Decodes the spans in order, and returns the number of records, or -1 if a span is outside the data or `out` is too
 * small. It is large enough with room for size / PE_SPE_LEAST_RECORD + 1 records for each span. */
int64_t pe_spe_decode(const unsigned char *data, size_t size, struct pe_spe_span *spans, size_t n_spans,
                      struct pe_spe_area *area, struct pe_spe_record *out, size_t capacity);
