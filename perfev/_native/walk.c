/* The loop over the frames of a stack, and the cache of the rules that it has needed. */
#include "walk.h"

#include <errno.h>
#include <stdlib.h>

#ifndef CACHE_BITS /* the fuzzer has a small cache, which is quick to make and often full */
#define CACHE_BITS 14
#endif
/* A real stack takes a few thousand steps when none of its rules is cached. */
enum { MAX_STEPS = 1 << 20 };
/* How far a program's first few instructions reach. Those of musl and of glibc's dynamic linker have no rule. */
enum { ENTRY_CODE_SIZE = 96 };

enum way { BY_RULE, OUT_OF_STUB, OUT_OF_SIGNAL, PAST_SIGNAL_RETURN, BY_FRAME_POINTER, OUTERMOST };

struct pe_cached_rule {
    const struct pe_module *module;
    uint64_t offset;
    enum way way;
    struct rule rule;
};

int pe_unwinder_open(struct pe_unwinder *unwinder) {
    unwinder->cache = calloc((size_t)1 << CACHE_BITS, sizeof *unwinder->cache);
    return unwinder->cache ? 0 : -ENOMEM;
}

void pe_unwinder_close(struct pe_unwinder *unwinder) {
    free(unwinder->cache);
    unwinder->cache = NULL;
}

const struct pe_region *code_at(struct stack_walk *walk, uint64_t address) {
    if (address >> 63) return NULL; /* the upper half is the kernel's */
    const struct pe_region *region = region_at(walk->space, address);
    if (!region && walk->space->is_partial && !walk->need) {
        walk->need = PE_NEEDS_REGION;
        walk->unwinder->needed_address = address;
    }
    return region && region->module ? region : NULL;
}

void ask_for_module(struct stack_walk *walk, struct pe_module *module) {
    if (walk->need) return;
    walk->need = PE_NEEDS_MODULE;
    walk->unwinder->needed_module = module;
}

static int is_within(struct pe_span span, uint64_t address) { return span.start <= address && address < span.end; }

static int find_module_rule(struct pe_module *module, uint64_t address, struct rule *rule, long *steps) {
    for (size_t i = 0; i < PE_N_FRAME_TABLES; i++)
        if (find_rule(&module->tables[i], address, rule, steps)) return 1;
    return 0;
}

static enum way find_way(struct pe_module *module, uint64_t offset, struct rule *rule, long *steps) {
    for (size_t i = 0; i < module->n_segments; i++) {
        const struct pe_code_segment *segment = &module->segments[i];
        if (offset - segment->offset >= segment->size) continue;
        uint64_t address = offset - segment->offset + segment->address;
        if (is_within(module->signal_return, address)) return OUT_OF_SIGNAL;
        if (find_module_rule(module, address, rule, steps)) return BY_RULE;
        /* A trampoline ends in its system call, so while the kernel works on that, the pc is just past the end. */
        if (is_within(module->signal_return, address - 1)) return PAST_SIGNAL_RETURN;
        if (find_module_rule(module, address - 1, rule, steps) && rule->is_signal_frame) return BY_RULE;
        for (size_t stub = 0; stub < PE_MAX_STUB_SECTIONS; stub++)
            if (is_within(module->stubs[stub], address)) return OUT_OF_STUB;
        int is_near_entry = module->entry_point && address - module->entry_point < ENTRY_CODE_SIZE;
        if (is_near_entry && !find_module_rule(module, module->entry_point, rule, steps)) return OUTERMOST;
        break;
    }
    return BY_FRAME_POINTER;
}

static const struct pe_cached_rule *look_up(struct stack_walk *walk, struct pe_module *module, uint64_t offset) {
    uint64_t hash = (offset + (uintptr_t)module) * UINT64_C(0x9e3779b97f4a7c15);
    struct pe_cached_rule *cached = &walk->unwinder->cache[hash >> (64 - CACHE_BITS)];
    if (cached->module == module && cached->offset == offset) return cached;
    cached->way = find_way(module, offset, &cached->rule, &walk->steps);
    cached->offset = offset;
    cached->module = walk->steps < 0 ? NULL : module;
    return cached->module ? cached : NULL;
}

/* `is_trampoline` is set for the code that a signal handler returns to, which no call comes before. */
static int step(struct stack_walk *walk, struct stack_frame *frame, int *is_trampoline) {
    uint64_t address = frame->registers.values[walk->machine->pc];
    if (frame->kind == RETURN_ADDRESS) address--;
    const struct pe_region *region = code_at(walk, address);
    if (!region) return PE_STOP_NO_RULE;
    struct pe_module *module = region->module;
    uint64_t offset = address - region->bias;
    if (module->state == PE_MODULE_UNREAD) ask_for_module(walk, module);
    if (module->state == PE_MODULE_JIT) return step_by_frame_pointer(walk, frame, module, offset);
    if (module->state != PE_MODULE_READ) return PE_STOP_FILE_MISSING;

    const struct pe_cached_rule *cached = look_up(walk, module, offset);
    if (!cached) return PE_STOP_NO_RULE;
    switch (cached->way) {
    case BY_RULE:
        *is_trampoline = cached->rule.is_signal_frame;
        return step_by_rule(walk, frame, &cached->rule);
    case PAST_SIGNAL_RETURN:
        if (!has_run_trampoline(walk, frame, module)) return PE_STOP_NO_RULE;
        return step_out_of_signal(walk, frame);
    case OUT_OF_SIGNAL:
        *is_trampoline = 1;
        return step_out_of_signal(walk, frame);
    case OUT_OF_STUB: return step_out_of_stub(walk, frame);
    case BY_FRAME_POINTER: return step_by_frame_pointer(walk, frame, module, offset);
    default: return PE_STOP_COMPLETE;
    }
}

void end_chain(struct chain *chain, int stop) {
    while (stop--) chain->words[chain->length++] = CONTEXT_USER;
}

int walk_stack(struct pe_unwinder *unwinder, const struct pe_space *space, const struct registers *registers,
               const struct stack_copy *stack, size_t max_frames, struct chain *chain) {
    struct stack_walk walk = {unwinder, &unwinder->machine, space, *stack, MAX_STEPS, PE_UNWOUND};
    struct stack_frame frame = {*registers, INSTRUCTION_POINTER};
    int stop = 0;
    for (size_t depth = 1; !stop && !walk.need; depth++) {
        uint64_t pc = frame.registers.values[walk.machine->pc];
        int is_instruction_pointer = frame.kind == INSTRUCTION_POINTER, is_trampoline = 0;
        stop = step(&walk, &frame, &is_trampoline);
        if (is_instruction_pointer || is_trampoline) chain->words[chain->length++] = CONTEXT_USER;
        if (chain->frame_ends) chain->frame_ends[chain->length] = stop ? 0 : frame.registers.values[walk.machine->sp];
        chain->words[chain->length++] = pc;
        if (!stop && (depth >= max_frames || chain->capacity - chain->length < MIN_CHAIN_WORDS)) stop = PE_STOP_TOO_DEEP;
    }
    end_chain(chain, stop);
    return walk.need;
}
