/* Needs no C library, so that any cross compiler can build it. */
int imported(int);
static __attribute__((noinline)) int first(int n) { return n * 3; }
int second(int n) { return first(n) + imported(n); }
