/* Call frame information: the tables in which a compiler says how to get from each instruction to its caller.
 *
 * cfi_entries.c finds the entry for an address, cfi_rules.c runs its program to get the rule at that address, and
 * cfi_expressions.c evaluates the parts of a rule that are expressions. The CFA is the caller's stack pointer. */
#pragma once
#include "cursor.h"
#include "unwind.h"

static inline struct cursor cursor_in(const struct pe_frame_table *table, size_t offset) {
    return (struct cursor){table->bytes, offset, table->size, is_foreign_order(table->big_endian), 0};
}

/* What the entries of many functions share, which DWARF calls a CIE. */
struct common_entry {
    size_t offset;
    uint64_t code_factor, data_factor, return_register;
    unsigned address_encoding;
    int is_valid, has_augmentation, is_signal_frame;
    struct cursor program;
};
/* The entry of one function, which DWARF calls an FDE. */
struct function_entry {
    struct common_entry common;
    uint64_t start, size;
    struct cursor program;
};
int find_function_entry(struct pe_frame_table *table, uint64_t address, struct function_entry *entry);
uint64_t read_encoded_address(struct cursor *cursor, const struct pe_frame_table *table, unsigned encoding);

/* How the caller's value of a register is found. The operand of an expression is its offset in the table. */
enum recipe { UNCHANGED, UNDEFINED, SAVED_AT_OFFSET, IS_OFFSET, IN_REGISTER, SAVED_AT_EXPRESSION, IS_EXPRESSION };
struct register_rule {
    uint8_t number, recipe;
    int32_t operand;
};
struct rule {
    const struct pe_frame_table *table;
    struct register_rule cfa; /* IS_OFFSET from the register `number`, or IS_EXPRESSION */
    uint8_t return_register, is_signal_frame, n_changed;
    struct register_rule changed[PE_N_REGISTERS];
};
/* Each instruction that is run takes one of `steps`. Returns 0 if there is no sound rule, or no step is left. */
int find_rule(struct pe_frame_table *table, uint64_t address, struct rule *rule, long *steps);

struct registers {
    uint64_t values[PE_N_REGISTERS];
    uint64_t known; /* a bit for each */
};

static inline int is_known(const struct registers *registers, uint64_t number) {
    return number < PE_N_REGISTERS && (registers->known >> number & 1);
}

static inline void set_register(struct registers *registers, int number, uint64_t value) {
    registers->values[number] = value;
    registers->known |= UINT64_C(1) << number;
}

static inline void forget_register(struct registers *registers, int number) {
    registers->known &= ~(UINT64_C(1) << number);
}

struct stack_copy {
    const unsigned char *bytes;
    uint64_t address;
    size_t size;
    int swap;
};

enum outcome { FOUND, NOT_COPIED, NOT_FOUND };

static inline enum outcome read_stack(const struct stack_copy *stack, uint64_t address, size_t size, uint64_t *value) {
    uint64_t offset = address - stack->address;
    if (offset > stack->size || size > stack->size - offset) return NOT_COPIED;
    struct cursor cursor = {stack->bytes, (size_t)offset, stack->size, stack->swap, 0};
    *value = read_unsigned(&cursor, size);
    return FOUND;
}

/* The expression starts with `*cfa` on its stack, unless that is NULL. */
enum outcome evaluate_expression(const struct pe_frame_table *table, size_t offset, const struct registers *registers,
                                 const struct stack_copy *stack, const uint64_t *cfa, uint64_t *result, long *steps);
