/* The memory that the agent in a Python process shares with one Sampler.
 *
 * Each sample of that process sends its thread a SIGTRAP. The agent's handler then answers with the Python stack,
 * before the thread runs any more of the program. So a sample belongs to its thread's first answer after it. */
#pragma once
#include "python_stack.h"

enum { CHANNEL_RING_SIZE = 512 << 10, CHANNEL_KNOWN_FUNCTIONS = 8192, CHANNEL_CPUS = 256 };
/* The agent asks for the traps to be switched off, and waits for that. */
enum { REQUEST_NONE, REQUEST_EXEC, REQUEST_OVERRUN };

struct python_channel {
    /* The agent sets these before the Sampler sees the channel. */
    struct pe_interpreter interpreter;
    int64_t clock_offset; /* of its time namespace */

    /* The Sampler sets these. */
    int32_t sampler_pid;
    uint32_t max_undrained; /* a thread waits when more of its CPU's samples may be in the kernel's ring */
    uint32_t may_echo;      /* the kernel's return from a handler may itself cause the event */
    uint32_t is_sampling, is_closed;
    uint32_t granted;

    uint32_t request;
    uint32_t running_handlers;
    struct reading_permit permit;
    /* The agent counts the traps on each CPU. The Sampler says how many it has drained, and wakes who waits for that. */
    uint32_t trapped[CHANNEL_CPUS], drained[CHANNEL_CPUS];
    uint32_t waiters;
    uint32_t is_drain_stuck; /* a thread has waited in vain, and none waits again before the next drain */
    uint64_t stuck_end;      /* the same for room here: none waits while the room still ends at this position */
    uint64_t last_drop_time; /* when an answer last found no room */

    /* Any thread reserves room by moving `head`, and sets the type of its message last. The Sampler zeroes what it has
     * read, and then moves `tail`. */
    uint64_t head, tail;
    uint64_t known[CHANNEL_KNOWN_FUNCTIONS]; /* some of the functions whose names have been sent */
    unsigned char ring[CHANNEL_RING_SIZE];
};

enum { MESSAGE_UNFINISHED, MESSAGE_PADDING, MESSAGE_ANSWER, MESSAGE_FUNCTION };
/* A message is whole words, and never wraps around the end of the ring. */
struct message {
    uint32_t type, size;
};

enum {
    ANSWER_UNKNOWN = 1, /* the stack could not be read, or the thread had run on with the signal blocked */
    ANSWER_CUT = 2,
    ANSWER_ECHO = 4,    /* the handler itself had caused the sample */
    ANSWER_OUTSIDE = 8, /* another thread has read it */
};
struct python_answer {
    struct message message;
    uint32_t tid;
    uint16_t flags, n_words;
    uint64_t begin, end; /* of the handler, on the clock of the samples */
    uint64_t sp;         /* of the code that it has interrupted */
    uint64_t words[];
};

/* A recording stores its Python functions in this form too, so docs/files.md specifies it. */
struct function_message {
    struct message message;
    uint64_t word;
    int32_t first_line;
    uint16_t name_size, file_size;
    uint8_t name_character_size, file_character_size, padding[6];
    unsigned char text[];
};

static inline size_t function_message_size(const struct python_function *function) {
    return (sizeof(struct function_message) + function->name.size + function->file.size + 7) & ~(size_t)7;
}

static inline void copy_text(struct python_reader *reader, struct python_text text, unsigned char *to) {
    memmove(to, view_memory(reader, text.address, text.size, to), text.size);
}

/* Fills in all but the type and the size. */
static inline void fill_function_message(struct python_reader *reader, const struct python_function *function,
                                         struct function_message *message) {
    message->word = function->word;
    message->first_line = function->first_line;
    message->name_size = (uint16_t)function->name.size;
    message->file_size = (uint16_t)function->file.size;
    message->name_character_size = (uint8_t)function->name.character_size;
    message->file_character_size = (uint8_t)function->file.character_size;
    copy_text(reader, function->name, message->text);
    copy_text(reader, function->file, message->text + function->name.size);
}
