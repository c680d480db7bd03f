/* Looking at a thread from another one, with no pause and no ptrace. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "python_processes.h"

enum { MAX_THREADS = 1 << 16, MAX_SEARCHES = 4, COMPARED_BYTES = 512, WAITER_BYTES = 64 };

void notice_function(struct python_reader *reader, const struct python_function *function) {
    struct pe_python *python = reader->context;
    union {
        struct function_message message;
        unsigned char room[sizeof(struct function_message) + 2 * MAX_TEXT_BYTES];
    } made;
    memset(&made, 0, sizeof made);
    made.message.message = (struct message){MESSAGE_FUNCTION, (uint32_t)function_message_size(function)};
    fill_function_message(reader, function, &made.message);
    if (reader->has_failed) return;
    pthread_mutex_lock(&python->lock);
    keep_function(&python->functions, &made.message);
    pthread_mutex_unlock(&python->lock);
}

static uint32_t tid_of(struct python_reader *reader, const struct pe_interpreter *interpreter, uint64_t thread) {
    if (reader->layout->thread_id) return (uint32_t)read_number(reader, thread + reader->layout->thread_id, 4);
    uint64_t handle = read_pointer(reader, thread + reader->layout->thread_handle);
    return (uint32_t)read_number(reader, handle + interpreter->handle_tid, 4);
}

/* In the child of a fork, it is the thread that has forked. */
static uint64_t oldest_thread(struct python_reader *reader, const struct pe_interpreter *interpreter) {
    if (interpreter->oldest_thread) return interpreter->oldest_thread;
    uint64_t oldest = 0, older = read_pointer(reader, interpreter->thread_list);
    for (size_t seen = 0; older && seen < MAX_THREADS; seen++) {
        oldest = older;
        older = read_pointer(reader, oldest + reader->layout->thread_older);
    }
    return oldest;
}

/* A thread that is still starting has its creator's id on some versions, but the creator is the older one. */
static uint64_t search_threads(struct python_reader *reader, const struct pe_interpreter *interpreter, uint32_t tid) {
    uint64_t thread = oldest_thread(reader, interpreter), last = 0, last_but_one = 0;
    for (size_t seen = 0; thread && !reader->has_failed && seen < MAX_THREADS; seen++) {
        if (tid_of(reader, interpreter, thread) == tid) return thread;
        last_but_one = last;
        last = thread;
        thread = read_pointer(reader, thread + reader->layout->thread_newer);
    }
    /* A state that has been freed can lead to what looks like the end of the list, but that has no link back. */
    if (last_but_one && read_pointer(reader, last + reader->layout->thread_older) != last_but_one) reader->has_failed = 1;
    return 0;
}

/* The search goes astray if a thread ends while its state is being passed. */
static uint64_t find_thread(struct python_reader *reader, const struct pe_interpreter *interpreter, uint32_t tid) {
    for (int searches = 1;; searches++) {
        uint64_t thread = search_threads(reader, interpreter, tid);
        if (!reader->has_failed || searches == MAX_SEARCHES) return thread;
        reader->has_failed = 0;
    }
}

void read_from_outside(struct pe_python *python, const struct pe_python_process *process, uint32_t tid,
                       struct reading_permit *permit, struct python_answer *answer) {
    const struct pe_interpreter *interpreter = &process->interpreter;
    const struct pe_python_layout *layout = pe_python_layout_of((int)interpreter->minor, (int)interpreter->is_free_threaded);
    struct python_reader reader = {
        layout, interpreter->code_type, (int)process->pid, !layout, notice_function, python, permit,
    };
    uint64_t now = sample_clock_now(python), thread = layout ? find_thread(&reader, interpreter, tid) : 0;
    *answer = (struct python_answer){.tid = tid, .flags = ANSWER_OUTSIDE, .begin = now, .end = now};
    int is_cut = 0;
    if (thread) answer->n_words = (uint16_t)read_python_stack(&reader, thread, answer->words, MAX_PYTHON_WORDS, &is_cut);
    if (is_cut) answer->flags |= ANSWER_CUT;
    if (reader.has_failed) answer->flags |= ANSWER_UNKNOWN;
}

int read_task_file(uint32_t pid, uint32_t tid, const char *name, char *text, size_t capacity) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%u/task/%u/%s", pid, tid, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return 0;
    ssize_t size = read(fd, text, capacity - 1);
    close(fd);
    if (size > 0) text[size] = 0;
    return size > 0;
}

static int has_trap_in(const char *status, const char *field) {
    const char *line = strstr(status, field);
    return line && strtoull(line + strlen(field), NULL, 16) >> (SIGTRAP - 1) & 1;
}

/* A thread that has run on nearly always has other bytes at the top of its stack. */
static enum stillness compare_stack(const struct pe_python_process *process, const struct user_state *user) {
    const struct stack_copy *stack = &user->stack;
    struct python_reader reader = {.pid = (int)process->pid, .permit = &process->channel->permit};
    unsigned char now[COMPARED_BYTES];
    size_t size = stack->size < sizeof now ? stack->size : sizeof now;
    view_memory(&reader, stack->address, size, now);
    if (reader.has_failed) return LOAD(reader.permit->tid) ? CANNOT_TELL : MAY_BE_ANSWERING;
    /* From 3.13 on, a thread that waits for a lock has the futex on its stack, followed by its links to the other
     * waiters. Those write there. */
    uint64_t waiter = user->first_argument - stack->address;
    if (waiter < size) memcpy(now + waiter, stack->bytes + waiter, size - waiter < WAITER_BYTES ? size - waiter : WAITER_BYTES);
    return memcmp(now, stack->bytes, size) ? HAS_RUN_ON : STOOD_STILL;
}

/* The stack is looked at last, since that of a thread that has ended may have given way to other memory. */
enum stillness stillness_of(const struct pe_python_process *process, const struct python_sample *sample) {
    char status[8192];
    if (!read_task_file(process->pid, sample->tid, "status", status, sizeof status)) return CANNOT_TELL;
    if (strstr(status, "\nState:\tZ")) return CANNOT_TELL;

    int is_pending = has_trap_in(status, "\nSigPnd:"), is_blocked = has_trap_in(status, "\nSigBlk:");
    int is_running = strstr(status, "\nState:\tR") != NULL;
    if (!is_pending && !is_blocked) return compare_stack(process, &sample->user);
    /* The signal is blocked during the handler too, and for a moment before that has counted itself. */
    if (LOAD(process->channel->running_handlers) || (is_running && is_pending != is_blocked)) return MAY_BE_ANSWERING;
    return BLOCKS_TRAPS;
}
