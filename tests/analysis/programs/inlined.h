#define INLINED static inline __attribute__((always_inline))

INLINED long innermost(long turns) {
    volatile long total = 0;
    for (long turn = 0; turn < turns; turn++) total += turn * turn; /* the hot loop */
    return total;
}
