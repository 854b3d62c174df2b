/* A c10::alloc_cpu with a return behind each kind of branch. Its size holds the branch's condition
 * code in bits 12 to 15, and below them the flags to meet it with. It gives size * 4096, plus 16 if
 * the branch was taken.
 */
	.text
	.globl _ZN3c109alloc_cpuEm
	.type _ZN3c109alloc_cpuEm, @function
_ZN3c109alloc_cpuEm:
	.cfi_startproc
	mov %rdi, %rax
	shl $12, %rax
	mov %edi, %ecx
	shr $12, %ecx
	/* Carry, parity, zero, sign and overflow. */
	and $0x8c5, %edi

	.irp condition, o, no, b, ae, e, ne, be, a, s, ns, p, np, l, ge, le, g
	sub $1, %ecx
	jnc 1f
	push %rdi
	.cfi_adjust_cfa_offset 8
	popf
	.cfi_adjust_cfa_offset -8
	j\condition 2f
	ret
1:
	.endr

2:	add $16, %rax
	ret
	.cfi_endproc
	.size _ZN3c109alloc_cpuEm, . - _ZN3c109alloc_cpuEm

	.section .note.GNU-stack, "", @progbits
