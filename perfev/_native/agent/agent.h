/* The agent: a small library that any CPython can load, and that answers each sample with the Python stack.
 *
 * channels.c has what Python calls, handler.c the answers, signals.c the sharing of signals with the program, and
 * imports.c the way in which the program's calls of the C library come here. Once loaded it stays, since a signal can
 * arrive after its event was closed. */
#pragma once
#include <signal.h>

#include "../python_channel.h"

#define EXPORTED __attribute__((visibility("default")))
/* glibc would otherwise allocate these on first use, which a signal handler must not do. */
#ifdef __GLIBC__
#define PER_THREAD static __thread __attribute__((tls_model("initial-exec")))
#else
#define PER_THREAD static __thread
#endif

/* One for each Sampler that samples this process. */
enum { MAX_CHANNELS = 8 };
struct agent {
    struct python_channel *channels[MAX_CHANNELS];
    unsigned users; /* the threads that may be using a channel */
    int pid;
    struct pe_interpreter interpreter;
    const struct pe_python_layout *layout;
    uint64_t (*current_thread)(void); /* PyGILState_GetThisThreadState */
};
extern struct agent agent;

/* The time on the channel's clock. */
uint64_t now_for(const struct python_channel *channel);
/* Sleeps a little, and returns 0 if it is past the deadline. */
int pause_until(const struct python_channel *channel, uint64_t deadline);
/* Has the Sampler switch the traps off, and waits until it has. */
void request_silence(struct python_channel *channel, uint32_t request);
/* Does so in every channel. REQUEST_NONE lets the traps come again. */
void request_of_all(uint32_t request);

void answer_trap(const ucontext_t *context, int was_blocked);
/* Does not return if the fault was in the reading of a stack. */
void escape_from_reading(void);
void forget_thread_id(void);
/* As read_python_stack for the calling thread, with no direct access to memory. */
size_t read_own_stack(uint64_t *words, size_t capacity);

/* Returns 0 or an errno. */
int take_signals(void);
int are_faults_caught(void);
int shared_sigaction(int number, const struct sigaction *action, struct sigaction *old);
sighandler_t shared_signal(int number, sighandler_t handler);
sighandler_t shared_sysv_signal(int number, sighandler_t handler);
sighandler_t shared_sigset(int number, sighandler_t handler);
int shared_sigignore(int number);

void redirect_imports(void);
