/* Running a function's call frame program up to an address, which gives the rule that holds there. */
#include "cfi.h"

/* DWARF's DW_CFA_ codes. The first three have their operand in the low six bits. */
enum {
    ADVANCE = 0x40, OFFSET = 0x80, RESTORE = 0xc0, LOW_BITS = 0x3f,
    NOP = 0, SET_LOCATION, ADVANCE_1, ADVANCE_2, ADVANCE_4, OFFSET_EXTENDED, RESTORE_EXTENDED, MAKE_UNDEFINED,
    SAME_VALUE, REGISTER, REMEMBER_STATE, RESTORE_STATE, DEFINE_CFA, DEFINE_CFA_REGISTER, DEFINE_CFA_OFFSET,
    DEFINE_CFA_EXPRESSION, EXPRESSION, OFFSET_SIGNED, DEFINE_CFA_SIGNED, DEFINE_CFA_OFFSET_SIGNED, VALUE_OFFSET,
    VALUE_OFFSET_SIGNED, VALUE_EXPRESSION,
    TOGGLE_SIGNING_WITH_PC = 0x2c, TOGGLE_SIGNING, ARGUMENTS_SIZE, NEGATIVE_OFFSET,
};
enum { MAX_REMEMBERED = 16 };

struct row {
    uint64_t cfa_register, cfa_offset;
    size_t cfa_expression; /* 0 if the CFA is a register plus an offset */
    struct register_rule registers[PE_N_REGISTERS];
};

struct run {
    const struct pe_frame_table *table;
    const struct common_entry *common;
    struct cursor program;
    uint64_t location;
    struct row row, initial, remembered[MAX_REMEMBERED];
    size_t n_remembered;
};

static int fits_operand(uint64_t value) { return sign_extended(value & UINT32_MAX, 32) == value; }

/* Rules for vector registers and the like are dropped: no caller is found through those. */
static void set_rule(struct run *run, uint64_t number, enum recipe recipe, uint64_t operand) {
    if (number >= PE_N_REGISTERS) return;
    if (!fits_operand(operand)) run->program.failed = 1;
    run->row.registers[number] = (struct register_rule){(uint8_t)number, (uint8_t)recipe, (int32_t)operand};
}

static void restore_rule(struct run *run, uint64_t number) {
    if (number < PE_N_REGISTERS) run->row.registers[number] = run->initial.registers[number];
}

static size_t pass_expression(struct cursor *program) {
    size_t offset = program->at;
    skip_bytes(program, read_uleb(program));
    return offset;
}

/* The instructions whose first operand is a register. Returns 0 for any other. */
static int change_register(struct run *run, unsigned code) {
    struct cursor *program = &run->program;
    uint64_t number = read_uleb(program), factor = run->common->data_factor;
    switch (code) {
    case OFFSET_EXTENDED: set_rule(run, number, SAVED_AT_OFFSET, read_uleb(program) * factor); break;
    case OFFSET_SIGNED: set_rule(run, number, SAVED_AT_OFFSET, read_sleb(program) * factor); break;
    case NEGATIVE_OFFSET: set_rule(run, number, SAVED_AT_OFFSET, -read_uleb(program) * factor); break;
    case VALUE_OFFSET: set_rule(run, number, IS_OFFSET, read_uleb(program) * factor); break;
    case VALUE_OFFSET_SIGNED: set_rule(run, number, IS_OFFSET, read_sleb(program) * factor); break;
    case RESTORE_EXTENDED: restore_rule(run, number); break;
    case MAKE_UNDEFINED: set_rule(run, number, UNDEFINED, 0); break;
    case SAME_VALUE: set_rule(run, number, UNCHANGED, 0); break;
    case REGISTER: set_rule(run, number, IN_REGISTER, read_uleb(program)); break;
    case EXPRESSION: set_rule(run, number, SAVED_AT_EXPRESSION, pass_expression(program)); break;
    case VALUE_EXPRESSION: set_rule(run, number, IS_EXPRESSION, pass_expression(program)); break;
    case DEFINE_CFA: case DEFINE_CFA_SIGNED: case DEFINE_CFA_REGISTER:
        run->row.cfa_register = number;
        run->row.cfa_expression = 0;
        if (code == DEFINE_CFA) run->row.cfa_offset = read_uleb(program);
        if (code == DEFINE_CFA_SIGNED) run->row.cfa_offset = read_sleb(program) * factor;
        break;
    default: return 0;
    }
    return 1;
}

static int execute(struct run *run) {
    struct cursor *program = &run->program;
    const struct common_entry *common = run->common;
    unsigned code = (unsigned)read_unsigned(program, 1), low = code & LOW_BITS;
    switch (code > LOW_BITS ? code - low : code) {
    case ADVANCE: run->location += low * common->code_factor; break;
    case ADVANCE_1: run->location += read_unsigned(program, 1) * common->code_factor; break;
    case ADVANCE_2: run->location += read_unsigned(program, 2) * common->code_factor; break;
    case ADVANCE_4: run->location += read_unsigned(program, 4) * common->code_factor; break;
    case SET_LOCATION: run->location = read_encoded_address(program, run->table, common->address_encoding); break;
    case OFFSET: set_rule(run, low, SAVED_AT_OFFSET, read_uleb(program) * common->data_factor); break;
    case RESTORE: restore_rule(run, low); break;
    case DEFINE_CFA_OFFSET: run->row.cfa_offset = read_uleb(program); break;
    case DEFINE_CFA_OFFSET_SIGNED: run->row.cfa_offset = read_sleb(program) * common->data_factor; break;
    case DEFINE_CFA_EXPRESSION: run->row.cfa_expression = pass_expression(program); break;
    case REMEMBER_STATE:
        if (run->n_remembered == MAX_REMEMBERED) return 0;
        run->remembered[run->n_remembered++] = run->row;
        break;
    case RESTORE_STATE:
        if (!run->n_remembered) return 0;
        run->row = run->remembered[--run->n_remembered];
        break;
    case ARGUMENTS_SIZE: read_uleb(program); break;
    /* The walk takes the signature off every return address, so it need not know which are signed. */
    case NOP: case TOGGLE_SIGNING: case TOGGLE_SIGNING_WITH_PC: break;
    default: return change_register(run, code);
    }
    return 1;
}

static int run_until(struct run *run, struct cursor program, uint64_t address, long *steps) {
    run->program = program;
    while (has_more(&run->program) && run->location <= address)
        if (--*steps < 0 || !execute(run)) return 0;
    return !run->program.failed;
}

int find_rule(struct pe_frame_table *table, uint64_t address, struct rule *rule, long *steps) {
    struct function_entry entry;
    if (!find_function_entry(table, address, &entry)) return 0;
    /* The remembered rows are large, and are written before they are read. */
    struct run run;
    run.table = table;
    run.common = &entry.common;
    run.location = entry.start;
    run.n_remembered = 0;
    run.initial = run.row = (struct row){.cfa_register = PE_N_REGISTERS};
    if (!run_until(&run, entry.common.program, address, steps)) return 0;
    run.initial = run.row;
    if (!run_until(&run, entry.program, address, steps)) return 0;

    const struct row *row = &run.row;
    if (row->cfa_expression && fits_operand(row->cfa_expression))
        rule->cfa = (struct register_rule){0, IS_EXPRESSION, (int32_t)row->cfa_expression};
    else if (!row->cfa_expression && row->cfa_register < PE_N_REGISTERS && fits_operand(row->cfa_offset))
        rule->cfa = (struct register_rule){(uint8_t)row->cfa_register, IS_OFFSET, (int32_t)row->cfa_offset};
    else
        return 0;
    rule->table = table;
    rule->return_register = (uint8_t)entry.common.return_register;
    rule->is_signal_frame = (uint8_t)entry.common.is_signal_frame;
    rule->n_changed = 0;
    for (size_t number = 0; number < PE_N_REGISTERS; number++)
        if (row->registers[number].recipe != UNCHANGED) rule->changed[rule->n_changed++] = row->registers[number];
    return 1;
}
