/* The ways to get from a frame to its caller. None of them gives a return address that is outside the code. */
#include "walk.h"

enum { WORD = 8, LARGEST_USUAL_STACK = 8 << 20 };

/* arm64 may sign a return address in the bits that addresses do not use. A recording does not say which those are. */
static int find_return_address(struct stack_walk *walk, uint64_t word, uint64_t *address) {
    const uint8_t *widths = walk->machine->address_widths;
    for (size_t i = 0; i < PE_MAX_ADDRESS_WIDTHS && widths[i]; i++) {
        *address = widths[i] < 64 ? word & ((UINT64_C(1) << widths[i]) - 1) : word;
        if (*address && code_at(walk, *address - 1)) return 1;
    }
    return 0;
}

static int return_to(struct stack_walk *walk, struct stack_frame *frame, uint64_t word) {
    uint64_t address;
    if (!find_return_address(walk, word, &address)) return PE_STOP_NO_RULE;
    set_register(&frame->registers, walk->machine->pc, address);
    frame->kind = RETURN_ADDRESS;
    return 0;
}

static int resume_at(struct stack_walk *walk, struct stack_frame *frame, uint64_t address) {
    if (!code_at(walk, address)) return PE_STOP_NO_RULE;
    set_register(&frame->registers, walk->machine->pc, address);
    frame->kind = INSTRUCTION_POINTER;
    return 0;
}

static int stop_for(enum outcome outcome) { return outcome == NOT_COPIED ? PE_STOP_COPY_TOO_SHORT : PE_STOP_NO_RULE; }

/* NULL if the register is unchanged. */
static const struct register_rule *rule_for(const struct rule *rule, int number) {
    for (size_t i = 0; i < rule->n_changed; i++)
        if (rule->changed[i].number == number) return &rule->changed[i];
    return NULL;
}

static enum outcome find_cfa(struct stack_walk *walk, const struct registers *registers, const struct rule *rule,
                             uint64_t *cfa) {
    const struct pe_machine *machine = walk->machine;
    if (rule->cfa.recipe == IS_EXPRESSION)
        return evaluate_expression(rule->table, (size_t)rule->cfa.operand, registers, &walk->stack, NULL, cfa,
                                   &walk->steps);
    if (is_known(registers, rule->cfa.number)) {
        *cfa = registers->values[rule->cfa.number] + (uint64_t)rule->cfa.operand;
        return FOUND;
    }
    /* A step by frame pointer may have left sp unknown. If this function has a frame record, fp points to that. */
    if (rule->cfa.number != machine->sp || !is_known(registers, (uint64_t)machine->fp)) return NOT_FOUND;
    const struct register_rule *fp = rule_for(rule, machine->fp), *link = rule_for(rule, rule->return_register);
    if (!fp || !link || fp->recipe != SAVED_AT_OFFSET || link->recipe != SAVED_AT_OFFSET) return NOT_FOUND;
    if ((int64_t)link->operand - fp->operand != WORD) return NOT_FOUND;
    *cfa = registers->values[machine->fp] - (uint64_t)fp->operand;
    return FOUND;
}

static enum outcome recover(struct stack_walk *walk, const struct stack_frame *frame, const struct rule *rule,
                            const struct register_rule *wanted, uint64_t cfa, uint64_t *value) {
    const struct registers *registers = &frame->registers;
    uint64_t operand = (uint64_t)wanted->operand;
    if (wanted->recipe == UNDEFINED) return NOT_FOUND;
    if (wanted->recipe == IN_REGISTER) {
        if (!is_known(registers, operand)) return NOT_FOUND;
        *value = registers->values[operand];
        return FOUND;
    }
    *value = cfa + operand;
    if (wanted->recipe == SAVED_AT_EXPRESSION || wanted->recipe == IS_EXPRESSION) {
        enum outcome outcome =
            evaluate_expression(rule->table, (size_t)operand, registers, &walk->stack, &cfa, value, &walk->steps);
        if (outcome != FOUND) return outcome;
    }
    if (wanted->recipe == IS_OFFSET || wanted->recipe == IS_EXPRESSION) return FOUND;

    /* An epilogue's rule still names the slots of the registers that it has popped, which are now below the copy. */
    int is_popped = frame->kind == INSTRUCTION_POINTER && *value < walk->stack.address;
    if (is_popped && wanted->number != walk->machine->pc && is_known(registers, wanted->number)) {
        *value = registers->values[wanted->number];
        return FOUND;
    }
    return read_stack(&walk->stack, *value, WORD, value);
}

int step_by_rule(struct stack_walk *walk, struct stack_frame *frame, const struct rule *rule) {
    const struct pe_machine *machine = walk->machine;
    const struct register_rule *changed = rule->changed, *return_rule = rule_for(rule, rule->return_register);
    if (return_rule && return_rule->recipe == UNDEFINED) return PE_STOP_COMPLETE;
    /* Only a function that has made no call can still have its return address in the link register. */
    if (!return_rule && (frame->kind == RETURN_ADDRESS || rule->return_register != machine->link))
        return PE_STOP_NO_RULE;

    uint64_t cfa;
    enum outcome outcome = find_cfa(walk, &frame->registers, rule, &cfa);
    if (outcome != FOUND) return stop_for(outcome);
    /* A caller's frame is higher up, unless a signal handler has a stack of its own. */
    if (!rule->is_signal_frame && is_known(&frame->registers, (uint64_t)machine->sp)) {
        uint64_t sp = frame->registers.values[machine->sp], callers_sp = cfa;
        /* In longjmp the CFA is the jmp_buf, which can be anywhere, and sp has a recipe of its own. */
        const struct register_rule *sp_rule = rule_for(rule, (unsigned)machine->sp);
        if (sp_rule && recover(walk, frame, rule, sp_rule, cfa, &callers_sp) != FOUND) callers_sp = cfa;
        if (callers_sp < sp || (callers_sp == sp && frame->kind == RETURN_ADDRESS)) return PE_STOP_NO_RULE;
    }

    /* Every recipe is in terms of this frame's registers, so none is changed until all are worked out. */
    uint64_t values[PE_N_REGISTERS];
    enum outcome outcomes[PE_N_REGISTERS];
    for (size_t i = 0; i < rule->n_changed; i++) {
        outcomes[i] = recover(walk, frame, rule, &changed[i], cfa, &values[i]);
        if (&changed[i] == return_rule && outcomes[i] != FOUND) return stop_for(outcomes[i]);
    }
    set_register(&frame->registers, machine->sp, cfa);
    for (size_t i = 0; i < rule->n_changed; i++) {
        if (outcomes[i] == FOUND)
            set_register(&frame->registers, changed[i].number, values[i]);
        else
            forget_register(&frame->registers, changed[i].number);
    }

    if (!is_known(&frame->registers, rule->return_register)) return PE_STOP_NO_RULE;
    uint64_t target = frame->registers.values[rule->return_register];
    if (rule->is_signal_frame) return resume_at(walk, frame, target);
    return target ? return_to(walk, frame, target) : PE_STOP_COMPLETE;
}

/* Most linkers write no rules for PLT stubs. A stub has no frame, and what it may push is never an address of code. */
int step_out_of_stub(struct stack_walk *walk, struct stack_frame *frame) {
    const struct pe_machine *machine = walk->machine;
    struct registers *registers = &frame->registers;
    if (frame->kind != INSTRUCTION_POINTER) return PE_STOP_NO_RULE;
    if (machine->link >= 0) {
        if (!is_known(registers, (uint64_t)machine->link)) return PE_STOP_NO_RULE;
        /* The stub that leads to the dynamic linker moves sp. */
        if (is_known(registers, (uint64_t)machine->sp)) {
            uint64_t saved_link;
            uint64_t sp = registers->values[machine->sp];
            int is_in_doubt = read_stack(&walk->stack, sp + WORD, WORD, &saved_link) == FOUND &&
                              saved_link == registers->values[machine->link];
            if (is_in_doubt) forget_register(registers, machine->sp);
        }
        return return_to(walk, frame, registers->values[machine->link]);
    }
    if (!is_known(registers, (uint64_t)machine->sp)) return PE_STOP_NO_RULE;
    for (int pushed = 0; pushed <= machine->max_stub_pushes; pushed++) {
        uint64_t word;
        if (read_stack(&walk->stack, registers->values[machine->sp], WORD, &word)) return PE_STOP_COPY_TOO_SHORT;
        registers->values[machine->sp] += WORD;
        if (!return_to(walk, frame, word)) return 0;
    }
    return PE_STOP_NO_RULE;
}

int step_out_of_signal(struct stack_walk *walk, struct stack_frame *frame) {
    const struct pe_machine *machine = walk->machine;
    if (!is_known(&frame->registers, (uint64_t)machine->sp)) return PE_STOP_NO_RULE;
    uint64_t saved = frame->registers.values[machine->sp] + (uint64_t)machine->signal_registers_at;
    for (int number = 0; number <= machine->pc; number++, saved += WORD) {
        uint64_t value;
        if (read_stack(&walk->stack, saved, WORD, &value)) return PE_STOP_COPY_TOO_SHORT;
        set_register(&frame->registers, number, value);
    }
    return resume_at(walk, frame, frame->registers.values[machine->pc]);
}

/* The handler has returned to the trampoline's start, which the link register keeps until the kernel restores it. */
int has_run_trampoline(struct stack_walk *walk, const struct stack_frame *frame, const struct pe_module *module) {
    const struct pe_machine *machine = walk->machine;
    const struct registers *registers = &frame->registers;
    uint64_t size = module->signal_return.end - module->signal_return.start - 1, link; /* the span starts a byte early */
    return is_known(registers, (uint64_t)machine->link) && find_return_address(walk, registers->values[machine->link], &link) &&
           link + size == registers->values[machine->pc];
}

/* Whether there is another return address in the place where a call leaves it, as at a function's start and end. */
static int may_be_outside_frame(struct stack_walk *walk, const struct stack_frame *frame, uint64_t recorded_return) {
    const struct pe_machine *machine = walk->machine;
    const struct registers *registers = &frame->registers;
    if (frame->kind != INSTRUCTION_POINTER) return 0;
    uint64_t word, address;
    if (machine->link >= 0)
        word = registers->values[machine->link];
    else if (read_stack(&walk->stack, registers->values[machine->sp], WORD, &word))
        return 1;
    return word != recorded_return && find_return_address(walk, word, &address);
}

static int is_in_framed_code(const struct pe_module *module, uint64_t offset) {
    size_t low = 0, high = module->n_framed_spans;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (module->framed_code[middle].start <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low && offset < module->framed_code[low - 1].end;
}

static int may_hold_return_address(struct stack_walk *walk, uint64_t start, uint64_t end) {
    uint64_t word, address;
    for (uint64_t slot = end; slot - start >= WORD;) {
        slot -= WORD;
        if (read_stack(&walk->stack, slot, WORD, &word) || find_return_address(walk, word, &address)) return 1;
    }
    return 0;
}

/* A function that has made no frame record leaves fp as its caller had it, and following that would skip the caller.
 * Its own return address is then below the record. But so are old ones in many a frame, and then its code decides. */
static int may_lack_record(struct stack_walk *walk, const struct stack_frame *frame, struct pe_module *module,
                           uint64_t offset) {
    const uint64_t *values = frame->registers.values;
    if (is_in_framed_code(module, offset)) return 0;
    if (!may_hold_return_address(walk, values[walk->machine->sp], values[walk->machine->fp])) return 0;
    if (!module->is_framed_code_read) ask_for_module(walk, module);
    return 1;
}

/* A call that this function has made would have left an address of its own in the link register. So one of another
 * module is its return address. This is what leads out of arm64's vDSO, which has no rules. */
static int is_link_its_return(struct stack_walk *walk, const struct stack_frame *frame, const struct pe_module *module) {
    const struct pe_machine *machine = walk->machine;
    uint64_t address;
    return machine->link >= 0 && frame->kind == INSTRUCTION_POINTER &&
           is_known(&frame->registers, (uint64_t)machine->link) &&
           find_return_address(walk, frame->registers.values[machine->link], &address) &&
           code_at(walk, address - 1)->module != module;
}

static int step_by_link(struct stack_walk *walk, struct stack_frame *frame) {
    const struct pe_machine *machine = walk->machine;
    struct registers *registers = &frame->registers;
    uint64_t fp = registers->values[machine->fp], link = registers->values[machine->link], word, recorded;
    registers->known = 0;
    return_to(walk, frame, link);
    int has_own_record = !read_stack(&walk->stack, fp + WORD, WORD, &word) &&
                         find_return_address(walk, word, &recorded) && recorded == registers->values[machine->pc];
    if (has_own_record && read_stack(&walk->stack, fp, WORD, &fp)) return PE_STOP_COPY_TOO_SHORT;
    set_register(registers, machine->fp, fp);
    return 0;
}

/* A frame record is two words: the caller's fp, and the return address. */
int step_by_frame_pointer(struct stack_walk *walk, struct stack_frame *frame, struct pe_module *module, uint64_t offset) {
    const struct pe_machine *machine = walk->machine;
    struct registers *registers = &frame->registers;
    if (!is_known(registers, (uint64_t)machine->fp)) return PE_STOP_NO_RULE;
    if (is_link_its_return(walk, frame, module)) return step_by_link(walk, frame);
    uint64_t fp = registers->values[machine->fp];
    if (!fp && module->keeps_frame_pointers) return PE_STOP_COMPLETE;

    /* While sp is unknown, its value is still a bound below which no caller's frame can be. */
    uint64_t lowest = registers->values[machine->sp];
    if (fp % WORD || fp < lowest || fp - lowest > LARGEST_USUAL_STACK) return PE_STOP_NO_RULE;
    uint64_t caller_fp, word;
    if (read_stack(&walk->stack, fp, WORD, &caller_fp) || read_stack(&walk->stack, fp + WORD, WORD, &word))
        return PE_STOP_COPY_TOO_SHORT;
    int is_trusted = module->keeps_frame_pointers || module->state == PE_MODULE_JIT;
    if (!is_trusted && (may_be_outside_frame(walk, frame, word) || may_lack_record(walk, frame, module, offset)))
        return PE_STOP_NO_RULE;

    /* Nothing says where this function has saved the other registers. */
    registers->known = 0;
    set_register(registers, machine->fp, caller_fp);
    set_register(registers, machine->sp, fp + 2 * WORD);
    if (!machine->is_record_on_top) forget_register(registers, machine->sp);
    return return_to(walk, frame, word);
}
