/*
 * The instruction rdpmc in user space. Where the kernel forbids it, QEMU faults as hardware does. Where the kernel
 * allows it, QEMU calls it an invalid opcode, and that trap is answered here.
 */
#include "simpmu.h"
#include <linux/kdebug.h>
#include <linux/task_work.h>
#include <asm/trapnr.h>

#define RDPMC 0x330f /* its two bytes */

int sim_move_before_rdpmc = -1;
int sim_user_reads;

static void move_thread(struct callback_head *work)
{
	set_cpus_allowed_ptr(current, cpumask_of(xchg(&sim_move_before_rdpmc, -1)));
}

static bool core_has_counter(u32 index)
{
	const struct core *core = sim_core();

	if (index & INTEL_PMC_FIXED_RDPMC_METRICS)
		return core->has_topdown;
	if (index & INTEL_PMC_FIXED_RDPMC_BASE)
		return (index ^ INTEL_PMC_FIXED_RDPMC_BASE) < core->fixed_counters;
	return index < core->counters;
}

static int emulate(struct notifier_block *block, unsigned long reason, void *data)
{
	static struct callback_head move = { .func = move_thread };
	struct die_args *trap = data;
	struct pt_regs *regs = trap->regs;
	u16 opcode;
	u64 value;

	if (reason != DIE_TRAP || trap->trapnr != X86_TRAP_UD || !user_mode(regs))
		return NOTIFY_DONE;
	if (copy_from_user_nofault(&opcode, (void __user *)regs->ip, sizeof(opcode)) || opcode != RDPMC)
		return NOTIFY_DONE;
	if (sim_move_before_rdpmc >= 0) {
		/* The thread moves on its way back to user space, and executes the same instruction there. */
		task_work_add(current, &move, TWA_RESUME);
		return NOTIFY_STOP;
	}
	if (!core_has_counter(regs->cx)) {
		force_sig(SIGSEGV);
		return NOTIFY_STOP;
	}
	value = sim_read_counter(regs->cx);
	regs->ax = lower_32_bits(value);
	regs->dx = upper_32_bits(value);
	regs->ip += sizeof(opcode);
	sim_user_reads++;
	return NOTIFY_STOP;
}

static int __init take_traps(void)
{
	static struct notifier_block block = { .notifier_call = emulate };

	return register_die_notifier(&block);
}
late_initcall(take_traps);
