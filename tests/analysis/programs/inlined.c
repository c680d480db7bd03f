/* Spends its time two inlined calls deep. The tests find lines by their comments. */
#include <stdlib.h>

#include "inlined.h"

INLINED long middle(long turns) {
    return innermost(turns) + 1; /* calls innermost */
}

__attribute__((noinline)) long holder(long turns) {
    long first = middle(turns); /* calls middle: <b>&amp; */
    return first + middle(3 * turns); /* calls middle for longer */
}

int main(int argc, char **argv) {
    long total = holder(argc > 1 ? atol(argv[1]) : 1); /* calls holder */
    return total == 42;
}
