/* Writing PEBS records to the driver's buffer. All registers but the instruction pointer are 0 in them. */
#include "simpmu.h"

#define GENERAL_REGISTER_WORDS 18
#define XMM_WORDS 32
/* How long every instruction takes, on the cores that say so beside the latency of the access. */
#define INSTRUCTION_LATENCY 7

static bool was_buffered;

/* Whether the driver had asked for more than one record for each interrupt, which is large PEBS. */
bool sim_last_record_was_buffered(void)
{
	return was_buffered;
}

/* Skylake's format 3. Each of the two writers returns the end of its record. */
static u64 *write_fixed(u64 *at, int counter, const struct step *step)
{
	struct {
		u64 flags, ip, registers[16], counters, addr, source, latency, exact_ip, transaction, tsc;
	} record = {
		.ip = step->ip, .exact_ip = step->ip, .counters = BIT_ULL(counter), .tsc = rdtsc(),
		.addr = step->addr, .source = step->source, .latency = step->latency,
	};

	memcpy(at, &record, sizeof(record));
	return at + sizeof(record) / sizeof(u64);
}

/* Format 4, which has only the groups of fields that the driver has asked for. */
static u64 *write_adaptive(u64 *start, int counter, const struct step *step)
{
	u64 groups = MSR(MSR_PEBS_DATA_CFG);
	u64 *at = start + 1;

	*at++ = step->ip;
	*at++ = BIT_ULL(counter);
	*at++ = rdtsc();
	if (groups & PEBS_DATACFG_MEMINFO) {
		*at++ = step->addr;
		*at++ = step->source;
		*at++ = sim_core()->has_instruction_latency ? step->latency << 32 | INSTRUCTION_LATENCY : step->latency;
		*at++ = 0; /* no transaction */
	}
	if (groups & PEBS_DATACFG_GP) {
		memset64(at, 0, GENERAL_REGISTER_WORDS);
		at[1] = step->ip;
		at += GENERAL_REGISTER_WORDS;
	}
	if (groups & PEBS_DATACFG_XMMS) {
		memset64(at, 0, XMM_WORDS);
		at += XMM_WORDS;
	}
	if (groups & PEBS_DATACFG_LBRS) {
		int entries = (groups >> PEBS_DATACFG_LBR_SHIFT & 0xff) + 1;

		for (int age = 0; age < entries; age++) {
			struct lbr_entry entry = sim_lbr_entry(age);

			*at++ = entry.from;
			*at++ = entry.to;
			*at++ = entry.info;
		}
	}
	*start = (u32)groups | (u64)(at - start) * sizeof(u64) << 48;
	return at;
}

bool sim_write_pebs_record(int counter, const struct step *step)
{
	struct debug_store *store = this_cpu_ptr(&cpu_hw_events)->ds;
	u64 start = store->pebs_index;

	if (sim_core()->has_adaptive_pebs)
		store->pebs_index = (u64)write_adaptive((u64 *)start, counter, step);
	else
		store->pebs_index = (u64)write_fixed((u64 *)start, counter, step);
	was_buffered = store->pebs_interrupt_threshold - store->pebs_buffer_base > store->pebs_index - start;
	return store->pebs_index >= store->pebs_interrupt_threshold;
}
