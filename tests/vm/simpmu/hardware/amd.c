/* AMD's core counters, which count every event whatever they were set to, and IBS's sampling of operations. */
#include "simpmu.h"
#include <linux/mm.h>
#include <asm/amd-ibs.h>

/* Intel's codes for the source of a load, which a step has on every model. */
enum { SOURCE_L1 = 1, SOURCE_L2 = 3, SOURCE_L3 = 4, SOURCE_RAM = 10, SOURCE_REMOTE_RAM = 11 };

/* IBS gives the physical address itself, where PEBS leaves that to the kernel. */
static u64 physical_address(u64 addr)
{
	struct page *page;
	u64 physical;

	if (!get_user_page_fast_only(addr, 0, &page))
		return 0;
	physical = page_to_phys(page) + offset_in_page(addr);
	put_page(page);
	return physical;
}

static void describe_operation(const struct step *step)
{
	union ibs_op_data2 origin = {};
	union ibs_op_data3 access = {};
	u64 physical = physical_address(step->addr);

	access.ld_op = step->kind == KIND_LOAD || step->kind == KIND_ANY;
	access.st_op = step->kind == KIND_STORE;
	if (access.ld_op || access.st_op) {
		access.dc_lin_addr_valid = 1;
		access.dc_phy_addr_valid = physical != 0;
		access.dc_miss = step->source != SOURCE_L1;
		access.l2_miss = access.dc_miss && step->source != SOURCE_L2;
		access.dc_miss_lat = access.dc_miss ? step->latency : 0;
	}
	if (access.l2_miss) {
		origin.data_src_lo = step->source < SOURCE_RAM ? IBS_DATA_SRC_EXT_LOC_CACHE : IBS_DATA_SRC_EXT_DRAM;
		origin.rmt_node = step->source == SOURCE_REMOTE_RAM;
		origin.cache_hit_st = step->source == SOURCE_L3; /* the line was not modified */
	}
	MSR(MSR_AMD64_IBSOPRIP) = step->ip;
	MSR(MSR_AMD64_IBSOPDATA2) = origin.val;
	MSR(MSR_AMD64_IBSOPDATA3) = access.val;
	MSR(MSR_AMD64_IBSDCLINAD) = step->addr;
	MSR(MSR_AMD64_IBSDCPHYSAD) = physical;
}

/* IBS counts in every mode, and then waits until the driver has taken its sample. */
static bool count_operation(const struct step *step)
{
	union ibs_op_ctl control = { .val = MSR(MSR_AMD64_IBSOPCTL) };
	u64 period = (u64)control.opmaxcnt_ext << 20 | (u64)control.opmaxcnt << 4;

	if (!control.op_en || control.op_val)
		return false;
	control.opcurcnt++;
	if (control.opcurcnt >= period) {
		control.opcurcnt = 0;
		control.op_val = 1;
		describe_operation(step);
	}
	MSR(MSR_AMD64_IBSOPCTL) = control.val;
	return control.op_val;
}

bool sim_amd_count(const struct step *step)
{
	bool interrupts = count_operation(step);

	for (int n = 0; n < sim_core()->counters; n++) {
		if (is_selected(MSR(MSR_F15H_PERF_CTL + 2 * n), step))
			interrupts |= increment(&MSR(MSR_F15H_PERF_CTR + 2 * n));
	}
	return interrupts;
}
