/* Code in which a sample's registers and branches are known beforehand. */
#include <stdint.h>

#if defined(__aarch64__)
#define FIRST "x19"
#define SECOND "x28"
#define LOOP "subs %0, %0, 1; b.ne marked_loop"
#define CLOBBERS "cc"
#elif defined(__powerpc64__)
#define FIRST "r14"
#define SECOND "r29"
#define LOOP "addic. %0, %0, -1; bne marked_loop"
#define CLOBBERS "cr0", "xer"
#elif defined(__s390x__)
#define FIRST "r6"
#define SECOND "r10"
#define LOOP "aghi %0, -1; jne marked_loop"
#define CLOBBERS "cc"
#endif

/* Two instructions of 4 bytes at marked_loop, the second a branch to the first, run with two registers set. */
void spin_holding(uint64_t rounds, uint64_t first_value, uint64_t second_value) {
    register uint64_t first __asm__(FIRST) = first_value;
    register uint64_t second __asm__(SECOND) = second_value;
    __asm__ volatile("marked_loop: " LOOP : "+r"(rounds) : "r"(first), "r"(second) : CLOBBERS);
}

extern const char marked_loop[] __attribute__((visibility("hidden")));

const void *loop_address(void) { return marked_loop; }
