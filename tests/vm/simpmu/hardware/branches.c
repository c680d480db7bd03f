/* Where Intel CPUs record taken branches: the two kinds of LBR, and the branch trace store. */
#include "simpmu.h"

#define BTS_PREDICTED BIT(4)

/* For each kind of branch: the older LBR's bit that leaves it out, and the newer one's bit that keeps it and its type. */
static const struct {
	u64 left_out_by, kept_by, type;
} kinds[] = {
	[KIND_CONDITIONAL] = { BIT(2), BIT(16), 0 },
	[KIND_JUMP] = { BIT(7), BIT(17), 2 },
	[KIND_CALL] = { BIT(3), BIT(19), 4 },
	[KIND_RETURN] = { BIT(5), BIT(21), 5 },
};

static bool is_architectural(void)
{
	return sim_core()->has_architectural_lbr;
}

static bool keeps_call_stack(void)
{
	if (is_architectural())
		return MSR(MSR_ARCH_LBR_CTL) & BIT(3);
	return MSR(MSR_LBR_SELECT) & BIT(9);
}

static bool is_recorded(const struct step *step)
{
	bool into_kernel = kernel_ip(step->target);
	u64 needed;

	if (!is_architectural()) {
		u64 against = kinds[step->kind].left_out_by | (into_kernel ? BIT(0) : BIT(1));

		return (MSR(MSR_IA32_DEBUGCTLMSR) & DEBUGCTLMSR_LBR) && !(MSR(MSR_LBR_SELECT) & against);
	}
	needed = ARCH_LBR_CTL_LBREN | kinds[step->kind].kept_by | (into_kernel ? BIT(1) : BIT(2));
	return (MSR(MSR_ARCH_LBR_CTL) & needed) == needed;
}

/* The older LBR is a ring with a pointer to its top. In the architectural one, the newest entry is always the first. */
static int ring_place(int age)
{
	return (MSR(MSR_LBR_TOS) - age) % LBR_DEPTH;
}

struct lbr_entry sim_lbr_entry(int age)
{
	int place = ring_place(age);

	if (is_architectural())
		return (struct lbr_entry){ MSR(MSR_ARCH_LBR_FROM_0 + age), MSR(MSR_ARCH_LBR_TO_0 + age),
					   MSR(MSR_ARCH_LBR_INFO_0 + age) };
	return (struct lbr_entry){ MSR(MSR_LBR_NHM_FROM + place), MSR(MSR_LBR_NHM_TO + place),
				   MSR(MSR_LBR_INFO_0 + place) };
}

static void set_entry(int age, struct lbr_entry entry)
{
	if (is_architectural()) {
		MSR(MSR_ARCH_LBR_FROM_0 + age) = entry.from;
		MSR(MSR_ARCH_LBR_TO_0 + age) = entry.to;
		MSR(MSR_ARCH_LBR_INFO_0 + age) = entry.info;
	} else {
		MSR(MSR_LBR_NHM_FROM + ring_place(age)) = entry.from;
		MSR(MSR_LBR_NHM_TO + ring_place(age)) = entry.to;
		MSR(MSR_LBR_INFO_0 + ring_place(age)) = entry.info;
	}
}

static void push(struct lbr_entry entry)
{
	if (is_architectural()) {
		for (int age = LBR_DEPTH - 1; age > 0; age--)
			set_entry(age, sim_lbr_entry(age - 1));
	} else {
		MSR(MSR_LBR_TOS) = ring_place(-1);
	}
	set_entry(0, entry);
}

static void pop(void)
{
	if (is_architectural()) {
		for (int age = 0; age < LBR_DEPTH - 1; age++)
			set_entry(age, sim_lbr_entry(age + 1));
	} else {
		MSR(MSR_LBR_TOS) = ring_place(1);
	}
	set_entry(LBR_DEPTH - 1, (struct lbr_entry){});
}

void sim_clear_lbr(void)
{
	for (int age = 0; age < LBR_DEPTH; age++)
		set_entry(age, (struct lbr_entry){});
}

void sim_record_in_lbr(const struct step *step)
{
	u64 info = min_t(u64, step->cycles, LBR_INFO_CYCLES);

	if (!is_recorded(step))
		return;
	if (step->kind == KIND_RETURN && keeps_call_stack()) {
		pop();
		return;
	}
	if (step->mispredicted)
		info |= LBR_INFO_MISPRED;
	if (is_architectural())
		info |= LBR_INFO_CYC_CNT_VALID | kinds[step->kind].type << LBR_INFO_BR_TYPE_OFFSET;
	push((struct lbr_entry){ step->ip, step->target, info });
}

/* Makes up a full history of short conditional branches, the newest of which is at `ip`. */
void sim_fill_lbr(u64 ip)
{
	for (int age = LBR_DEPTH - 1; age >= 0; age--) {
		u64 from = ip - 16 * age;

		sim_record_in_lbr(&(struct step){ KIND_CONDITIONAL, .ip = from, .target = from + 8, .cycles = age + 1 });
	}
}

bool sim_write_bts_record(const struct step *step)
{
	struct debug_store *store = this_cpu_ptr(&cpu_hw_events)->ds;
	u64 control = MSR(MSR_IA32_DEBUGCTLMSR);
	u64 off_in_this_mode = in_kernel(step) ? DEBUGCTLMSR_BTS_OFF_OS : DEBUGCTLMSR_BTS_OFF_USR;
	u64 record[] = { step->ip, step->target, step->mispredicted ? 0 : BTS_PREDICTED };
	bool interrupts = control & DEBUGCTLMSR_BTINT;

	if (!(control & DEBUGCTLMSR_BTS) || (control & off_in_this_mode))
		return false;
	/* A full buffer drops the branch if it interrupts, and otherwise starts again. */
	if (store->bts_index + sizeof(record) > store->bts_absolute_maximum) {
		if (interrupts)
			return false;
		store->bts_index = store->bts_buffer_base;
	}
	memcpy((void *)store->bts_index, record, sizeof(record));
	store->bts_index += sizeof(record);
	return interrupts && store->bts_index >= store->bts_interrupt_threshold;
}
