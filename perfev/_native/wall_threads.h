/* What wall.h hides. wall.c has the accounts of the threads' time, and wall_stacks.c the reading of their stacks. */
#pragma once
#include "processes.h"
#include "python_processes.h"
#include "wall.h"

struct waiting_stack {
    uint64_t read_from, read_until;
    int is_blocked; /* and not just waiting for a CPU */
    size_t length;
    uint64_t words[]; /* as in a sample's call chain */
};

/* What the thread that unwinds lends. */
struct wall_tools {
    struct pe_unwinder *unwinder;
    struct processes *processes;
    struct pe_python *python; /* or NULL */
    size_t max_frames;
    void (*pass_on)(void *context, const void *record, size_t size);
    void *context;
};

struct stack_room {
    unsigned char copy[1 << 16];
    uint64_t native[PE_MAX_CHAIN_WORDS], frame_ends[PE_MAX_CHAIN_WORDS], merged[PE_MAX_CHAIN_WORDS];
    union {
        struct python_answer answer;
        uint64_t words[sizeof(struct python_answer) / 8 + MAX_PYTHON_WORDS];
    } python;
};

uint64_t wall_now(const struct pe_wall_settings *settings);

struct stack_request {
    uint32_t pid, tid;
    int must_be_blocked;
};
/* Sets `*stack`, which is to be freed, unless it returns PE_NEEDS_MODULE or the thread is not as it must be. */
int read_waiting_stack(const struct pe_wall_settings *settings, const struct wall_tools *tools, struct stack_room *room,
                       struct stack_request request, struct waiting_stack **stack);

/* The thread that unwinds calls these, with the records in time order. */
void wall_connect(struct pe_wall *wall, const struct wall_tools *tools);
uint64_t wall_time(const struct pe_wall *wall);
void wall_follow_sample(struct pe_wall *wall, uint32_t pid, uint32_t tid, uint64_t time, uint64_t period);
/* Returns whether the record goes into the recording. */
int wall_follow_record(struct pe_wall *wall, const unsigned char *record, size_t size, uint64_t time);
/* All records from before that time have been followed. After PE_NEEDS_MODULE it is to be called again. */
int wall_tick(struct pe_wall *wall, uint64_t time);
