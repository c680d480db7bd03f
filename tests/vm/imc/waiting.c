/*
 * Until Linux starts them, the other CPUs spin in the firmware, and emulating that makes the boot take minutes.
 * So they are halted, through the controls that POWER10 has for a debugger.
 */
#include "calls.h"
#include "shim.h"

enum control { HALT = 1, RESUME = 2 };

static void control(uint64_t processor, enum control control) {
    uint64_t controls_of_core = 0x20020449 | 0x8000 >> core_of(processor);
    uint64_t in_byte_of_thread = (uint64_t)control << (56 - 8 * thread_of(processor));
    call_firmware(chip_of(processor), controls_of_core, in_byte_of_thread, XSCOM_WRITE);
}

static void control_the_others(enum control what) {
    for (unsigned chip = 0; chip < CHIPS; chip++)
        for (unsigned core = 0; core < CORES_IN_CHIP; core++)
            for (unsigned thread = 0; thread < THREADS_IN_CORE; thread++)
                if (processor_of(chip, core, thread) != this_processor())
                    control(processor_of(chip, core, thread), what);
}

void halt_the_others(void) { control_the_others(HALT); }

/* One of Linux's first calls, in which every CPU takes part. */
int64_t reinit_cpus(uint64_t flags) {
    control_the_others(RESUME);
    int64_t result = call_firmware(flags, 0, 0, REINIT_CPUS);
    halt_the_others();
    return result;
}

int64_t start_cpu(uint64_t processor, uint64_t address) {
    control(processor, RESUME);
    return call_firmware(processor, address, 0, START_CPU);
}
