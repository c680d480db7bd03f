/*
 * A program for the simulated CPU to go through; nothing really calls it. The older LBR does not say what kind a
 * branch is, so the driver decodes the instruction at its address, as perf does for a trace. These are real ones.
 */
	.macro	function name
	.globl	\name
	.protected \name
	.type	\name, @function
\name:
	.endm

	.text
	function outer
	nop
.Louter_call:
	call	middle
.Louter_return:
	ret
	.size	outer, . - outer

	function middle
	nop
.Lmiddle_call:
	call	inner
.Lmiddle_return:
	ret
	.size	middle, . - middle

	function inner
	nop
.Lloop_start:
	mov	(%rdi), %rax
	dec	%rsi
.Lloop_branch:
	jnz	.Lloop_start
.Linner_return:
	ret
	.size	inner, . - inner

	/* In the order of Program's fields in cpu.py. */
	.data
	.globl	addresses
addresses:
	.quad	outer, .Louter_call, .Louter_return
	.quad	middle, .Lmiddle_call, .Lmiddle_return
	.quad	inner, .Lloop_start, .Lloop_branch, .Linner_return

	.section .note.GNU-stack, "", @progbits
