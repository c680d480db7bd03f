/* libFuzzer's way into the C decoder. The first bytes are two layouts, and the rest the records.
 * Each array is exactly as large as it must be, so that AddressSanitizer sees any step outside. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "decode.h"
#include "order.h"

static void *allocations[64];
static size_t n_allocations;

static void *allocate(size_t count, size_t size) { return allocations[n_allocations++] = malloc(count * size); }

static void decode(const struct pe_decoder *decoder, const uint64_t *places, size_t count, size_t branch_size) {
    struct pe_columns columns = {allocate(count, 4), allocate(count, 1), allocate(count, 1), {0}, {0}, 0, 0};
    for (int scalar = 0; scalar < PE_N_SCALARS; scalar++) columns.scalars[scalar] = allocate(count, scalar <= PE_CPU ? 4 : 8);
    for (int column = 0; column < PE_N_RAGGED; column++) columns.offsets[column] = allocate(count + 1, 8);
    if (pe_decode(decoder, places, count, &columns)) return;

    char *values[PE_N_RAGGED];
    for (int column = 0; column < PE_N_RAGGED; column++) {
        size_t size = column == PE_RAW || column == PE_STACK_USER || column == PE_AUX ? 1 : 8;
        size = column == PE_READ ? sizeof(struct pe_read_value) : column == PE_BRANCH_STACK ? branch_size : size;
        columns.offsets[column][0] = 0;
        for (size_t row = 0; row < count; row++) columns.offsets[column][row + 1] += columns.offsets[column][row];
        assert((size_t)columns.offsets[column][count] <= decoder->size);
        values[column] = allocate((size_t)columns.offsets[column][count], size);
    }
    assert(pe_decode_ragged(decoder, places, count, &columns, values, branch_size) == PE_OK);
    assert(pe_find_scalar(decoder, places, count, PE_PHYS_ADDR, allocate(count, 8)) == PE_OK);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size) {
    struct { uint32_t sample_type, branches; uint8_t read_format, regs_user, regs_intr, flags; } given[2];
    if (size < sizeof given) return 0;
    memcpy(given, input, sizeof given);
    struct pe_layout layouts[2];
    for (int i = 0; i < 2; i++)
        layouts[i] = (struct pe_layout){given[i].sample_type, given[i].read_format, given[i].branches,
                                        given[i].regs_user, given[i].regs_intr, 1, given[i].flags & 1};
    const uint64_t ids[] = {1, 2};
    const uint16_t id_events[] = {0, 1};
    struct pe_decoder decoder = {input + sizeof given, size - sizeof given, given[0].flags & 2, layouts,
                                 (size_t)(given[0].flags >> 2) % 3, ids, id_events, 2};

    size_t capacity = size / 8;
    uint64_t *places = allocate(capacity, 8), *times = allocate(capacity, 8);
    struct pe_cursor walk = {0}, scan = {0};
    pe_find_tool_records(&decoder, &walk, places, capacity);
    pe_scan(&decoder, &scan, places, times, capacity);
    assert(walk.offset == scan.offset && scan.offset <= decoder.size);
    assert(pe_gather(&decoder, places, scan.count, allocate(scan.offset, 1)) == scan.offset);

    size_t samples = pe_count_samples(places, scan.count), others = scan.count - samples;
    struct pe_order order = {allocate(samples, 8), allocate(samples, 8), allocate(others, 8), allocate(others, 8), allocate(others, 8)};
    assert(pe_merge(places, times, scan.count, &order) == 0);
    for (size_t i = 1; i < samples; i++)
        assert(order.sample_times[i - 1] < order.sample_times[i] ||
               (order.sample_times[i - 1] == order.sample_times[i] && order.sample_places[i - 1] < order.sample_places[i]));
    decode(&decoder, order.sample_places, samples, given[1].flags & 2 ? 32 : 40);

    while (n_allocations) free(allocations[--n_allocations]);
    return 0;
}
