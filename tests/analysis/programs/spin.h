#define KEPT __attribute__((noinline))
#define SPIN() for (volatile long turn = 0; turn < 30000000; turn++) {}
