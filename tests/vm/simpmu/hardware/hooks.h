/* Sends the x86 perf drivers' accesses to the hardware to the simulator. Every driver includes this file. */
#ifndef SIMPMU_HOOKS_H
#define SIMPMU_HOOKS_H

/* These define what is replaced below, so they must not come later. */
#include <linux/perf_event.h>
#include <asm/apic.h>
#include <asm/cpu.h>
#include <asm/debugreg.h>
#include <asm/msr.h>
#include <asm/nmi.h>
#include <asm/processor.h>

u64 sim_read_msr(u32 msr);
int sim_write_msr(u32 msr, u64 value);
u64 sim_read_counter(u32 index);
u8 sim_core_type(void);
void sim_cpuid(u32 leaf, u32 *eax, u32 *ebx, u32 *ecx, u32 *edx);
u32 sim_cpuid_eax(u32 leaf);
int sim_add_interrupt_handler(nmi_handler_t handler);

#ifndef SIMPMU_H /* The simulator itself needs the real ones. */
#undef rdmsrl
#undef rdpmcl
#undef register_nmi_handler
#define rdmsrl(msr, value) ((value) = sim_read_msr(msr))
#define rdmsrl_safe(msr, to) (*(to) = sim_read_msr(msr), 0)
#define wrmsrl(msr, value) ((void)sim_write_msr(msr, value))
#define wrmsrl_safe(msr, value) sim_write_msr(msr, value)
#define get_debugctlmsr() sim_read_msr(MSR_IA32_DEBUGCTLMSR)
#define update_debugctlmsr(value) ((void)sim_write_msr(MSR_IA32_DEBUGCTLMSR, value))
#define rdpmcl(index, value) ((value) = sim_read_counter(index))
#define cpuid(leaf, eax, ebx, ecx, edx) sim_cpuid(leaf, eax, ebx, ecx, edx)
#define cpuid_eax(leaf) sim_cpuid_eax(leaf)
#define get_this_hybrid_cpu_type() sim_core_type()
#define register_nmi_handler(type, handler, flags, name) sim_add_interrupt_handler(handler)

/* This sets only the address of the debug store, which the simulator takes from the driver's own variable. */
#define wrmsr_on_cpu(cpu, msr, low, high) ((void)0)
/* QEMU's APIC has no entry for IBS, and the simulator needs none. */
#define setup_APIC_eilvt(offset, vector, type, mask) ({ 0; })
#endif

#endif
