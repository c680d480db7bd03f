/* Answering a trap. All of this runs in a signal handler, at any point of the program. */
#include <linux/futex.h>
#include <sched.h>
#include <setjmp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent.h"

#define PATIENCE_NS UINT64_C(200000000)
enum { ECHO_GAP_NS = 50000, MAX_ECHOES = 1000 };

struct thread {
    sigjmp_buf *escape;
    uint32_t tid;
    int echoes;
    uint64_t last_registers, last_end;
};
PER_THREAD struct thread self;

void forget_thread_id(void) { self.tid = 0; }

void escape_from_reading(void) {
    if (self.escape) siglongjmp(*self.escape, 1);
}

static uint64_t stack_pointer(const ucontext_t *context) {
#if defined(__x86_64__)
    return (uint64_t)context->uc_mcontext.gregs[REG_RSP];
#elif defined(__aarch64__)
    return context->uc_mcontext.sp;
#else
    return (uintptr_t)context;
#endif
}

static uint64_t hash_of_registers(const ucontext_t *context) {
#if defined(__x86_64__)
    const void *registers = context->uc_mcontext.gregs;
    size_t count = REG_RIP + 1;
#elif defined(__aarch64__)
    const void *registers = context->uc_mcontext.regs;
    size_t count = 33; /* sp and pc follow the general ones */
#else
    const void *registers = context;
    size_t count = 0;
#endif
    uint64_t hash = 0, word;
    for (size_t i = 0; i < count; i++) {
        memcpy(&word, (const char *)registers + i * sizeof word, sizeof word);
        hash = (hash << 7 | hash >> 57) * 31 + word;
    }
    return hash;
}

static void finish(struct message *message, uint32_t type) { STORE(message->type, type); }

static struct message *message_at(struct python_channel *channel, uint64_t position, size_t size) {
    struct message *message = (struct message *)(channel->ring + position % CHANNEL_RING_SIZE);
    message->size = (uint32_t)size;
    return message;
}

/* NULL if the Sampler does not make room in time. */
static void *reserve(struct python_channel *channel, size_t size) {
    uint64_t deadline = 0;
    for (;;) {
        uint64_t end = LOAD(channel->tail) + CHANNEL_RING_SIZE, head = LOAD(channel->head);
        size_t until_end = CHANNEL_RING_SIZE - head % CHANNEL_RING_SIZE, padding = size > until_end ? until_end : 0;
        if (head + padding + size > end) {
            /* If each trap waited, the next would be due before the program could run. */
            if (LOAD(channel->stuck_end) == end) return NULL;
            if (!deadline) deadline = now_for(channel) + PATIENCE_NS;
            if (!pause_until(channel, deadline)) {
                STORE(channel->stuck_end, end);
                return NULL;
            }
        } else if (__sync_bool_compare_and_swap(&channel->head, head, head + padding + size)) {
            if (padding) finish(message_at(channel, head, padding), MESSAGE_PADDING);
            return message_at(channel, head + padding, size);
        }
    }
}

/* What has been reserved must be finished even after a fault, so it is noted here. */
struct reply {
    struct python_channel *channel;
    struct python_answer *volatile answer;
    struct function_message *volatile function;
};

static void send_function(struct python_reader *reader, const struct python_function *function) {
    struct reply *reply = reader->context;
    uint64_t *known = &reply->channel->known[function->word % CHANNEL_KNOWN_FUNCTIONS];
    if (LOAD(*known) == function->word) return;
    reply->function = reserve(reply->channel, function_message_size(function));
    if (!reply->function) {
        reader->has_failed = 1;
        return;
    }
    fill_function_message(reader, function, reply->function);
    if (reader->has_failed) return;
    finish(&reply->function->message, MESSAGE_FUNCTION);
    reply->function = NULL;
    STORE(*known, function->word);
}

static void read_into_reply(struct reply *reply, uint64_t thread, int pid) {
    struct python_reader reader = {agent.layout, agent.interpreter.code_type, pid, .notice = send_function, .context = reply};
    size_t capacity = thread ? measure_python_stack(&reader, thread) : 0;
    struct python_answer *answer = reply->answer = reserve(reply->channel, sizeof *answer + 8 * capacity);
    if (!answer) return;
    int is_cut = 0;
    answer->flags = ANSWER_UNKNOWN;
    if (capacity) answer->n_words = (uint16_t)read_python_stack(&reader, thread, answer->words, capacity, &is_cut);
    if (!reader.has_failed) answer->flags = is_cut ? ANSWER_CUT : 0;
}

/* The jump out of a fault's handler leaves every signal blocked, and the reading for the next Sampler may fault too.
 * sigsetjmp could save the mask, but that would cost each trap a system call. */
static void unblock_faults(void) {
    sigset_t faults;
    sigemptyset(&faults);
    sigaddset(&faults, SIGSEGV);
    sigaddset(&faults, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &faults, NULL);
}

/* The signal can come while a frame is half made, and then a pointer may lead anywhere. */
static void read_guarded(struct reply *reply, int pid) {
    sigjmp_buf escape;
    if (!sigsetjmp(escape, 0)) {
        self.escape = &escape;
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        read_into_reply(reply, agent.current_thread(), pid);
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
    } else {
        unblock_faults();
    }
    self.escape = NULL;
    if (reply->function) finish(&reply->function->message, MESSAGE_PADDING);
}

/* Polling would not do, since each of its system calls may be sampled too. Returns 0 if nobody has woken the thread. */
static int await_change(uint32_t *word, uint32_t value) {
    return !syscall(SYS_futex, word, FUTEX_WAIT, value, &(struct timespec){0, PATIENCE_NS});
}

/* The kernel's rings hold few samples of this size, and waiting for them to be drained beats losing some. */
static void wait_for_drain(struct python_channel *channel, unsigned cpu, uint32_t trap_number) {
    uint32_t drained;
    while ((int32_t)(trap_number - (drained = LOAD(channel->drained[cpu]))) > (int32_t)channel->max_undrained) {
        if (LOAD(channel->is_drain_stuck)) return;
        ADD(channel->waiters, 1);
        int was_woken = await_change(&channel->drained[cpu], drained);
        ADD(channel->waiters, (uint32_t)-1);
        if (!was_woken && LOAD(channel->drained[cpu]) == drained) STORE(channel->is_drain_stuck, 1);
    }
}

static void withdraw_permit(struct python_channel *channel) {
    struct reading_permit *permit = &channel->permit;
    if (LOAD(permit->tid) != self.tid || !__sync_bool_compare_and_swap(&permit->tid, self.tid, 0)) return;
    if (LOAD(permit->tid_in_use) == self.tid) await_change(&permit->tid_in_use, self.tid);
}

struct trap {
    uint64_t sp;
    int is_late, is_echo;
    int pid; /* as in python_reader */
};

static uint64_t answer_in(struct python_channel *channel, const struct trap *trap, uint64_t begin) {
    unsigned cpu = (unsigned)sched_getcpu() % CHANNEL_CPUS;
    withdraw_permit(channel);
    /* While a Sampler is stopped, the traps are another's, and nothing would wake its drain thread. */
    if (LOAD(channel->is_sampling)) {
        uint32_t trap_number = ADD(channel->trapped[cpu], 1);
        /* An echo does not wait, since its sleep could cause the next one. */
        if (!trap->is_echo) wait_for_drain(channel, cpu, trap_number);
    }
    struct reply reply = {channel, NULL, NULL};
    if (!trap->is_late) read_guarded(&reply, trap->pid);
    struct python_answer *answer = reply.answer;
    if (!answer && (answer = reserve(channel, sizeof *answer))) answer->flags = ANSWER_UNKNOWN;
    uint64_t end = now_for(channel);
    if (!answer) {
        STORE(channel->last_drop_time, end);
        return end;
    }
    if (trap->is_echo) answer->flags |= ANSWER_ECHO;
    answer->tid = self.tid;
    answer->begin = begin;
    answer->end = end;
    answer->sp = trap->sp;
    finish(&answer->message, MESSAGE_ANSWER);
    return end;
}

/* If answering causes the event as often as it is sampled, the program never gets to run again. */
static int is_overrun(int is_echo) {
    self.echoes = is_echo ? self.echoes + 1 : self.echoes > 2 ? self.echoes - 2 : 0;
    if (self.echoes < MAX_ECHOES) return 0;
    self.echoes = 0;
    return 1;
}

/* Where a fault would not come to us, the kernel is asked to do the reading, which is slower. */
static int can_read_directly(const ucontext_t *context, int is_echo) {
    PER_THREAD int were_faults_caught;
    if (!is_echo) were_faults_caught = are_faults_caught(); /* it is a system call, and may be the event */
    return were_faults_caught && !sigismember(&context->uc_sigmask, SIGSEGV) && !sigismember(&context->uc_sigmask, SIGBUS);
}

static void count_handler(struct python_channel *const *channels, size_t count, uint32_t change) {
    for (size_t i = 0; i < count; i++) ADD(channels[i]->running_handlers, change);
}

/* The traps of several Samplers can come as one signal, so each of them gets an answer. */
static void answer_all(struct python_channel *const *channels, size_t count, const ucontext_t *context, int was_blocked) {
    uint64_t begin = now_for(channels[0]), registers = hash_of_registers(context);
    int is_same_place = registers == self.last_registers, may_echo = 0;
    struct trap trap = {.sp = stack_pointer(context), .is_echo = was_blocked && is_same_place};
    trap.is_late = was_blocked && !trap.is_echo;
    trap.pid = can_read_directly(context, trap.is_echo) ? 0 : agent.pid;
    if (!self.tid) self.tid = (uint32_t)syscall(SYS_gettid);

    int is_right_after = is_same_place && begin - self.last_end < ECHO_GAP_NS;
    self.last_registers = registers;
    for (size_t i = 0; i < count; i++) {
        self.last_end = answer_in(channels[i], &trap, begin);
        may_echo |= channels[i]->may_echo;
    }
    if (is_overrun(trap.is_echo || (may_echo && is_right_after))) request_of_all(REQUEST_OVERRUN);
}

/* Traps come as soon as an event is opened, which is before the Sampler takes the channel. */
static int is_in_use(struct python_channel *channel) { return LOAD(channel->sampler_pid) && !LOAD(channel->is_closed); }

void answer_trap(const ucontext_t *context, int was_blocked) {
    struct python_channel *channels[MAX_CHANNELS];
    size_t count = 0;
    ADD(agent.users, 1);
    for (size_t i = 0; i < MAX_CHANNELS; i++)
        if ((channels[count] = LOAD(agent.channels[i])) && is_in_use(channels[count])) count++;
    count_handler(channels, count, 1);
    if (count) answer_all(channels, count, context, was_blocked);
    count_handler(channels, count, (uint32_t)-1);
    ADD(agent.users, -1);
}

size_t read_own_stack(uint64_t *words, size_t capacity) {
    struct python_reader reader = {agent.layout, agent.interpreter.code_type, .pid = agent.pid};
    int is_cut;
    return read_python_stack(&reader, agent.current_thread(), words, capacity, &is_cut);
}
