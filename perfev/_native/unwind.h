/* The unwinder, which finds the callers in a copy of a thread's stack.
 *
 * It does no I/O. It is handed the tables of each file and the bytes of the stack, and trusts neither. When it lacks
 * something it says so, and the caller supplies that and calls again. One thread at a time may use an unwinder and
 * the modules and spaces that go with it. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "decode.h"

/* Registers go by their DWARF numbers. */
enum { PE_N_REGISTERS = 33, PE_MAX_ADDRESS_WIDTHS = 8, PE_MAX_FRAMES = 4096 };

/* All that differs between architectures; perfev/unwinding/machines.py fills it in. */
struct pe_machine {
    int8_t sampled_as[PE_N_REGISTERS]; /* each register's bit in sample_regs_user, or -1 */
    int pc, sp, fp;
    int first_argument;      /* of a system call */
    int link;                /* the register that a call puts the return address in, or -1 if it pushes it */
    int is_record_on_top;    /* whether the caller's sp is right above the frame record that fp points to */
    int max_stub_pushes;     /* how many words a PLT stub pushes on its way to the dynamic linker */
    int signal_registers_at; /* where a signal frame has the registers, in order, if its trampoline has no rule */
    uint8_t address_widths[PE_MAX_ADDRESS_WIDTHS]; /* widest first, and then 0; the bits above may be a signature */
};

struct pe_span {
    uint64_t start, end;
};
struct pe_code_segment {
    uint64_t offset, size, address;
};
/* An .eh_frame or .debug_frame section. The index is made on first use. */
struct pe_frame_table {
    const unsigned char *bytes;
    size_t size;
    uint64_t address;
    int is_debug_frame, big_endian;
    int is_indexed;
    struct pe_frame_entry *index;
    size_t n_entries;
};

enum { PE_MODULE_UNREAD, PE_MODULE_READ, PE_MODULE_MISSING, PE_MODULE_JIT };
enum { PE_N_FRAME_TABLES = 2, PE_MAX_STUB_SECTIONS = 6 };

/* One file of code, at the addresses that its own tables use. It must outlive every unwinder that has seen it. */
struct pe_module {
    int state;
    const struct pe_code_segment *segments;
    size_t n_segments;
    struct pe_frame_table tables[PE_N_FRAME_TABLES];
    struct pe_span stubs[PE_MAX_STUB_SECTIONS]; /* code that has no frame of its own, and may have no rule */
    struct pe_span signal_return;
    uint64_t entry_point;
    int keeps_frame_pointers; /* it is known to, and then a frame pointer of 0 ends the stack */
    /* The offsets in the file at which a function has set the frame pointer, in order. Few walks need them. */
    int is_framed_code_read;
    const struct pe_span *framed_code;
    size_t n_framed_spans;
};
void pe_module_free_indexes(struct pe_module *module);

/* An address in this range is at the offset `address - bias` of the module's file. Without a module, it is no code. */
struct pe_region {
    uint64_t start, end, bias;
    struct pe_module *module;
};
/* An address space. Outside its regions there is no code, or if it `is_partial`, the caller is asked. */
struct pe_space {
    struct pe_region *regions;
    size_t count, capacity;
    int is_partial;
};
/* The new region covers what was there. Returns 0 or -ENOMEM. */
int pe_space_assign(struct pe_space *space, const struct pe_region *region);
void pe_space_clear(struct pe_space *space);

/* Why a walk stopped. These numbers are stored in recordings.
 *
 * A chain has the form of the kernel's: the marker PERF_CONTEXT_USER comes before each instruction pointer, and any
 * other address is a return address. It ends with as many more of those markers as the number of its stop. */
enum {
    PE_STOP_COMPLETE = 1,
    PE_STOP_COPY_TOO_SHORT = 2,
    PE_STOP_FILE_MISSING = 3,
    PE_STOP_NO_RULE = 4,
    PE_STOP_TOO_DEEP = 5,
    PE_STOP_ARCHITECTURE = 6,
};
enum { PE_MAX_CHAIN_WORDS = 4112 };

/* What a call can ask for. Of a module that has been read, it is the framed code that is needed. */
enum { PE_UNWOUND, PE_NEEDS_REGION, PE_NEEDS_MODULE, PE_NEEDS_ROOM };

struct pe_unwinder {
    struct pe_machine machine;
    struct pe_cached_rule *cache;
    uint64_t needed_address;         /* after PE_NEEDS_REGION */
    struct pe_module *needed_module; /* after PE_NEEDS_MODULE */
};
/* Returns 0 or -ENOMEM. */
int pe_unwinder_open(struct pe_unwinder *unwinder);
void pe_unwinder_close(struct pe_unwinder *unwinder);

/* The chains of many samples, end to end. Chain i is from offsets[i] to offsets[i + 1]. */
struct pe_chains {
    uint64_t *words;
    size_t capacity;
    int64_t *offsets;
    size_t done;
};
/* Goes on from sample `chains->done`. Sample i is in spaces[space_numbers[i]]. One whose number is negative, or that
 * has no user registers, gets an empty chain. */
int pe_unwind_samples(struct pe_unwinder *unwinder, const struct pe_decoder *decoder, const struct pe_places *places,
                      const struct pe_space *spaces, const int32_t *space_numbers, struct pe_chains *chains);
