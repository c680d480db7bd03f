/* A layer between the firmware and Linux, which adds IMC to QEMU's PowerNV. Like the firmware, it is big-endian. */
#include <stdint.h>

/* As QEMU is told to make the machine. */
enum { CHIPS = 2, CORES_IN_CHIP = 2, THREADS_IN_CORE = 2 };
enum { NEST_COUNTERS = 128 };

#define READ_REGISTER(number)                                                                                          \
    ({                                                                                                                 \
        uint64_t value;                                                                                                \
        __asm__ volatile("mfspr %0, %1" : "=r"(value) : "i"(number));                                                  \
        value;                                                                                                         \
    })

/* The firmware knows a hardware thread by its processor id. */
static inline uint64_t this_processor(void) { return READ_REGISTER(1023); }
static inline uint64_t processor_of(unsigned chip, unsigned core, unsigned thread) {
    return chip << 8 | core << 2 | thread;
}
static inline unsigned chip_of(uint64_t processor) { return processor >> 8; }
static inline unsigned core_of(uint64_t processor) { return processor >> 2 & 0x3f; }
static inline unsigned thread_of(uint64_t processor) { return processor & 3; }

extern uint64_t nest_memory[CHIPS][NEST_COUNTERS];

int64_t call_firmware(uint64_t first, uint64_t second, uint64_t third, uint64_t call);
void halt_the_others(void);
