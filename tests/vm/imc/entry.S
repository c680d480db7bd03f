/* The ways into the shim and out of it, and the files that it carries. */
#include "calls.h"

    .abiversion 2

.macro address register, symbol /* everything is below 2 GiB */
    lis \register, \symbol@h
    ori \register, \register, \symbol@l
.endm

.macro answer call, function
    address 12, \function
    cmpdi 0, \call
    beq to_shim
.endm

    .text
/* The firmware starts this in place of the kernel. */
    .globl _start
_start:
    address 1, boot_stack
    address 2, .TOC.
    b boot

/*
 * Linux enters the firmware here, with the call's number in r0. The shim's functions run on the kernel's stack, and
 * the kernel restores r2 itself.
 */
    .globl shim_entry
shim_entry:
    answer REINIT_CPUS, reinit_cpus
    answer START_CPU, start_cpu
    answer IMC_COUNTERS_INIT, init_counters
    answer IMC_COUNTERS_START, start_counters
    answer IMC_COUNTERS_STOP, stop_counters
    answer SET_POWERCAP, cause
to_firmware:
    address 12, firmware_entry
    ld 12, 0(12)
    mtctr 12
    bctr

to_shim: /* A function would save its return address in the kernel's frame, where the kernel keeps its own. */
    mflr 0
    stdu 1, -128(1)
    std 0, 120(1)
    mtctr 12
    bctrl
    ld 0, 120(1)
    addi 1, 1, 128
    mtlr 0
    blr

    .globl call_firmware
call_firmware:
    mflr 0
    std 0, 16(1)
    stdu 1, -128(1)
    mr 0, 6
    address 2, firmware_base
    ld 2, 0(2)
    bl to_firmware
    address 2, .TOC.
    addi 1, 1, 128
    ld 0, 16(1)
    mtlr 0
    blr

    .data
    .balign 16
    .space 0x4000
boot_stack:
    .space 64

    .globl catalog
catalog:
    .incbin "catalog.dtb"

    .section .kernel, "a"
    .globl linux_elf
linux_elf:
    .incbin "vmlinux"
