/* A c10::alloc_cpu whose size picks one of many epilogues, each behind a stack protector. It gives
 * the address 0x7000000000 + size * 4096, which the last epilogue cuts down to its low half.
 */
	.macro check_canary
	mov (%rsp), %r11
	sub %fs:0x28, %r11
	.endm

	.macro leave_frame
	.cfi_remember_state
	add $24, %rsp
	.irp register, r15, r14, r13, r12, rbp, rbx
	pop %\register
	.endr
	.cfi_def_cfa_offset 8
	ret
	.cfi_restore_state
	.endm

	.text
	.globl _ZN3c109alloc_cpuEm, _ZN3c108free_cpuEPv
	.type _ZN3c109alloc_cpuEm, @function
_ZN3c109alloc_cpuEm:
	.cfi_startproc
	.irp register, rbx, rbp, r12, r13, r14, r15
	push %\register
	.cfi_adjust_cfa_offset 8
	.cfi_rel_offset %\register, 0
	.endr
	sub $24, %rsp
	.cfi_adjust_cfa_offset 24
	mov %fs:0x28, %rax
	mov %rax, (%rsp)
	lea 0x7000000(%rdi), %rax
	shl $12, %rax
	mov %rax, 8(%rsp)
	xor %eax, %eax

	.irp register, rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
	dec %rdi
	jne 1f
	check_canary
	mov 8(%rsp), %\register
	jne 2f
	mov %\register, %rax
	leave_frame
1:
	.endr

	/* Here the frame's end is known only from rbp. */
	mov 8(%rsp), %rbx
	check_canary
	lea 16(%rsp), %rbp
	lea -64(%rsp), %rsp
	jne 2f
	lea -16(%rbp), %rsp
	mov %ebx, %eax
	leave_frame
2:	ud2
	.cfi_endproc
	.size _ZN3c109alloc_cpuEm, . - _ZN3c109alloc_cpuEm

	.type _ZN3c108free_cpuEPv, @function
_ZN3c108free_cpuEPv:
	.cfi_startproc
	ret
	.cfi_endproc
	.size _ZN3c108free_cpuEPv, . - _ZN3c108free_cpuEPv

	.section .note.GNU-stack, "", @progbits
