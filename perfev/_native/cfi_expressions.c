/* DWARF expressions, which describe PLT stubs, signal frames and frames that realign the stack. */
#include "cfi.h"

/* DWARF's DW_OP_ codes, as far as they may occur in call frame information and need no relocation. */
enum {
    DEREFERENCE = 0x06, CONSTANT_U8 = 0x08, CONSTANT_S64 = 0x0f, CONSTANT_ULEB, CONSTANT_SLEB, DUPLICATE, DROP, OVER,
    PICK, SWAP, ROTATE, ABSOLUTE = 0x19, AND, DIVIDE, MINUS, MODULO, MULTIPLY, NEGATE, NOT, OR, PLUS, PLUS_CONSTANT,
    SHIFT_LEFT, SHIFT_RIGHT, SHIFT_RIGHT_SIGNED, XOR, BRANCH, EQUAL, AT_LEAST, GREATER, AT_MOST, LESS, UNEQUAL, JUMP,
    LITERAL_0, LITERAL_31 = 0x4f, REGISTER_0_PLUS = 0x70, REGISTER_31_PLUS = 0x8f, REGISTER_PLUS = 0x92,
    DEREFERENCE_SIZED = 0x94, NOP = 0x96,
};
enum { MAX_VALUES = 64, MAX_OPERATIONS = 1000 };

struct evaluation {
    struct cursor code; /* anything wrong sets its `failed` */
    size_t start;
    const struct registers *registers;
    const struct stack_copy *stack;
    uint64_t values[MAX_VALUES];
    size_t depth;
    int lacks_memory;
};

static uint64_t fail(struct evaluation *state) {
    state->code.failed = 1;
    return 0;
}

static void push(struct evaluation *state, uint64_t value) {
    if (state->depth == MAX_VALUES)
        fail(state);
    else
        state->values[state->depth++] = value;
}

static uint64_t pop(struct evaluation *state) { return state->depth ? state->values[--state->depth] : fail(state); }

static uint64_t peek(struct evaluation *state, uint64_t below_top) {
    return below_top < state->depth ? state->values[state->depth - 1 - below_top] : fail(state);
}

/* Moves the top value down past so many others. */
static void bury(struct evaluation *state, size_t count) {
    if (state->depth <= count) {
        fail(state);
        return;
    }
    uint64_t *place = &state->values[state->depth - 1 - count], top = place[count];
    memmove(place + 1, place, count * sizeof *place);
    *place = top;
}

static void push_register(struct evaluation *state, uint64_t number) {
    uint64_t offset = read_sleb(&state->code);
    push(state, is_known(state->registers, number) ? state->registers->values[number] + offset : fail(state));
}

static void dereference(struct evaluation *state, uint64_t size) {
    uint64_t address = pop(state), value = 0;
    if (size != 1 && size != 2 && size != 4 && size != 8) fail(state);
    if (state->code.failed) return;
    state->lacks_memory = read_stack(state->stack, address, (size_t)size, &value) != FOUND;
    push(state, state->lacks_memory ? fail(state) : value);
}

static void jump_if(struct evaluation *state, int is_taken) {
    uint64_t distance = read_signed(&state->code, 2), target = state->code.at + distance;
    if (!is_taken) return;
    if (target < state->start || target > state->code.end)
        fail(state);
    else
        state->code.at = (size_t)target;
}

static uint64_t combine(struct evaluation *state, unsigned code) {
    uint64_t b = pop(state), a = pop(state);
    int64_t signed_a = (int64_t)a, signed_b = (int64_t)b;
    switch (code) {
    case AND: return a & b;
    case OR: return a | b;
    case XOR: return a ^ b;
    case PLUS: return a + b;
    case MINUS: return a - b;
    case MULTIPLY: return a * b;
    case MODULO: return b ? a % b : fail(state);
    case DIVIDE:
        if (signed_b == -1) return -a; /* dividing the lowest number by it would trap */
        return b ? (uint64_t)(signed_a / signed_b) : fail(state);
    case SHIFT_LEFT: return b < 64 ? a << b : 0;
    case SHIFT_RIGHT: return b < 64 ? a >> b : 0;
    case SHIFT_RIGHT_SIGNED: return (uint64_t)(signed_a >> (b < 64 ? b : 63));
    case EQUAL: return a == b;
    case UNEQUAL: return a != b;
    case AT_LEAST: return signed_a >= signed_b;
    case GREATER: return signed_a > signed_b;
    case AT_MOST: return signed_a <= signed_b;
    case LESS: return signed_a < signed_b;
    }
    return fail(state);
}

static void operate(struct evaluation *state) {
    struct cursor *operands = &state->code;
    unsigned code = (unsigned)read_unsigned(operands, 1);
    switch (code) {
    case LITERAL_0 ... LITERAL_31: push(state, code - LITERAL_0); break;
    case CONSTANT_U8 ... CONSTANT_S64: { /* an unsigned and a signed one for each size */
        size_t size = (size_t)1 << (code - CONSTANT_U8) / 2;
        push(state, code % 2 ? read_signed(operands, size) : read_unsigned(operands, size));
        break;
    }
    case CONSTANT_ULEB: push(state, read_uleb(operands)); break;
    case CONSTANT_SLEB: push(state, read_sleb(operands)); break;
    case REGISTER_0_PLUS ... REGISTER_31_PLUS: push_register(state, code - REGISTER_0_PLUS); break;
    case REGISTER_PLUS: push_register(state, read_uleb(operands)); break;
    case DEREFERENCE: dereference(state, 8); break;
    case DEREFERENCE_SIZED: dereference(state, read_unsigned(operands, 1)); break;
    case DUPLICATE: push(state, peek(state, 0)); break;
    case OVER: push(state, peek(state, 1)); break;
    case PICK: push(state, peek(state, read_unsigned(operands, 1))); break;
    case DROP: pop(state); break;
    case SWAP: bury(state, 1); break;
    case ROTATE: bury(state, 2); break;
    case ABSOLUTE:
        if ((int64_t)peek(state, 0) < 0) push(state, -pop(state));
        break;
    case NEGATE: push(state, -pop(state)); break;
    case NOT: push(state, ~pop(state)); break;
    case PLUS_CONSTANT: push(state, pop(state) + read_uleb(operands)); break;
    case JUMP: jump_if(state, 1); break;
    case BRANCH: jump_if(state, pop(state) != 0); break;
    case NOP: break;
    default: push(state, combine(state, code));
    }
}

enum outcome evaluate_expression(const struct pe_frame_table *table, size_t offset, const struct registers *registers,
                                 const struct stack_copy *stack, const uint64_t *cfa, uint64_t *result, long *steps) {
    struct cursor cursor = cursor_in(table, offset);
    struct evaluation state = {.code = read_block(&cursor, read_uleb(&cursor)), .registers = registers, .stack = stack};
    state.start = state.code.at;
    if (cfa) push(&state, *cfa);
    for (int operations = 0; has_more(&state.code); operations++) {
        if (operations == MAX_OPERATIONS || --*steps < 0) return NOT_FOUND;
        operate(&state);
    }
    *result = pop(&state);
    if (state.lacks_memory) return NOT_COPIED;
    return state.code.failed ? NOT_FOUND : FOUND;
}
