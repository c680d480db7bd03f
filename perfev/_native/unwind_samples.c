/* Unwinding samples where they lie, so that their copies of the stack are not copied again. */
#include "walk.h"

enum { REGS_ABI_64 = 2, CPUMODE_KERNEL = 1 };

static struct registers sampled_registers(const struct pe_machine *machine, uint64_t mask, const unsigned char *values,
                                          int swap) {
    struct registers registers = {0};
    for (int number = 0; number < PE_N_REGISTERS; number++) {
        int bit = machine->sampled_as[number];
        if (bit < 0 || !(mask >> bit & 1)) continue;
        int position = __builtin_popcountll(mask & ((UINT64_C(1) << bit) - 1));
        set_register(&registers, number, load64(values + 8 * position, swap));
    }
    return registers;
}

struct user_state user_state_in_sample(const struct pe_machine *machine, const struct pe_layout *layout,
                                       const unsigned char *record, const struct fields *fields) {
    if (!fields->ragged[PE_REGS_USER]) return (struct user_state){0};
    struct registers registers = sampled_registers(machine, layout->regs_user, record + fields->ragged[PE_REGS_USER], 0);
    struct stack_copy stack = {record + fields->ragged[PE_STACK_USER], registers.values[machine->sp],
                               fields->length[PE_STACK_USER], 0};
    return (struct user_state){stack, registers.values[machine->first_argument]};
}

int unwind_sample(struct pe_unwinder *unwinder, const struct pe_space *space, const struct pe_layout *layout,
                  const unsigned char *record, const struct fields *fields, int swap, size_t max_frames,
                  struct chain *chain) {
    const struct pe_machine *machine = &unwinder->machine;
    if (!fields->ragged[PE_REGS_USER]) return PE_UNWOUND; /* a thread of the kernel's */
    struct registers registers = sampled_registers(machine, layout->regs_user, record + fields->ragged[PE_REGS_USER], swap);
    if (!is_known(&registers, (uint64_t)machine->pc) || !is_known(&registers, (uint64_t)machine->sp)) return PE_UNWOUND;
    /* The kernel's workers for io_uring have user registers, but never run user code. */
    if (!registers.values[machine->pc]) return PE_UNWOUND;

    if (!(load64(record + fields->scalar[PE_REGS_USER_ABI], swap) & REGS_ABI_64)) {
        chain->words[chain->length++] = CONTEXT_USER;
        chain->words[chain->length++] = registers.values[machine->pc];
        end_chain(chain, PE_STOP_ARCHITECTURE);
        return PE_UNWOUND;
    }
    struct stack_copy stack = {record + fields->ragged[PE_STACK_USER], registers.values[machine->sp],
                               fields->length[PE_STACK_USER], swap};
    int need = walk_stack(unwinder, space, &registers, &stack, max_frames, chain);

    /* During an exec the registers are still those of the old program, whose code and stack are gone. */
    if (!stack.size && (record_misc(record, swap) & MISC_CPUMODE_MASK) == CPUMODE_KERNEL) {
        const struct pe_region *region = region_at(space, registers.values[machine->pc]);
        if (!region || !region->module) chain->length = 0;
    }
    return need;
}

int pe_unwind_samples(struct pe_unwinder *unwinder, const struct pe_decoder *decoder, const struct pe_places *places,
                      const struct pe_space *spaces, const int32_t *space_numbers, struct pe_chains *chains) {
    int swap = needs_swap(decoder);
    for (; chains->done < places->count; chains->done++) {
        size_t row = chains->done, used = (size_t)chains->offsets[row];
        if (chains->capacity - used < PE_MAX_CHAIN_WORDS) return PE_NEEDS_ROOM;
        struct chain chain = {chains->words + used, 0, PE_MAX_CHAIN_WORDS, NULL};
        size_t offset = offset_at(*places, row), event = event_at(*places, row), size;
        struct fields fields;
        if (space_numbers[row] >= 0 && event < decoder->n_layouts && frame(decoder, offset, swap, &size) == PE_OK &&
            locate(&decoder->layouts[event], decoder->data + offset, size, swap, &fields)) {
            int need = unwind_sample(unwinder, &spaces[space_numbers[row]], &decoder->layouts[event],
                                     decoder->data + offset, &fields, swap, PE_MAX_FRAMES, &chain);
            if (need) return need;
        }
        chains->offsets[row + 1] = (int64_t)(used + chain.length);
    }
    return PE_UNWOUND;
}
