/* Reading the Python stack of a thread that stands still. It is safe in a signal handler, and trusts no byte.
 *
 * A stack is a list of words, innermost first. The word of a frame is that of its function plus its line. The word of
 * a function comes from its name, its file and its first line, and not from an address. So it is the same in every
 * process, and a code object that takes the place of a freed one gets its own.
 *
 * After the frames that one run of the interpreter's loop has, there is an anchor: an address in that run's frame on
 * the C stack. It says where those frames belong among the native ones. */
#pragma once
#include <stddef.h>
#include <string.h>

#include "python_layout.h"

/* No architecture has addresses with these top bits. */
#define PYTHON_TAG UINT64_C(0x7000000000000000)
static inline int is_python_frame(uint64_t word) { return word >> 60 == PYTHON_TAG >> 60; }

enum { MAX_PYTHON_FRAMES = 2048, MAX_PYTHON_WORDS = 2 * MAX_PYTHON_FRAMES, MAX_TEXT_BYTES = 1024 };

/* The characters of a str, cut to MAX_TEXT_BYTES. */
struct python_text {
    uint64_t address;
    uint32_t size, character_size;
};
struct python_function {
    uint64_t word;
    int32_t first_line;
    struct python_text name, file;
};

#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_SEQ_CST)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_SEQ_CST)
#define ADD(variable, value) __atomic_add_fetch(&(variable), value, __ATOMIC_SEQ_CST)

/* Once a thread runs on, its addresses go stale. Reading one could bring in a page that has been mapped there since,
 * and so take a fault away from the program. The Sampler therefore names the thread here before it looks at it. That
 * thread's handler withdraws the permit, and waits for the end of the system call that may be using it. */
struct reading_permit {
    uint32_t tid, tid_in_use;
};

struct python_reader {
    const struct pe_python_layout *layout;
    uint64_t code_type;
    /* With 0, memory is read directly, and the caller has to catch a fault. Otherwise the kernel reads that process. */
    int pid;
    int has_failed;
    /* It is called for each function that is met, unless it is NULL. */
    void (*notice)(struct python_reader *reader, const struct python_function *function);
    void *context;
    struct reading_permit *permit; /* unless it is NULL, reading fails once this has been withdrawn */
};

/* Gives those bytes, in `room` if they had to be copied. After a failure they are zeros. */
const unsigned char *view_memory(struct python_reader *reader, uint64_t address, size_t size, unsigned char *room);

static inline uint64_t read_number(struct python_reader *reader, uint64_t address, size_t size) {
    unsigned char room[8];
    uint64_t number = 0;
    memcpy(&number, reader->pid ? view_memory(reader, address, size, room) : (const void *)(uintptr_t)address, size);
    return number;
}
static inline uint64_t read_pointer(struct python_reader *reader, uint64_t address) {
    return read_number(reader, address, 8);
}

/* python_code.c reads code objects. Both set `has_failed` if it is none. */
struct python_function read_function(struct python_reader *reader, uint64_t code);
/* The line of the instruction with that number. It is at least 1. */
uint32_t read_line(struct python_reader *reader, uint64_t code, int32_t first_line, int64_t instruction);

/* Their last steps, for what has been copied out of a code object. The first sets the word, and calls `notice`. */
void name_function(struct python_reader *reader, struct python_function *function);
struct line_table {
    uint64_t address, size;
    int is_cut; /* then the line of an instruction beyond its end is 0 */
};
uint32_t line_in_table(struct python_reader *reader, struct line_table lines, int32_t first_line, int64_t instruction);

/* How many words read_python_stack needs at most for that PyThreadState. */
size_t measure_python_stack(struct python_reader *reader, uint64_t thread);
/* Returns how many words it has written. `is_cut` says whether outer frames found no room. */
size_t read_python_stack(struct python_reader *reader, uint64_t thread, uint64_t *words, size_t capacity, int *is_cut);
