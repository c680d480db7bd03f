/* The CPUs that can be simulated. QEMU's -cpu option gives the vendor and the model's number. */
#include "simpmu.h"

#define MODEL_SKYLAKE 85
#define MODEL_ICE_LAKE 106
#define MODEL_ALDER_LAKE 151

static const struct core skylake = { .counters = 4, .fixed_counters = 3 };
static const struct core ice_lake = {
	.counters = 8, .fixed_counters = 4, .has_adaptive_pebs = true, .has_topdown = true,
};
/* Sapphire Rapids, and the big core of Alder Lake */
static const struct core golden_cove = {
	.counters = 8, .fixed_counters = 4, .has_adaptive_pebs = true, .has_topdown = true,
	.has_architectural_lbr = true, .has_instruction_latency = true,
};
/* The small core of Alder Lake */
static const struct core gracemont = {
	.counters = 6, .fixed_counters = 3, .is_atom = true, .has_adaptive_pebs = true,
	.has_architectural_lbr = true, .has_instruction_latency = true,
};
static const struct core zen_4 = { .counters = 6, .is_amd = true };

static bool is_alder_lake(void)
{
	return boot_cpu_data.x86_model == MODEL_ALDER_LAKE;
}

const struct core *sim_core(void)
{
	if (boot_cpu_data.x86_vendor == X86_VENDOR_AMD)
		return &zen_4;
	if (boot_cpu_data.x86_model == MODEL_SKYLAKE)
		return &skylake;
	if (boot_cpu_data.x86_model == MODEL_ICE_LAKE)
		return &ice_lake;
	if (is_alder_lake() && raw_smp_processor_id() % 2 == 1)
		return &gracemont;
	return &golden_cove;
}

u8 sim_core_type(void)
{
	return sim_core()->is_atom ? 0x20 : 0x40;
}

void sim_cpuid(u32 leaf, u32 *eax, u32 *ebx, u32 *ecx, u32 *edx)
{
	/* Alder Lake reports what both of its cores have, and the driver adds the rest for the big one. */
	const struct core *core = is_alder_lake() ? &gracemont : sim_core();

	*eax = *ebx = *ecx = *edx = 0;
	if (leaf == 10) {
		u32 version = core == &skylake ? 4 : 5;
		u32 architectural_events = core->has_topdown ? 8 : 7;

		*eax = version | core->counters << 8 | 48 << 16 | architectural_events << 24;
		*ecx = version >= 5 ? BIT(core->fixed_counters) - 1 : 0;
		*edx = core->fixed_counters | 48 << 5;
	} else if (leaf == 28) {
		*eax = 0xb; /* the LBR is 8, 16 or 32 deep */
		*ebx = 7; /* it filters by mode and by kind, and keeps call stacks */
		*ecx = 7; /* it records mispredictions, cycles and kinds */
	}
}

u32 sim_cpuid_eax(u32 leaf)
{
	if (leaf == 0x80000000) /* the highest leaf */
		return IBS_CPUID_FEATURES;
	if (leaf == IBS_CPUID_FEATURES)
		return IBS_CAPS_DEFAULT | IBS_CAPS_RDWROPCNT | IBS_CAPS_OPCNT | IBS_CAPS_OPCNTEXT |
		       IBS_CAPS_RIPINVALIDCHK | IBS_CAPS_ZEN4;
	return cpuid_eax(leaf);
}

/* The kernel argument "simpmu" claims the features that QEMU's CPUs lack, before any driver looks for them. */
static int __init claim_features(char *unused)
{
	if (sim_core()->is_amd) {
		setup_force_cpu_cap(X86_FEATURE_PERFCTR_CORE);
		setup_force_cpu_cap(X86_FEATURE_IBS);
		return 1;
	}
	setup_force_cpu_cap(X86_FEATURE_ARCH_PERFMON);
	setup_force_cpu_cap(X86_FEATURE_PDCM);
	setup_force_cpu_cap(X86_FEATURE_DS);
	setup_force_cpu_cap(X86_FEATURE_DTES64);
	setup_force_cpu_cap(X86_FEATURE_PEBS);
	if (sim_core()->has_architectural_lbr)
		setup_force_cpu_cap(X86_FEATURE_ARCH_LBR);
	if (is_alder_lake())
		setup_force_cpu_cap(X86_FEATURE_HYBRID_CPU);
	return 1;
}
__setup("simpmu", claim_features);
