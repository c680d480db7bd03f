/*
 * The PMU's interrupt. It is a real NMI, so the drivers run as they would on hardware. It arrives inside the
 * simulator's system call, however, so they are shown the registers of the simulated instruction instead.
 */
#include "simpmu.h"
#include <linux/sched/task_stack.h>

static nmi_handler_t handlers[2]; /* the core PMU's, and IBS's */
static int handler_count;
static atomic64_t interrupts;
static DEFINE_PER_CPU(const struct step *, interrupted);

int sim_add_interrupt_handler(nmi_handler_t handler)
{
	BUG_ON(handler_count == ARRAY_SIZE(handlers));
	handlers[handler_count++] = handler;
	return 0;
}

u64 sim_interrupts_so_far(void)
{
	return atomic64_read(&interrupts);
}

/* Returns when the drivers have handled it, so there is no skid. */
void sim_interrupt(const struct step *step)
{
	atomic64_inc(&interrupts);
	this_cpu_write(interrupted, step);
	__apic_send_IPI_mask(cpumask_of(smp_processor_id()), NMI_VECTOR);
	while (this_cpu_read(interrupted))
		cpu_relax();
}

static int call_drivers(unsigned int type, struct pt_regs *real)
{
	const struct step *step = this_cpu_read(interrupted);
	struct pt_regs shown;

	if (!step)
		return NMI_DONE;
	shown = in_kernel(step) ? *real : *task_pt_regs(current);
	shown.ip = step->ip;
	for (int n = 0; n < handler_count; n++)
		handlers[n](type, &shown);
	this_cpu_write(interrupted, NULL);
	return NMI_HANDLED;
}

static int __init take_interrupts(void)
{
	return register_nmi_handler(NMI_LOCAL, call_drivers, 0, "simpmu");
}
late_initcall(take_interrupts);
