/* The parts of the kernel's ABI that the C code needs. Declaring them here lets it build with old kernel headers. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct pe_header {
    uint32_t type;
    uint16_t misc;
    uint16_t size;
};

/* The first page of an event's mapping, which the kernel calls perf_event_mmap_page. */
struct pe_control_page {
    uint32_t version, compat_version, lock, index;
    int64_t offset;
    uint64_t time_enabled, time_running;
    uint64_t cap_bit0 : 1, cap_bit0_is_deprecated : 1, cap_user_rdpmc : 1, cap_user_time : 1, cap_user_time_zero : 1,
        cap_user_time_short : 1, cap_unused : 58;
    uint16_t pmc_width, time_shift;
    uint32_t time_mult;
    uint64_t time_offset, time_zero;
    uint32_t size, unused;
    uint64_t time_cycles, time_mask;
    uint8_t padding[928];
    uint64_t data_head, data_tail, data_offset, data_size;
    uint64_t aux_head, aux_tail, aux_offset, aux_size;
};
_Static_assert(offsetof(struct pe_control_page, data_head) == 1024, "the ring's head is at 1 KiB");

/* The record that comes before each piece of AUX data in perf.data. */
struct pe_auxtrace {
    struct pe_header header;
    uint64_t size, offset, reference;
    uint32_t idx, tid, cpu, unused;
};

enum {
    RECORD_LOST = 2,
    RECORD_COMM = 3,
    RECORD_EXIT = 4,
    RECORD_THROTTLE = 5,
    RECORD_UNTHROTTLE = 6,
    RECORD_FORK = 7,
    RECORD_SAMPLE = 9,
    RECORD_MMAP2 = 10,
    RECORD_AUX = 11,
    RECORD_SWITCH = 14,
    RECORD_FIRST_TOOL_TYPE = 64,
    RECORD_TRACING_DATA = 66,
    RECORD_FINISHED_ROUND = 68,
    RECORD_AUXTRACE = 71,
};

enum {
    SAMPLE_IP = 1 << 0,
    SAMPLE_TID = 1 << 1,
    SAMPLE_TIME = 1 << 2,
    SAMPLE_ADDR = 1 << 3,
    SAMPLE_READ = 1 << 4,
    SAMPLE_CALLCHAIN = 1 << 5,
    SAMPLE_ID = 1 << 6,
    SAMPLE_CPU = 1 << 7,
    SAMPLE_PERIOD = 1 << 8,
    SAMPLE_STREAM_ID = 1 << 9,
    SAMPLE_RAW = 1 << 10,
    SAMPLE_BRANCH_STACK = 1 << 11,
    SAMPLE_REGS_USER = 1 << 12,
    SAMPLE_STACK_USER = 1 << 13,
    SAMPLE_WEIGHT = 1 << 14,
    SAMPLE_DATA_SRC = 1 << 15,
    SAMPLE_IDENTIFIER = 1 << 16,
    SAMPLE_TRANSACTION = 1 << 17,
    SAMPLE_REGS_INTR = 1 << 18,
    SAMPLE_PHYS_ADDR = 1 << 19,
    SAMPLE_AUX = 1 << 20,
    SAMPLE_CGROUP = 1 << 21,
    SAMPLE_DATA_PAGE_SIZE = 1 << 22,
    SAMPLE_CODE_PAGE_SIZE = 1 << 23,
    SAMPLE_WEIGHT_STRUCT = 1 << 24,
    SAMPLE_KNOWN = (1 << 25) - 1,
};

/* Linux has no such field. OpenHarmony's kernel adds it, and it occurs in recordings from hiperf. */
#define SAMPLE_HIPERF_SERVER_PIDS (UINT64_C(1) << 31)

enum { FORMAT_ENABLED = 1, FORMAT_RUNNING = 2, FORMAT_ID = 4, FORMAT_GROUP = 8, FORMAT_LOST = 16 };
enum { BRANCH_HW_INDEX = 1 << 17, BRANCH_COUNTERS = 1 << 19 };
enum { MISC_CPUMODE_MASK = 7, MISC_EXACT_IP = 1 << 14 };
enum { MISC_MMAP_DATA = 1 << 13, MISC_COMM_EXEC = 1 << 13, MISC_MMAP_BUILD_ID = 1 << 14 };
/* The kernel sets it only in a SWITCH record. With wall=True, it also marks the samples of time off the CPU. */
enum { MISC_SWITCH_OUT = 1 << 13 };
enum { AUX_FLAG_TRUNCATED = 1 };
enum { REGS_ABI_SIMD = 4 };
