/* Two loops that do the same work. One of them branches on values that no CPU can predict. See mispredictions.py. */
#include <stdlib.h>

enum { COUNT = 256 };
static unsigned char sorted[COUNT], shuffled[COUNT];
volatile long total;

__attribute__((noinline)) void add_sorted(void) {
    for (int n = 0; n < COUNT; n++)
        if (sorted[n] >= 128) /* predictable */
            total += sorted[n];
}

__attribute__((noinline)) void add_shuffled(void) {
    for (int n = 0; n < COUNT; n++)
        if (shuffled[n] >= 128) /* unpredictable */
            total += shuffled[n];
}

int main(int argc, char **argv) {
    unsigned long state = 1;
    for (long rounds = argc > 1 ? atol(argv[1]) : 500000; rounds > 0; rounds--) {
        for (int n = 0; n < COUNT; n++) {
            state = state * 6364136223846793005u + 1442695040888963407u;
            sorted[n] = n;
            shuffled[n] = state >> 56;
        }
        add_sorted();
        add_shuffled();
    }
}
