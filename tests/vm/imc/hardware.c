/* The firmware's IMC calls, and the hardware behind them. Nothing happens in it but what a test causes. */
#include "shim.h"

enum { SUCCESS = 0 };
enum engine { NEST = 1, CORE, TRACE };
enum command { UPPER_IP = 0x10000, TRACE_IP };
enum { TRACE_RECORDS = 1024 };

/* The register LDBAR says where the counts or the trace of one hardware thread go. */
#define LDBAR 850
#define LDBAR_ENABLED (1ULL << 63)
#define LDBAR_TRACES (1ULL << 62)
#define LDBAR_ADDRESS 0x0003ffffffffe000ULL

struct trace_record {
    uint64_t time, ip, state, unused[4], short_time;
};
#define SHORT_TIME 0x3ffffffffffULL
#define STATE_USER (3ULL << 62)
#define STATE_KERNEL (2ULL << 62)

uint64_t nest_memory[CHIPS][NEST_COUNTERS];
static uint64_t *core_memory[CHIPS][CORES_IN_CHIP];
static int is_started[TRACE + 1][CHIPS][CORES_IN_CHIP];
static uint64_t upper_ip;

static int *switch_of(enum engine engine, uint64_t processor) {
    return &is_started[engine][chip_of(processor)][engine == NEST ? 0 : core_of(processor)];
}

int64_t init_counters(enum engine engine, uint64_t *memory, uint64_t processor) {
    if (engine == CORE)
        core_memory[chip_of(processor)][core_of(processor)] = memory;
    return SUCCESS;
}

int64_t start_counters(enum engine engine, uint64_t processor) {
    *switch_of(engine, processor) = 1;
    return SUCCESS;
}

int64_t stop_counters(enum engine engine, uint64_t processor) {
    *switch_of(engine, processor) = 0;
    return SUCCESS;
}

static void add(uint64_t *memory, uint32_t offset, uint32_t events) {
    __atomic_fetch_add(memory + offset / sizeof *memory, events, __ATOMIC_RELAXED);
}

static void count(uint64_t processor, uint64_t ldbar, uint32_t offset, uint32_t events) {
    if (*switch_of(NEST, processor))
        add(nest_memory[chip_of(processor)], offset, events);
    if (*switch_of(CORE, processor)) {
        add(core_memory[chip_of(processor)][core_of(processor)], offset, events);
        if ((ldbar & LDBAR_ENABLED) && !(ldbar & LDBAR_TRACES))
            add((uint64_t *)(ldbar & LDBAR_ADDRESS), offset, events);
    }
}

/* The driver reads records for as long as their times rise, and then clears the time of the first. */
static void trace(struct trace_record *records, uint64_t ip) {
    uint64_t now = __builtin_ppc_get_timebase(), last = 0;
    for (struct trace_record *record = records; record < records + TRACE_RECORDS; record++) {
        if (record->time <= last) {
            record->time = now;
            record->short_time = now & SHORT_TIME;
            record->ip = ip;
            record->state = (int64_t)ip < 0 ? STATE_KERNEL : STATE_USER;
            return;
        }
        last = record->time;
    }
}

/* A test has written that value to one of the catalog's power caps, on the CPU that runs this. */
int64_t cause(uint32_t what, int unused_token __attribute__((unused)), uint32_t value) {
    uint64_t processor = this_processor(), ldbar = READ_REGISTER(LDBAR);
    if (what == UPPER_IP)
        upper_ip = (uint64_t)value << 32;
    else if (what != TRACE_IP)
        count(processor, ldbar, what, value);
    else if (*switch_of(TRACE, processor) && (ldbar & LDBAR_TRACES))
        trace((struct trace_record *)(ldbar & LDBAR_ADDRESS), upper_ip | value);
    return SUCCESS;
}
