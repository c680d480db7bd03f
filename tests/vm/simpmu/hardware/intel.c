/* Intel's counters. Each one that is on counts every event, whatever it was set to, except for the memory events. */
#include "simpmu.h"

/* The event code, and above it the unit mask. */
#define LOADS 0x01cd
#define LOADS_ON_ATOM 0x05d0
#define LOADS_AUX 0x8203
#define STORES 0x82d0
#define STORES_WITH_LATENCY 0x02cd
#define STORES_ON_ATOM 0x06d0

static bool is_event_of(u16 event, const struct step *step)
{
	switch (event) {
	case LOADS_AUX:
		return false;
	case LOADS:
	case LOADS_ON_ATOM:
		if (step->latency <= MSR(MSR_PEBS_LD_LAT_THRESHOLD))
			return false;
		return step->kind == KIND_LOAD || step->kind == KIND_ANY;
	case STORES:
	case STORES_WITH_LATENCY:
	case STORES_ON_ATOM:
		return step->kind == KIND_STORE || step->kind == KIND_ANY;
	}
	return true;
}

/* `bit` is the counter's place in the global registers, and `reset` its place among PEBS's reset values. */
static void count(u64 *counter, int bit, int reset, const struct step *step)
{
	if (!(MSR(MSR_CORE_PERF_GLOBAL_CTRL) & BIT_ULL(bit)) || !increment(counter))
		return;
	if (!(MSR(MSR_IA32_PEBS_ENABLE) & BIT_ULL(bit))) {
		MSR(MSR_CORE_PERF_GLOBAL_STATUS) |= BIT_ULL(bit);
		return;
	}
	if (sim_write_pebs_record(bit, step))
		MSR(MSR_CORE_PERF_GLOBAL_STATUS) |= GLOBAL_STATUS_BUFFER_OVF;
	*counter = this_cpu_ptr(&cpu_hw_events)->ds->pebs_event_reset[reset];
}

bool sim_intel_count(const struct step *step)
{
	const struct core *core = sim_core();
	u64 status_before = MSR(MSR_CORE_PERF_GLOBAL_STATUS);
	u64 fixed_mode = in_kernel(step) ? INTEL_FIXED_0_KERNEL : INTEL_FIXED_0_USER;

	for (int n = 0; n < core->counters; n++) {
		u64 select = MSR(MSR_P6_EVNTSEL0 + n);

		if (is_selected(select, step) && is_event_of(select, step))
			count(&MSR(MSR_IA32_PERFCTR0 + n), n, n, step);
	}
	for (int n = 0; n < core->fixed_counters; n++) {
		u64 control = MSR(MSR_CORE_PERF_FIXED_CTR_CTRL) >> (n * INTEL_FIXED_BITS_STRIDE);

		if (control & fixed_mode)
			count(&MSR(MSR_CORE_PERF_FIXED_CTR0 + n), INTEL_PMC_IDX_FIXED + n, MAX_PEBS_EVENTS_FMT4 + n, step);
	}
	return MSR(MSR_CORE_PERF_GLOBAL_STATUS) != status_before;
}
