/* Each mode reaches hit() by a known chain of calls. hit() faults in fresh pages, and so causes a known number of
 * samples. It is meant to be built with -O2 and without frame pointers. */
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { HITS = 20, STRIDE = 65536 };

#define FUNCTION __attribute__((noipa))
/* Something has to follow a call, or the compiler makes it a jump. */
#define CALL(call) do { call; __asm__ volatile(""); } while (0)

static volatile char *pages;

FUNCTION void hit(void) {
    for (int i = 0; i < HITS; i++) pages[i * STRIDE] = 1;
}
FUNCTION void inner(void) { CALL(hit()); }
FUNCTION void outer(void) { CALL(inner()); }

FUNCTION void recurse(int depth, size_t frame_size) {
    volatile char *room = alloca(frame_size);
    /* The kernel's copy of a stack ends at the first page that was never touched. */
    for (size_t i = 0; i < frame_size; i++) room[i] = 0;
    if (depth > 1)
        CALL(recurse(depth - 1, frame_size));
    else
        CALL(hit());
}

/* On x86-64, the rule for this frame is an expression. */
FUNCTION void realigned(size_t size, long b, long c, long d, long e, long f, long on_stack) {
    _Alignas(64) volatile char aligned[64];
    volatile char *room = alloca(size);
    aligned[0] = room[0] = (char)(b + c + d + e + f + on_stack);
    CALL(hit());
}

FUNCTION __attribute__((noreturn)) void never_returns(void) {
    hit();
    _exit(0);
}
FUNCTION void ends_in_call(void) { never_returns(); }

FUNCTION void handler(int number) {
    hit();
    _exit(number != SIGSEGV);
}
/* Its first instruction faults, so the address before that belongs to another function. */
FUNCTION void crashes(volatile int *nowhere) { *nowhere = 0; }

FUNCTION void just_returns(int number) { (void)number; }

FUNCTION void *in_thread(void *unused) {
    CALL(hit());
    return unused;
}

FUNCTION void read_clock(void) {
    struct timespec now;
    for (int i = 0; i < 300000; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}

FUNCTION void call_library(long count) {
    while (count--) CALL(pthread_testcancel());
}

static jmp_buf target;
FUNCTION void jump_back(void) { longjmp(target, 1); }
FUNCTION void jump_often(void) {
    static volatile int count;
    setjmp(target);
    if (++count < 10000000) CALL(jump_back());
}

#if defined(__x86_64__)
/* A timer may never hit the one jump of a stub. So the code before this function's page is dropped, stubs and all,
 * and the call faults there. The C library's madvise would bring it back on the way. */
FUNCTION __attribute__((aligned(4096))) void fault_in_stub(void) {
    extern char __executable_start[];
    long result = SYS_madvise, size = (char *)fault_in_stub - __executable_start;
    __asm__ volatile("syscall" : "+a"(result) : "D"(__executable_start), "S"(size), "d"(MADV_DONTNEED) : "rcx", "r11", "memory");
    CALL(pthread_testcancel());
}
#endif

/* Both call their first argument. The second puts its second argument in the frame pointer, and keeps no frame. */
#if defined(__x86_64__)
static const unsigned char with_frame[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
static const unsigned char without_frame[] = {0x55, 0x48, 0x89, 0xf5, 0xff, 0xd7, 0x5d, 0xc3};
#else
static const unsigned with_frame[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
static const unsigned without_frame[] = {0xa9bf7bfd, 0xaa0103fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif

FUNCTION void run_generated(const void *instructions, size_t size) {
    char *code = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, instructions, size);
    __builtin___clear_cache(code, code + size);
    long not_a_frame[2] = {1, 2};
    CALL(((void (*)(void (*)(void), long *))code)(hit, not_a_frame));
}

/* As a program does that wants its code on huge pages. */
static int move_code(void) {
    extern char _init[], etext[];
    char *start = (char *)((size_t)_init & -(size_t)getpagesize());
    size_t size = (size_t)(etext - start);
    char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(copy, start, size);
    mprotect(copy, size, PROT_READ | PROT_EXEC);
    mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start);
    /* mremap leaves no record, and a change of the protection does. */
    return mprotect(start, size, PROT_READ | PROT_WRITE | PROT_EXEC);
}

int main(int count, char **arguments) {
    const char *mode = arguments[1];
    pages = mmap(NULL, HITS * STRIDE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)pages, HITS * STRIDE, MADV_NOHUGEPAGE);
    pthread_t thread;
    if (!strcmp(mode, "plain")) outer();
    if (!strcmp(mode, "recurse") && count == 4) recurse(atoi(arguments[2]), (size_t)atoi(arguments[3]));
    if (!strcmp(mode, "realigned")) realigned((size_t)count, 1, 2, 3, 4, 5, 6);
    if (!strcmp(mode, "noreturn")) ends_in_call();
    if (!strcmp(mode, "signal") && signal(SIGSEGV, handler) != SIG_ERR) crashes(NULL);
    if (!strcmp(mode, "sigreturn") && signal(SIGUSR1, just_returns) != SIG_ERR) kill(getpid(), SIGUSR1);
    if (!strcmp(mode, "thread") && !pthread_create(&thread, NULL, in_thread, NULL)) pthread_join(thread, NULL);
    if (!strcmp(mode, "fork") && (!fork() || wait(NULL) < 0)) outer();
    if (!strcmp(mode, "moved") && !move_code()) outer();
    if (!strcmp(mode, "longjmp")) jump_often();
    if (!strcmp(mode, "clock")) read_clock();
    if (!strcmp(mode, "library")) call_library(atol(arguments[2]));
#if defined(__x86_64__)
    if (!strcmp(mode, "stub")) fault_in_stub();
#endif
    if (!strcmp(mode, "jit")) run_generated(with_frame, sizeof with_frame);
    if (!strcmp(mode, "frameless-jit")) run_generated(without_frame, sizeof without_frame);
    return 0;
}
