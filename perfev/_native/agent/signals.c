/* Sharing SIGTRAP, SIGSEGV and SIGBUS with the program. The kernel has our handler, and the program sees its own. */
#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include "agent.h"

enum { CODE_TRAP_PERF = 6, TRAP_WAS_BLOCKED = 1 };
/* What the kernel puts after si_addr, which older C libraries have no names for. */
struct perf_signal {
    void *address;
    unsigned long data;
    uint32_t type, flags;
};

static const int shared_signals[] = {SIGTRAP, SIGSEGV, SIGBUS};
enum { N_SHARED = sizeof shared_signals / sizeof *shared_signals, N_VERSIONS = 8 };

/* A handler may be reading the program's action while it is changed, so a change goes to the next place. */
static struct {
    struct sigaction versions[N_VERSIONS];
    unsigned started, current;
} actions[N_SHARED];

static int index_of(int number) {
    for (int i = 0; i < N_SHARED; i++)
        if (shared_signals[i] == number) return i;
    return -1;
}

static struct sigaction program_action(int index) { return actions[index].versions[LOAD(actions[index].current)]; }

static void set_program_action(int index, const struct sigaction *action) {
    unsigned version = ADD(actions[index].started, 1) % N_VERSIONS;
    actions[index].versions[version] = *action;
    STORE(actions[index].current, version);
}

static void die_of(int number, const siginfo_t *info) {
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    /* A fault comes again by itself, and the core dump then has its address. */
    if (number == SIGTRAP || info->si_code <= 0) raise(number);
}

/* Does what the kernel would have done with the program's action. */
static void forward(int number, siginfo_t *info, ucontext_t *context) {
    struct sigaction action = program_action(index_of(number));
    if (action.sa_handler == SIG_IGN && info->si_code <= 0) return;
    if (action.sa_handler == SIG_IGN || action.sa_handler == SIG_DFL) {
        die_of(number, info);
        return;
    }
    if (action.sa_flags & SA_RESETHAND) set_program_action(index_of(number), &(struct sigaction){.sa_handler = SIG_DFL});
    sigset_t mask = action.sa_mask;
    for (int other = 1; other < NSIG; other++)
        if (sigismember(&context->uc_sigmask, other) == 1) sigaddset(&mask, other);
    if (!(action.sa_flags & SA_NODEFER)) sigaddset(&mask, number);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    if (action.sa_flags & SA_SIGINFO)
        action.sa_sigaction(number, info, context);
    else
        action.sa_handler(number);
}

static void on_signal(int number, siginfo_t *info, void *context) {
    struct perf_signal sent;
    memcpy(&sent, &info->si_addr, sizeof sent);
    if (number == SIGTRAP && info->si_code == CODE_TRAP_PERF && sent.data == (uintptr_t)&agent) {
        int interrupted_errno = errno;
        answer_trap(context, sent.flags & TRAP_WAS_BLOCKED);
        errno = interrupted_errno;
        return;
    }
    if (number != SIGTRAP && info->si_code > 0) escape_from_reading();
    forward(number, info, context);
}

/* There is no SA_RESTART. A trap never interrupts a system call, but it is delivered first if another signal has, and
 * its flags then decide. A call that was restarted would keep Python from running its handler for Ctrl-C. */
static int install(int number, struct sigaction *old) {
    struct sigaction ours = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigfillset(&ours.sa_mask);
    if (number == SIGTRAP) {
        sigdelset(&ours.sa_mask, SIGSEGV);
        sigdelset(&ours.sa_mask, SIGBUS);
    }
    return sigaction(number, &ours, old);
}

static int is_installed(int number) {
    struct sigaction now;
    return !sigaction(number, NULL, &now) && now.sa_sigaction == on_signal;
}

int are_faults_caught(void) { return is_installed(SIGSEGV); }

int take_signals(void) {
    static int has_taken_faults;
    for (int i = 0; i < N_SHARED; i++) {
        int number = shared_signals[i];
        /* A handler of faults that has replaced ours may call ours, which must then not call it back. */
        if (is_installed(number) || (has_taken_faults && number != SIGTRAP)) continue;
        struct sigaction old;
        if (sigaction(number, NULL, &old)) return errno;
        set_program_action(i, &old);
        if (install(number, NULL)) return errno;
    }
    has_taken_faults = 1;
    return 0;
}

/* The child of a vfork shares our memory, and has handlers of its own. */
static int is_shared(int number) { return index_of(number) >= 0 && getpid() == agent.pid && is_installed(number); }

int shared_sigaction(int number, const struct sigaction *action, struct sigaction *old) {
    if (!is_shared(number)) return sigaction(number, action, old);
    struct sigaction before = program_action(index_of(number));
    if (action && action->sa_sigaction != on_signal) set_program_action(index_of(number), action);
    if (old) *old = before;
    return 0;
}

static sighandler_t exchange_handler(int number, sighandler_t handler, int flags) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags}, old;
    if (handler == SIG_ERR) {
        errno = EINVAL;
        return SIG_ERR;
    }
    return shared_sigaction(number, &action, &old) ? SIG_ERR : old.sa_handler;
}

/* The C library's own version also heeds what siginterrupt has said of a signal. */
sighandler_t shared_signal(int number, sighandler_t handler) {
    return is_shared(number) ? exchange_handler(number, handler, SA_RESTART) : signal(number, handler);
}

/* The handler serves once, and the signal is not blocked while it runs. */
sighandler_t shared_sysv_signal(int number, sighandler_t handler) {
    return exchange_handler(number, handler, (int)(SA_RESETHAND | SA_NODEFER));
}

int shared_sigignore(int number) { return exchange_handler(number, SIG_IGN, 0) == SIG_ERR ? -1 : 0; }

/* SIG_HOLD blocks the signal and keeps its handler. Anything else becomes the handler, and unblocks the signal. */
sighandler_t shared_sigset(int number, sighandler_t handler) {
    int holds = handler == SIG_HOLD;
    struct sigaction action = {.sa_handler = handler}, old;
    sigset_t only_this, blocked;
    sigemptyset(&only_this);
    if (sigaddset(&only_this, number) || shared_sigaction(number, holds ? NULL : &action, &old)) return SIG_ERR;
    if (sigprocmask(holds ? SIG_BLOCK : SIG_UNBLOCK, &only_this, &blocked)) return SIG_ERR;
    return sigismember(&blocked, number) ? SIG_HOLD : old.sa_handler;
}
