/* Functions that are never run: the tests make up their stacks. Each label ends a call, or is where a sample is. */
        .macro function name
        .globl \name
        .type \name, %function
\name:  .cfi_startproc
        .endm
        .macro end name
        .cfi_endproc
        .size \name, . - \name
        .endm

        function leaf
        nop
        end leaf

        function signs
        .cfi_negate_ra_state
        .cfi_def_cfa_offset 32
        .cfi_offset 30, -24
        .cfi_offset 19, -16
        bl leaf
        end signs

        /* Its CFA is the word at x19, plus 2 * 8. */
        function computes
        .cfi_escape 0x0f, 7, 0x83, 0, 0x06, 0x32, 0x38, 0x1e, 0x22
        .cfi_offset 30, -8
        bl signs
        end computes

        /* Its CFA is an expression that jumps to itself. */
        function loops
        .cfi_escape 0x0f, 3, 0x2f, ENDLESS_JUMP
        .cfi_offset 30, -8
        bl signs
        end loops

        function _start
        .cfi_undefined 30
        bl computes
        end _start

        /* These have no rules, and only the first makes a frame record. */
with_record:
        stp x29, x30, [sp, -32]!
        mov x29, sp
        bl leaf
with_record_returns:
        ldp x29, x30, [sp], 32
        ret
without_record:
        str x30, [sp, -16]!
        bl leaf
without_record_returns:
        ldr x30, [sp], 16
        ret

        /* As in the vDSO, where another function may follow at once. */
        nop
trampoline:
        mov x8, 139
        svc 0
after_trampoline:
        ret
