/* Reading the stack of a thread that is off its CPU, with no pause and no ptrace. */
#include <stdlib.h>
#include <sys/uio.h>
#include <time.h>

#include "wall_threads.h"

uint64_t wall_now(const struct pe_wall_settings *settings) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)(time.tv_sec * INT64_C(1000000000) + time.tv_nsec - settings->clock_offset);
}

/* `sp` and `pc` are 0 unless it is blocked, and may be traced by this user. */
struct position {
    int is_blocked;
    uint64_t sp, pc;
};

static struct position position_of(struct stack_request task) {
    char text[512];
    struct position position = {0};
    if (read_task_file(task.pid, task.tid, "syscall", text, sizeof text)) {
        /* It is the word "running", or ends with those two registers. */
        char *last = strrchr(text, ' ');
        if (!last) return position;
        *last = 0;
        char *last_but_one = strrchr(text, ' ');
        position.pc = strtoull(last + 1, NULL, 16);
        position.sp = last_but_one ? strtoull(last_but_one, NULL, 16) : 0;
        position.is_blocked = position.pc != 0;
    } else if (read_task_file(task.pid, task.tid, "stat", text, sizeof text)) {
        const char *after_name = strrchr(text, ')');
        position.is_blocked = after_name && after_name[1] && after_name[2] && strchr("SDTt", after_name[2]);
    }
    return position;
}

/* The kernel copies as much as is mapped. */
static struct stack_copy copy_stack(uint32_t pid, uint64_t sp, struct stack_room *room) {
    struct iovec here = {room->copy, sizeof room->copy}, there = {(void *)(uintptr_t)sp, sizeof room->copy};
    ssize_t size = process_vm_readv((pid_t)pid, &here, 1, &there, 1, 0);
    return (struct stack_copy){room->copy, sp, size > 0 ? (size_t)size : 0, 0};
}

static const struct python_answer *read_python(const struct wall_tools *tools, struct stack_room *room,
                                               struct stack_request task, uint64_t time) {
    const struct pe_python_process *process = tools->python ? python_process_at(tools->python, task.pid, time) : NULL;
    if (!process) return NULL;
    read_from_outside(tools->python, process, task.tid, NULL, &room->python.answer);
    return room->python.answer.flags & ANSWER_UNKNOWN ? NULL : &room->python.answer;
}

/* For a thread whose registers are not known. Only the first word of a chain is not taken for a return address. */
static void add_python_frames_alone(const struct python_answer *answer, size_t max_frames, struct chain *chain) {
    size_t at = 0;
    for (; at < answer->n_words && chain->length <= max_frames; at++) {
        if (!is_python_frame(answer->words[at])) continue;
        int is_first = !chain->length;
        if (is_first) chain->words[chain->length++] = CONTEXT_USER;
        chain->words[chain->length++] = is_first ? answer->words[at] : answer->words[at] + 1;
    }
    int is_cut = at < answer->n_words || answer->flags & ANSWER_CUT;
    if (chain->length) end_chain(chain, is_cut ? PE_STOP_TOO_DEEP : PE_STOP_COMPLETE);
}

int read_waiting_stack(const struct pe_wall_settings *settings, const struct wall_tools *tools, struct stack_room *room,
                       struct stack_request request, struct waiting_stack **stack) {
    uint64_t read_from = wall_now(settings);
    struct position position = settings->has_own_proc ? position_of(request) : (struct position){0};
    if (request.must_be_blocked && !position.is_blocked) return PE_UNWOUND;
    struct stack_copy copy = position.pc ? copy_stack(request.pid, position.sp, room) : (struct stack_copy){0};
    const struct python_answer *answer = read_python(tools, room, request, read_from);
    uint64_t read_until = wall_now(settings);

    struct chain native = {room->native, 0, PE_MAX_CHAIN_WORDS, room->frame_ends};
    struct chain merged = {room->merged, 0, PE_MAX_CHAIN_WORDS, NULL};
    if (position.pc) {
        struct registers registers = {0};
        set_register(&registers, tools->unwinder->machine.sp, position.sp);
        set_register(&registers, tools->unwinder->machine.pc, position.pc);
        const struct pe_space *space = space_of(tools->processes, request.pid);
        int need = walk_stack(tools->unwinder, space, &registers, &copy, tools->max_frames, &native);
        if (need) return need;
        if (answer) merge_chains(&native, answer, tools->max_frames, &merged);
    } else if (answer) {
        add_python_frames_alone(answer, tools->max_frames, &merged);
    }

    const struct chain *chain = answer ? &merged : &native;
    if (!(*stack = malloc(sizeof **stack + 8 * chain->length))) return PE_UNWOUND;
    **stack = (struct waiting_stack){read_from, read_until, position.is_blocked, chain->length};
    memcpy((*stack)->words, chain->words, 8 * chain->length);
    return PE_UNWOUND;
}
