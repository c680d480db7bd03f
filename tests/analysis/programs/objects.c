/* Causes a known number of faults in each kind of object, and prints the ids of its threads. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 4096
#define ALIGNED __attribute__((aligned(PAGE)))

ALIGNED char zeroed[30 * PAGE];
ALIGNED char filled[20 * PAGE] = {1};
ALIGNED static char hidden[10 * PAGE];
static pthread_barrier_t together;

static void touch(volatile char *start, long pages) {
    for (long page = 0; page < pages; page++) start[page * PAGE] = 1;
}

static void *use_stack(void *pages) {
    char room[(long)pages * PAGE];
    touch(room, (long)pages);
    printf("%d\n", gettid());
    pthread_barrier_wait(&together);
    return NULL;
}

/* Runs some threads at the same time, each with a hundred pages more than the one before. */
static void run_threads(int count, long pages) {
    pthread_t threads[count];
    pthread_barrier_init(&together, NULL, count);
    for (int n = 0; n < count; n++) pthread_create(&threads[n], NULL, use_stack, (void *)(pages + 100 * n));
    for (int n = 0; n < count; n++) pthread_join(threads[n], NULL);
}

int main(int argc, char **argv) {
    touch(zeroed, 30);
    touch(filled, 20);
    touch(hidden, 10);
    touch(malloc(25 * PAGE), 25);
    if (argc > 1) return execv(argv[1], argv + 1);
    run_threads(2, 100);
    run_threads(1, 300); /* the C library gives it the stack of one that has ended */
    return 0;
}
