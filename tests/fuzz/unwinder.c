/* libFuzzer's way into the unwinder. After some settings, the input is a copy of a stack, and two programs of call
 * frame instructions. They are wrapped in sound entries, or with a flag are the table as they are. */
#include <assert.h>
#include <stdlib.h>

#include "walk.h"

enum { CODE = 0x1000, CODE_SIZE = 0x400, JIT_CODE = 0x2000, UNKNOWN_CODE = 0x3000, STACK = 0x8000 };
enum { IS_ARM = 1, IS_RAW = 2, IS_DEBUG_FRAME = 4, IS_BIG_ENDIAN = 8, IS_SIGNAL_FRAME = 16, KEEPS_POINTERS = 32 };

struct settings {
    uint8_t flags, stack_words, common_size, capacity;
    uint16_t pc, fp, link;
};

static const struct pe_machine x86 = {.pc = 16, .sp = 7, .fp = 6, .link = -1, .is_record_on_top = 1,
                                      .max_stub_pushes = 2, .address_widths = {64}};
static const struct pe_machine arm = {.pc = 32, .sp = 31, .fp = 29, .link = 30, .signal_registers_at = 16,
                                      .address_widths = {52, 48, 39}};

static unsigned char *put(unsigned char *at, const void *bytes, size_t size) {
    return (unsigned char *)memcpy(at, bytes, size) + size;
}

static size_t write_entries(unsigned char *out, struct settings given, const uint8_t *programs, size_t size) {
    size_t shared = given.common_size < size ? given.common_size : size;
    uint8_t letter = given.flags & IS_SIGNAL_FRAME ? 'S' : 'B', return_register = given.flags & IS_ARM ? 30 : 16;
    const uint8_t common[] = {0, 0, 0, 0, 1, 'z', 'R', letter, 0, 1, 0x78, return_register, 1, 3};
    uint32_t length = (uint32_t)(sizeof common + shared);
    unsigned char *at = put(put(put(out, &length, 4), common, sizeof common), programs, shared);
    const uint32_t function[] = {(uint32_t)(13 + size - shared), (uint32_t)(at - out + 4), CODE, CODE_SIZE / 2};
    at = put(put(put(at, function, sizeof function), "", 1), programs + shared, size - shared);
    return (size_t)(at - out);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size) {
    struct settings given;
    if (size < sizeof given) return 0;
    memcpy(&given, input, sizeof given);
    input += sizeof given;
    size -= sizeof given;
    if (size < 2u * given.stack_words) return 0;

    /* Small words are often addresses of the code or of the stack. */
    uint64_t *words = malloc(8u * given.stack_words);
    for (size_t i = 0; i < given.stack_words; i++, input += 2, size -= 2) words[i] = load16(input, 0);
    struct stack_copy stack = {(const unsigned char *)words, STACK, 8u * given.stack_words, 0};

    unsigned char *table = malloc(size + 64);
    struct pe_frame_table frames = {.size = size};
    if (given.flags & IS_RAW) {
        memcpy(table, input, size);
        frames.is_debug_frame = given.flags & IS_DEBUG_FRAME;
        frames.big_endian = given.flags & IS_BIG_ENDIAN;
    } else {
        frames.size = write_entries(table, given, input, size);
    }
    frames.bytes = table = realloc(table, frames.size + !frames.size);

    const struct pe_code_segment segment = {0, CODE_SIZE, CODE};
    struct pe_module jit = {.state = PE_MODULE_JIT}, missing = {.state = PE_MODULE_MISSING};
    struct pe_module module = {PE_MODULE_READ, &segment, 1, {frames}, {{CODE + 0x200, CODE + 0x280}},
                               {CODE + 0x280, CODE + 0x290}, CODE + 0x300, given.flags & KEEPS_POINTERS,
                               1, &(struct pe_span){0x380, 0x3c0}, 1};
    struct pe_space space = {0};
    pe_space_assign(&space, &(struct pe_region){CODE, UNKNOWN_CODE + CODE_SIZE, CODE, &module});
    pe_space_assign(&space, &(struct pe_region){JIT_CODE, JIT_CODE + CODE_SIZE, 0, &jit});
    pe_space_assign(&space, &(struct pe_region){UNKNOWN_CODE, UNKNOWN_CODE + CODE_SIZE, 0, &missing});
    pe_space_assign(&space, &(struct pe_region){given.fp, given.link, 0, NULL});
    for (size_t i = 1; i < space.count; i++) assert(space.regions[i - 1].end <= space.regions[i].start);

    struct pe_unwinder unwinder = {.machine = given.flags & IS_ARM ? arm : x86};
    assert(!pe_unwinder_open(&unwinder));
    struct registers registers = {0};
    for (int number = 0; number <= unwinder.machine.pc; number++) set_register(&registers, number, given.link);
    set_register(&registers, unwinder.machine.pc, CODE + given.pc % UNKNOWN_CODE);
    set_register(&registers, unwinder.machine.sp, STACK);
    set_register(&registers, unwinder.machine.fp, given.fp);

    size_t capacity = given.capacity ? MIN_CHAIN_WORDS + given.capacity - 1u : PE_MAX_CHAIN_WORDS;
    struct chain chain = {malloc(8 * capacity), 0, capacity, NULL};
    assert(walk_stack(&unwinder, &space, &registers, &stack, PE_MAX_FRAMES, &chain) == PE_UNWOUND);
    assert(chain.length >= 3 && chain.words[0] == CONTEXT_USER && chain.words[chain.length - 1] == CONTEXT_USER);
    /* No caller is outside the code. */
    for (const uint64_t *word = chain.words + 2; word < chain.words + chain.length; word++)
        assert(*word == CONTEXT_USER || region_at(&space, *word) || region_at(&space, *word - 1));

    free(chain.words);
    pe_unwinder_close(&unwinder);
    pe_space_clear(&space);
    pe_module_free_indexes(&module);
    free(table);
    free(words);
    return 0;
}
