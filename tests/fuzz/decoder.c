/* libFuzzer's way into the C decoder. The first bytes are two layouts, and the rest the records.
 * Each array is exactly as large as it must be, so that AddressSanitizer sees any step outside. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "scan.h"

static void *allocations[64];
static size_t n_allocations;

static void *allocate(size_t count, size_t size) { return allocations[n_allocations++] = malloc(count * size); }

static struct pe_timed timed(size_t count) {
    uint64_t *places = allocate(count, 8);
    return (struct pe_timed){places, allocate(count, 8), count};
}

static int precedes(struct pe_timed a, size_t i, struct pe_timed b, size_t j) {
    return a.times[i] < b.times[j] || (a.times[i] == b.times[j] && a.places[i] < b.places[j]);
}

/* In two stretches of time, as two threads would. */
static struct pe_timed sorted(struct pe_timed in) {
    struct pe_timed out = timed(in.count);
    uint64_t middle = in.count ? in.times[in.count / 2] : 0;
    assert(pe_merge(&in, middle, UINT64_MAX, &out) == 0);
    assert(!middle || pe_merge(&in, 0, middle - 1, &out) == 0);
    for (size_t i = 1; i < out.count; i++) assert(precedes(out, i - 1, out, i));
    return out;
}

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

    struct pe_cursor walk = {0};
    pe_frame(&decoder, &walk, decoder.size, allocate(size / 8, 8), size / 8);
    assert(walk.offset <= decoder.size && pe_guess_sample(&decoder, decoder.size / 2) <= decoder.size);
    struct pe_timed samples = timed(walk.samples), others = timed(walk.others);
    size_t strays = pe_scan(&decoder, 0, &samples, &others).strays;
    size_t sample_bytes = pe_gather(&decoder, samples.places, samples.count, NULL);
    assert(pe_gather(&decoder, others.places, others.count, allocate(walk.offset - sample_bytes, 1)) == walk.offset - sample_bytes);

    samples = sorted(samples), others = sorted(others);
    uint64_t *ranks = allocate(others.count, 8);
    pe_rank(&samples, &others, ranks);
    for (size_t i = 0; i < others.count; i++) {
        assert(!ranks[i] || precedes(samples, ranks[i] - 1, others, i));
        assert(ranks[i] == samples.count || precedes(others, i, samples, ranks[i]));
    }
    if (!strays) decode(&decoder, samples.places, samples.count, given[1].flags & 2 ? 32 : 40);

    while (n_allocations) free(allocations[--n_allocations]);
    return 0;
}
