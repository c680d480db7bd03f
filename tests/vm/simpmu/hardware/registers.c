/* The model-specific registers. Most are plain memory. */
#include "simpmu.h"

/* The registers that one vendor's drivers use all differ in their lowest 13 bits. */
#define REGISTERS 0x2000

/* Of 255 slots, 72 retire, 30 are badly speculated, 51 wait for the front end and 102 for the back end. */
#define TOPDOWN_SHARES (72 | 30 << 8 | 51 << 16 | 102 << 24)
/* Energy is counted in 2^-14 joules. */
#define RAPL_UNITS 0xa0e03

static u64 registers[NR_CPUS][REGISTERS];
static atomic_t energy_by_package[NR_CPUS];

u64 *sim_register(u32 msr)
{
	/* Intel's full-width counters are the plain ones under another number. */
	if (msr >= MSR_IA32_PMC0 && msr < MSR_IA32_PMC0 + 16)
		msr = MSR_IA32_PERFCTR0 + (msr - MSR_IA32_PMC0);
	return &registers[raw_smp_processor_id()][msr % REGISTERS];
}

static atomic_t *package_energy(void)
{
	return &energy_by_package[topology_physical_package_id(raw_smp_processor_id())];
}

/* Each event costs its package one unit of energy. */
void sim_use_energy(void)
{
	atomic_inc(package_energy());
}

static u64 capabilities(void)
{
	const struct core *core = sim_core();
	union perf_capabilities has = {
		.lbr_format = core->has_architectural_lbr ? 0x3f : LBR_FORMAT_INFO,
		.pebs_trap = 1,
		.pebs_arch_reg = 1,
		.pebs_format = core->has_adaptive_pebs ? 4 : 3,
		.pebs_baseline = core->has_adaptive_pebs,
		.full_width_write = 1,
		.perf_metrics = core->has_topdown,
	};

	return has.capabilities;
}

u64 sim_read_msr(u32 msr)
{
	switch (msr) {
	case MSR_IA32_PERF_CAPABILITIES:
		return capabilities();
	case MSR_PERF_METRICS:
		return TOPDOWN_SHARES;
	case MSR_RAPL_POWER_UNIT:
		return RAPL_UNITS;
	case MSR_PKG_ENERGY_STATUS:
	case MSR_DRAM_ENERGY_STATUS:
		/* The driver takes a register that reads as 0 to be absent. */
		return (u32)atomic_read(package_energy()) + 1;
	case MSR_AMD64_IBSCTL:
		return IBSCTL_LVT_OFFSET_VALID;
	}
	return MSR(msr);
}

int sim_write_msr(u32 msr, u64 value)
{
	if (msr == MSR_CORE_PERF_GLOBAL_OVF_CTRL)
		MSR(MSR_CORE_PERF_GLOBAL_STATUS) &= ~value;
	if (msr == MSR_ARCH_LBR_DEPTH)
		sim_clear_lbr();
	MSR(msr) = value;
	return 0;
}

/* What the instruction rdpmc gives. */
u64 sim_read_counter(u32 index)
{
	u32 number = index & 0xff;

	if (sim_core()->is_amd)
		return MSR(MSR_F15H_PERF_CTR + 2 * number) & COUNTER_MASK;
	if (index & INTEL_PMC_FIXED_RDPMC_METRICS)
		return TOPDOWN_SHARES;
	if (index & INTEL_PMC_FIXED_RDPMC_BASE)
		return MSR(MSR_CORE_PERF_FIXED_CTR0 + number) & COUNTER_MASK;
	return MSR(MSR_IA32_PERFCTR0 + number) & COUNTER_MASK;
}
