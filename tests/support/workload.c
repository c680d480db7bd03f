/* Work with a known number of events. Built as a shared library for ctypes. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void touch(volatile char *memory, size_t pages, size_t page_size) {
    for (size_t page = 0; page < pages; page++) memory[page * page_size] = 1;
}

/* Faults as fast as it can, on memory that it gives back after each round. */
void touch_again_and_again(char *memory, size_t pages, size_t page_size, size_t rounds) {
    while (rounds--) {
        touch(memory, pages, page_size);
        madvise(memory, pages * page_size, MADV_DONTNEED);
    }
}

void call_getppid(size_t times) {
    while (times--) syscall(SYS_getppid);
}

__attribute__((noinline)) long probed(long argument) {
    __asm__ volatile("" : "+r"(argument));
    return argument + 1;
}

void call_probed(long times) {
    for (long i = 0; i < times; i++) probed(i);
}

void store(volatile uint64_t *place, size_t times) {
    while (times--) *place = times;
}

uint64_t load(volatile uint64_t *place, size_t times) {
    uint64_t sum = 0;
    while (times--) sum += *place;
    return sum;
}

/* On x86-64, arm64 and POWER, exactly two instructions a round, one of them a branch. */
void spin(uint64_t rounds) {
#if defined(__x86_64__)
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(rounds) : : "cc");
#elif defined(__aarch64__)
    __asm__ volatile("1: subs %0, %0, 1; b.ne 1b" : "+r"(rounds) : : "cc");
#elif defined(__powerpc64__)
    __asm__ volatile("1: addic. %0, %0, -1; bne 1b" : "+r"(rounds) : : "cr0", "xer");
#else
    while (rounds--) __asm__ volatile("");
#endif
}

/* Threads that each start their successor and end, until they are released. Then each calls getppid. */
static struct {
    volatile int released;
    unsigned pause_us;
    size_t calls;
    int finished;
} relay;

static void *relay_leg(void *unused) {
    usleep(relay.pause_us);
    if (relay.released) {
        call_getppid(relay.calls);
        __atomic_add_fetch(&relay.finished, 1, __ATOMIC_SEQ_CST);
        return NULL;
    }
    pthread_t next;
    while (pthread_create(&next, NULL, relay_leg, unused)) usleep(100);
    pthread_detach(next);
    return NULL;
}

void relay_start(int teams, unsigned pause_us, size_t calls) {
    relay.released = relay.finished = 0, relay.pause_us = pause_us, relay.calls = calls;
    for (pthread_t first; teams--; pthread_detach(first)) pthread_create(&first, NULL, relay_leg, NULL);
}

void relay_finish(int teams) {
    relay.released = 1;
    while (__atomic_load_n(&relay.finished, __ATOMIC_SEQ_CST) < teams) usleep(1000);
}
