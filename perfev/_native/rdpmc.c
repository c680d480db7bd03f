#include "rdpmc.h"

#if defined(__x86_64__) || defined(__aarch64__)

#ifdef __x86_64__
static uint64_t read_counter(uint32_t counter) { return __builtin_ia32_rdpmc((int)counter); }
static uint64_t read_timestamp(void) { return __builtin_ia32_rdtsc(); }
#else
#define READ_REGISTER(name, into) __asm__ volatile("mrs %0, " name : "=r"(into))
#define COUNTER(n) case n: READ_REGISTER("pmevcntr" #n "_el0", value); break;

static uint64_t read_counter(uint32_t counter) {
    uint64_t value = 0;
    switch (counter) {
        COUNTER(0) COUNTER(1) COUNTER(2) COUNTER(3) COUNTER(4) COUNTER(5) COUNTER(6) COUNTER(7)
        COUNTER(8) COUNTER(9) COUNTER(10) COUNTER(11) COUNTER(12) COUNTER(13) COUNTER(14) COUNTER(15)
        COUNTER(16) COUNTER(17) COUNTER(18) COUNTER(19) COUNTER(20) COUNTER(21) COUNTER(22) COUNTER(23)
        COUNTER(24) COUNTER(25) COUNTER(26) COUNTER(27) COUNTER(28) COUNTER(29) COUNTER(30)
        case 31: READ_REGISTER("pmccntr_el0", value); break;
        case 32: READ_REGISTER("s3_3_c9_c4_0", value); break; /* PMICNTR_EL0, which older assemblers lack */
    }
    return value;
}

static uint64_t read_timestamp(void) {
    uint64_t value;
    __asm__ volatile("isb" ::: "memory");
    READ_REGISTER("cntvct_el0", value);
    return value;
}
#endif

/* The kernel updates the page on this same CPU, so only the compiler needs holding back. */
#define COMPILER_BARRIER() __atomic_signal_fence(__ATOMIC_SEQ_CST)

int pe_rdpmc(const volatile struct pe_control_page *page, uint64_t cell[3]) {
    uint32_t sequence;
    do {
        sequence = page->lock;
        COMPILER_BARRIER();
        uint32_t index = page->index;
        unsigned unused_bits = 64 - page->pmc_width;
        /* arm64 sets cap_user_rdpmc even when access is off; only the index tells.
         * Without cap_user_time the two times would be stale. */
        if (!page->cap_user_rdpmc || !index || !page->cap_user_time || unused_bits > 63) return 0;

        uint64_t cycles = read_timestamp();
        if (page->cap_user_time_short) cycles = page->time_cycles + ((cycles - page->time_cycles) & page->time_mask);
        uint64_t elapsed = page->time_offset + (uint64_t)((__uint128_t)cycles * page->time_mult >> page->time_shift);
        int64_t counted = (int64_t)(read_counter(index - 1) << unused_bits) >> unused_bits;

        cell[0] = (uint64_t)page->offset + (uint64_t)counted;
        cell[1] = page->time_enabled + elapsed;
        cell[2] = page->time_running + elapsed;
        COMPILER_BARRIER();
    } while (page->lock != sequence);
    return 1;
}

#else

int pe_rdpmc(const volatile struct pe_control_page *page, uint64_t cell[3]) {
    (void)page, (void)cell;
    return 0;
}

#endif
