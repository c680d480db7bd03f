/* A PMU made of memory. Nothing counts until a program says, through /proc/simpmu, what it has executed. */
#ifndef SIMPMU_H
#define SIMPMU_H

#include "../perf_event.h"

#define COUNTER_MASK GENMASK_ULL(47, 0)
#define LBR_DEPTH 32

/* cpu.py has the same numbers and the same struct. */
enum kind { KIND_ANY, KIND_LOAD, KIND_STORE, KIND_OTHER, KIND_CONDITIONAL, KIND_JUMP, KIND_CALL, KIND_RETURN };

/* One instruction. If it is a branch, it is taken once. Then it causes `count` events. */
struct step {
	u64 kind, count;
	u64 ip; /* an address in the kernel's half makes it an instruction of the kernel's */
	u64 addr, source, latency; /* of a load or a store; the source is Intel's code for it */
	u64 target, cycles, mispredicted; /* of a branch */
};

static inline bool in_kernel(const struct step *step)
{
	return kernel_ip(step->ip);
}

/* Whether an event select register, Intel's or AMD's, counts in the mode of that instruction. */
static inline bool is_selected(u64 select, const struct step *step)
{
	u64 mode = in_kernel(step) ? ARCH_PERFMON_EVENTSEL_OS : ARCH_PERFMON_EVENTSEL_USR;

	return (select & ARCH_PERFMON_EVENTSEL_ENABLE) && (select & mode);
}

/* Adds one, and says whether the counter has overflowed. */
static inline bool increment(u64 *counter)
{
	*counter = (*counter + 1) & COUNTER_MASK;
	return *counter == 0;
}

/* models.c: what the current CPU has */
struct core {
	int counters, fixed_counters;
	bool is_amd, is_atom, has_adaptive_pebs, has_topdown, has_architectural_lbr, has_instruction_latency;
};
const struct core *sim_core(void);

/* registers.c: the current CPU's registers, without the side effects of reading and writing them */
u64 *sim_register(u32 msr);
#define MSR(number) (*sim_register(number))
void sim_use_energy(void);

/* Each of these says whether the hardware asks for an interrupt. */
bool sim_intel_count(const struct step *step);
bool sim_amd_count(const struct step *step);
bool sim_write_pebs_record(int counter, const struct step *step);
bool sim_write_bts_record(const struct step *step);

/* pebs.c */
bool sim_last_record_was_buffered(void);

/* branches.c */
void sim_record_in_lbr(const struct step *step);
void sim_fill_lbr(u64 ip);
void sim_clear_lbr(void);
struct lbr_entry sim_lbr_entry(int age);

/* interrupts.c */
void sim_interrupt(const struct step *step);
u64 sim_interrupts_so_far(void);

/* rdpmc.c: these are in /proc/sys/simpmu, and device.c describes them. */
extern int sim_move_before_rdpmc, sim_user_reads;

#endif
