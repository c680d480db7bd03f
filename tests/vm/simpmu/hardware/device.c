/* What tests talk to: the ioctls of /proc/simpmu, and the files in /proc/sys/simpmu. */
#include "simpmu.h"
#include <linux/proc_fs.h>
#include <linux/sysctl.h>
#include <linux/uaccess.h>

#define RETIRE 0x4000
#define EXECUTE 0x4001

/* The same instruction many times, after a made-up history of branches. */
struct retire {
	u64 count, ip, addr, source, latency; /* in */
	u64 was_buffered, interrupts; /* out */
};

/* An array of struct step. */
struct execute {
	u64 steps, length;
};

/*
 * Timer interrupts are let in between two events, so that the kernel can multiplex. This kernel does not preempt a
 * system call, so one request is never split by a context switch.
 */
static void execute_step(const struct step *step)
{
	bool is_amd = sim_core()->is_amd;

	if (step->kind >= KIND_CONDITIONAL && !is_amd) {
		local_irq_disable();
		sim_record_in_lbr(step);
		if (sim_write_bts_record(step))
			sim_interrupt(step);
		local_irq_enable();
	}
	for (u64 done = 0; done < step->count; done++) {
		local_irq_disable();
		sim_use_energy();
		if (is_amd ? sim_amd_count(step) : sim_intel_count(step))
			sim_interrupt(step);
		local_irq_enable();
	}
}

static long retire(struct retire __user *argument)
{
	struct retire request;

	if (copy_from_user(&request, argument, sizeof(request)))
		return -EFAULT;
	local_irq_disable();
	sim_fill_lbr(request.ip);
	local_irq_enable();
	execute_step(&(struct step){ KIND_ANY, request.count, request.ip, request.addr, request.source, request.latency });
	request.was_buffered = sim_last_record_was_buffered();
	request.interrupts = sim_interrupts_so_far();
	return copy_to_user(argument, &request, sizeof(request)) ? -EFAULT : 0;
}

static long execute(struct execute __user *argument)
{
	struct execute request;
	struct step *steps;
	u64 done;

	if (copy_from_user(&request, argument, sizeof(request)))
		return -EFAULT;
	steps = vmemdup_array_user(u64_to_user_ptr(request.steps), request.length, sizeof(*steps));
	if (IS_ERR(steps))
		return PTR_ERR(steps);
	for (done = 0; done < request.length && steps[done].kind <= KIND_RETURN; done++)
		execute_step(&steps[done]);
	kvfree(steps);
	return done == request.length ? 0 : -EINVAL;
}

static long handle_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	if (command == RETIRE)
		return retire((void __user *)argument);
	if (command == EXECUTE)
		return execute((void __user *)argument);
	return -ENOTTY;
}

static int has_scheduler_callback = 1;

static void on_context_switch(struct perf_event_pmu_context *context, struct task_struct *task, bool is_in)
{
	if (has_scheduler_callback && x86_pmu.sched_task)
		x86_pmu.sched_task(context, task, is_in);
}
DECLARE_STATIC_CALL(x86_pmu_sched_task, on_context_switch);

#define NUMBER(name, variable, permissions) \
	{ .procname = name, .data = &variable, .maxlen = sizeof(int), .mode = permissions, .proc_handler = proc_dointvec }

static struct ctl_table files[] = {
	/* With 0 the driver is not told of context switches, as for CPU-wide events before Linux 5.10.24. */
	NUMBER("scheduler_callback", has_scheduler_callback, 0644),
	/* A CPU's number. The next thread to execute rdpmc is moved there just before it does. */
	NUMBER("move_before_rdpmc", sim_move_before_rdpmc, 0644),
	/* How often user space has executed rdpmc. */
	NUMBER("user_reads", sim_user_reads, 0444),
};

static int __init publish(void)
{
	static const struct proc_ops operations = { .proc_ioctl = handle_ioctl };

	static_call_update(x86_pmu_sched_task, on_context_switch);
	register_sysctl("simpmu", files);
	proc_create("simpmu", 0666, NULL, &operations);
	return 0;
}
late_initcall(publish);
