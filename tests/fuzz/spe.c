/* libFuzzer's way into the decoder of Arm SPE. The first byte says where to cut the rest into two spans. */
#include "spe.h"

#include <assert.h>
#include <stdlib.h>

static int64_t decode(const uint8_t *data, size_t size, size_t cut, size_t capacity, struct pe_spe_record **out) {
    struct pe_spe_span spans[] = {
        {.size = cut},
        {.start = cut, .size = size - cut, .position = cut, .follows_gap = cut & 1},
    };
    struct pe_spe_area area = {0};
    *out = malloc(capacity * sizeof **out);
    int64_t count = pe_spe_decode(data, size, spans, 2, &area, *out, capacity);
    assert(count < 0 || (uint64_t)count == spans[0].records + spans[1].records);
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size) {
    if (size-- == 0) return 0;
    const size_t cut = *input++ % (size + 1);
    struct pe_spe_record *records;
    const int64_t count = decode(input, size, cut, size / PE_SPE_LEAST_RECORD, &records);
    assert(count >= 0);
    for (int64_t i = 0; i < count; i++) {
        assert(records[i].has & PE_SPE_HAS_IP && records[i].position < size && records[i].phys_addr >> 56 == 0);
        assert(i == 0 || records[i].position > records[i - 1].position);
    }
    free(records);
    if (count == 0) return 0;

    /* Too little room is refused, and not overrun. */
    assert(decode(input, size, cut, (size_t)count - 1, &records) == -1);
    free(records);
    return 0;
}
