/* Loops, a jump table, recursion, indirect calls, and calls to and from the C library. With -DLIBRARY it has no main,
 * and with -DCALLER it has only that. */
#include <stdlib.h>

long work(int rounds);

#ifndef CALLER
static volatile long sink;

static int compare(const void *first, const void *second) { return *(const int *)first - *(const int *)second; }

__attribute__((noinline)) static long fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

__attribute__((noinline)) static void choose(int n) {
    switch (n % 7) {
    case 0: sink += 3; break;
    case 1: sink *= 5; break;
    case 2: sink -= fibonacci(4); break;
    case 3: sink ^= 9; break;
    case 4: sink /= 3; break;
    default: sink++;
    }
}

long work(int rounds) {
    int values[12];
    for (int n = 0; n < rounds; n++) {
        /* The code after this call is also the target of a jump, which BOLT has to tell from a return. */
        if (n % 3) choose(n);
        if (n % 5 == 0) sink += n;
        values[n % 12] = n * 7919 % 31;
    }
    qsort(values, 12, sizeof *values, compare);
    return values[0];
}
#endif

#ifndef LIBRARY
int main(void) { return work(60) < 0; }
#endif
