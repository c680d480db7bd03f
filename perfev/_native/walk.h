/* Walking up one stack. walk.c has the loop, and steps.c the ways to get from a frame to its caller. */
#pragma once
#include "cfi.h"
#include "locate.h"

#define CONTEXT_USER ((uint64_t)-512)

/* An instruction pointer is where a thread was interrupted. A return address is just after a call, and so may be in
 * the next function, or have the rule of another path. */
enum pc_kind { INSTRUCTION_POINTER, RETURN_ADDRESS };

struct stack_frame {
    struct registers registers;
    enum pc_kind kind;
};

struct stack_walk {
    struct pe_unwinder *unwinder;
    const struct pe_machine *machine;
    const struct pe_space *space;
    struct stack_copy stack;
    long steps;
    int need; /* PE_UNWOUND, or the first thing that the caller has to supply */
};

struct chain {
    uint64_t *words;
    size_t length, capacity;
    uint64_t *frame_ends; /* unless it is NULL: for each address, its caller's stack pointer, or 0 if that is unknown */
};

/* NULL if the space has no region there. */
const struct pe_region *region_at(const struct pe_space *space, uint64_t address);
/* NULL if there is no code at that address, or if the walk needs to be told. */
const struct pe_region *code_at(struct stack_walk *walk, uint64_t address);

void ask_for_module(struct stack_walk *walk, struct pe_module *module);

/* For a pc just past the module's trampoline, where another function may start. */
int has_run_trampoline(struct stack_walk *walk, const struct stack_frame *frame, const struct pe_module *module);

/* Each of these turns a frame into its caller and returns 0, or returns the PE_STOP_ reason why it cannot. */
int step_by_rule(struct stack_walk *walk, struct stack_frame *frame, const struct rule *rule);
int step_out_of_stub(struct stack_walk *walk, struct stack_frame *frame);
int step_out_of_signal(struct stack_walk *walk, struct stack_frame *frame);
int step_by_frame_pointer(struct stack_walk *walk, struct stack_frame *frame, struct pe_module *module, uint64_t offset);

/* Fills in a chain, which must have room for at least MIN_CHAIN_WORDS. Returns PE_UNWOUND or what is needed. */
enum { MIN_CHAIN_WORDS = 2 + PE_STOP_ARCHITECTURE };
int walk_stack(struct pe_unwinder *unwinder, const struct pe_space *space, const struct registers *registers,
               const struct stack_copy *stack, size_t max_frames, struct chain *chain);
void end_chain(struct chain *chain, int stop);

/* As walk_stack, for a sample whose fields have been located. */
int unwind_sample(struct pe_unwinder *unwinder, const struct pe_space *space, const struct pe_layout *layout,
                  const unsigned char *record, const struct fields *fields, int swap, size_t max_frames,
                  struct chain *chain);
struct user_state {
    struct stack_copy stack;
    uint64_t first_argument; /* it means something only if the sample is in a system call */
};
/* For a sample of this machine's. */
struct user_state user_state_in_sample(const struct pe_machine *machine, const struct pe_layout *layout,
                                       const unsigned char *record, const struct fields *fields);
