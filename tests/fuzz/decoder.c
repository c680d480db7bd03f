/* libFuzzer's way into the C decoder. The first bytes are two layouts, and the rest the records.
 * Each array is exactly as large as it must be, so that AddressSanitizer sees any step outside. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "bytes.h"
#include "order.h"
#include "scan.h"

static void *allocations[128];
static size_t n_allocations;

static void *allocate(size_t count, size_t size) { return allocations[n_allocations++] = malloc(count * size); }

static struct pe_timed timed(size_t count, int is_narrow) {
    struct pe_places places = {allocate(count, is_narrow ? 4 : 8), count, is_narrow};
    return (struct pe_timed){places, allocate(count, 8)};
}

static int precedes(struct pe_timed a, size_t i, struct pe_timed b, size_t j) {
    if (a.times[i] != b.times[j]) return a.times[i] < b.times[j];
    return offset_at(a.places, i) < offset_at(b.places, j);
}

static void sort(struct pe_timed records) {
    assert(pe_sort(&records) == 0);
    for (size_t i = 1; i < records.places.count; i++) assert(precedes(records, i - 1, records, i));
}

static size_t item_size(int column, size_t branch_size) {
    if (column == PE_RAW || column == PE_STACK_USER || column == PE_AUX) return 1;
    if (column == PE_READ) return sizeof(struct pe_read_value);
    if (column == PE_BRANCH_STACK) return branch_size;
    return 8;
}

/* Whatever the scan has passed must decode, and a column must be the same alone as beside the others. */
static void decode(const struct pe_decoder *decoder, const struct pe_places *places, size_t branch_size) {
    size_t count = places->count;
    struct pe_columns columns = {.event = allocate(count, 4), .cpumode = allocate(count, 1), .exact_ip = allocate(count, 1)};
    for (int scalar = 0; scalar < PE_N_SCALARS; scalar++) columns.scalars[scalar] = allocate(count, scalar <= PE_CPU ? 4 : 8);
    for (int column = 0; column < PE_N_RAGGED; column++) columns.lengths[column] = (int64_t *)allocate(count + 1, 8) + 1;
    assert(pe_decode(decoder, places, &columns) == PE_OK);

    for (int scalar = 0; scalar < PE_N_SCALARS; scalar++) {
        size_t width = scalar <= PE_CPU ? 4 : 8;
        struct pe_columns alone = {0};
        alone.scalars[scalar] = allocate(count, width);
        assert(pe_decode(decoder, places, &alone) == PE_OK);
        assert(memcmp(alone.scalars[scalar], columns.scalars[scalar], count * width) == 0);
    }
    for (int column = 0; column < PE_N_RAGGED; column++) {
        size_t size = item_size(column, branch_size);
        int64_t *offsets = columns.lengths[column] - 1;
        offsets[0] = 0;
        for (size_t row = 0; row < count; row++) offsets[row + 1] += offsets[row];
        assert((size_t)offsets[count] <= decoder->size);
        assert(pe_decode_ragged(decoder, places, column, offsets, allocate((size_t)offsets[count], size), size) == PE_OK);
    }
    assert(pe_find_scalar(decoder, places, PE_PHYS_ADDR, allocate(count, 8)) == PE_OK);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size) {
    struct { uint32_t sample_type, branches; uint8_t read_format, regs_user, regs_intr, flags; } given[2];
    if (size < sizeof given) return 0;
    memcpy(given, input, sizeof given);
    struct pe_layout layouts[2];
    for (int i = 0; i < 2; i++) {
        layouts[i] = (struct pe_layout){.sample_type = given[i].sample_type, .read_format = given[i].read_format,
                                        .branch_sample_type = given[i].branches, .regs_user = given[i].regs_user,
                                        .regs_intr = given[i].regs_intr, .fixed_period = 1,
                                        .sample_id_all = given[i].flags & 1};
        pe_prepare_layout(&layouts[i]);
    }
    const uint64_t ids[] = {1, 2};
    const uint16_t id_events[] = {0, 1};
    struct pe_decoder decoder = {input + sizeof given, size - sizeof given, given[0].flags & 2, layouts,
                                 (size_t)(given[0].flags >> 2) % 3, ids, id_events, 2};

    struct pe_cursor walk = {0};
    pe_frame(&decoder, &walk, decoder.size, allocate(size / 8, 8), size / 8);
    assert(walk.offset <= decoder.size && pe_guess_sample(&decoder, decoder.size / 2) <= decoder.size);
    struct pe_timed samples = timed(walk.samples, 1), others = timed(walk.others, 0);
    struct pe_scanned found = pe_scan(&decoder, 0, &samples, &others, 1);
    if (found.needs_wide_places) {
        samples = timed(walk.samples, 0);
        found = pe_scan(&decoder, 0, &samples, &others, 1);
    }
    size_t other_bytes = walk.offset - pe_gather(&decoder, &samples.places, NULL, 0, NULL);
    assert(pe_gather(&decoder, &others.places, allocate(other_bytes, 1), other_bytes, allocate(walk.others, 8)) == other_bytes);

    sort(samples);
    sort(others);
    uint64_t *ranks = allocate(walk.others, 8);
    pe_rank(&samples, &others, ranks);
    for (size_t i = 0; i < walk.others; i++) {
        assert(!ranks[i] || precedes(samples, ranks[i] - 1, others, i));
        assert(ranks[i] == walk.samples || precedes(others, i, samples, ranks[i]));
    }
    if (!found.strays && !found.too_short) decode(&decoder, &samples.places, given[1].flags & 2 ? 32 : 40);

    while (n_allocations) free(allocations[--n_allocations]);
    return 0;
}
