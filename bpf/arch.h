/* Registers and calling conventions. */
#pragma once

#include "vmlinux.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

static __always_inline __u64 read_user_word(__u64 address)
{
	__u64 word;

	/* A failed read leaves zeroes. */
	bpf_probe_read_user(&word, sizeof(word), (const void *)address);
	return word;
}

static __always_inline __u64 read_kernel_word(const void *address)
{
	__u64 word;

	bpf_probe_read_kernel(&word, sizeof(word), address);
	return word;
}

#if defined(__TARGET_ARCH_x86)

/* What a call instruction pushes: the CFA less the stack pointer at a function's entry. */
#define CALL_PUSH_SIZE 8

#define REG_PC(regs) ((regs)->ip)
#define REG_FP(regs) ((regs)->bp)
#define REG_LINK(regs) 0
#define REG_X6(regs) 0
#define REG_RESULT(regs) ((regs)->ax)
#define REG_RESULT_SLOT(regs) ((regs)->di)
#define THREAD_POINTER(task) BPF_CORE_READ(task, thread.fsbase)

static __always_inline void read_arguments(const struct pt_regs *regs, __u64 *args)
{
	args[0] = regs->di;
	args[1] = regs->si;
	args[2] = regs->dx;
	args[3] = regs->cx;
	args[4] = regs->r8;
	args[5] = regs->r9;
}

#define NR_MMAP 9
#define NR_MUNMAP 11
#define NR_MREMAP 25

/* These three take a tracepoint's registers, which cannot be read directly. */
static __always_inline long system_call_number(const struct pt_regs *regs)
{
	return (__s32)read_kernel_word(&regs->orig_ax);
}

static __always_inline void read_system_call_arguments(const struct pt_regs *regs, __u64 *args)
{
	args[0] = read_kernel_word(&regs->di);
	args[1] = read_kernel_word(&regs->si);
	args[2] = read_kernel_word(&regs->dx);
	args[3] = read_kernel_word(&regs->r10);
}

/* The return address of the function at @pc if only a register holds it; else 0. */
static __always_inline __u64 link_if_frameless(const struct pt_regs *regs, __u64 pc)
{
	return 0;
}

#define MOVES_RETURNS

/* Whether a conditional jump with this condition code is taken. Each odd one negates the last. */
static __always_inline int is_taken(const struct pt_regs *regs, __u64 code)
{
	__u64 flags = regs->flags, carry = flags & 1, parity = flags >> 2 & 1,
	      zero = flags >> 6 & 1;
	__u64 sign = flags >> 7 & 1, overflow = flags >> 11 & 1, less = sign ^ overflow;
	__u64 truths = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 |
		       parity << 5 | less << 6 | (less | zero) << 7;

	return (truths >> code % 16 / 2 ^ code) & 1;
}

/* The register that machine code calls @number. The verifier allows no indexing of @regs. */
static __always_inline __u64 numbered_register(const struct pt_regs *regs, __u64 number)
{
	/* Four bits for each hold its index in the structure. */
#define AT(n, name) ((__u64) __builtin_offsetof(struct pt_regs, name) / 8 << 4 * (n))
	const __u64 indexes = AT(0, ax) | AT(1, cx) | AT(2, dx) | AT(3, bx) | AT(5, bp) |
			      AT(6, si) | AT(7, di) | AT(8, r8) | AT(9, r9) | AT(10, r10) |
			      AT(11, r11) | AT(12, r12) | AT(13, r13) | AT(14, r14) | AT(15, r15);
	__u64 value;

	bpf_probe_read_kernel(&value, sizeof(value),
			      (const __u64 *)regs + (indexes >> 4 * (number % 16) & 0xf));
	return value;
}

/* At the start or the end of a call. @link is REG_LINK(). */
static __always_inline __u64 current_return_address(__u64 cfa, __u64 link)
{
	barrier_var(link);
	return read_user_word(cfa - 8);
}

/* Where a running call whose frame ends at @cfa would keep its return address. */
static __always_inline __u64 stored_return_address(__u64 cfa, __u64 fp)
{
	/* An argument that the compiler knows to be unused is left unset, and fails to verify. */
	barrier_var(fp);
	return read_user_word(cfa - 8);
}

#elif defined(__TARGET_ARCH_arm64)

#define CALL_PUSH_SIZE 0
#define MAX_RECORD_HOPS 16

#define REG_PC(r) ((r)->pc)
#define REG_FP(r) ((r)->regs[29])
#define REG_LINK(r) ((r)->regs[30])
#define REG_X6(r) ((r)->regs[6])
#define REG_RESULT(r) ((r)->regs[0])
#define REG_RESULT_SLOT(r) ((r)->regs[8])
#define THREAD_POINTER(task) BPF_CORE_READ(task, thread.uw.tp_value)

static __always_inline void read_arguments(const struct pt_regs *regs, __u64 *args)
{
	args[0] = regs->regs[0];
	args[1] = regs->regs[1];
	args[2] = regs->regs[2];
	args[3] = regs->regs[3];
	args[4] = regs->regs[4];
	args[5] = regs->regs[5];
}

#define NR_MMAP 222
#define NR_MUNMAP 215
#define NR_MREMAP 216
#define INSN_RET 0xd65f03c0
#define INSN_TEST_FOR_ERROR 0xb13ffc1f /* cmn x0, #4095 */

static __always_inline long system_call_number(const struct pt_regs *regs)
{
	return BPF_CORE_READ((const struct pt_regs___kernel *)regs, syscallno);
}

static __always_inline void read_system_call_arguments(const struct pt_regs *regs, __u64 *args)
{
	args[0] = BPF_CORE_READ((const struct pt_regs___kernel *)regs, orig_x0);
	for (int i = 1; i < 4; i++)
		args[i] = read_kernel_word(&regs->regs[i]);
}

/* A wrapper with no frame returns at once, or as glibc's syscall() does, after a test. */
static __always_inline __u64 link_if_frameless(const struct pt_regs *regs, __u64 pc)
{
	__u32 next = (__u32)read_user_word(pc);

	if (next == INSN_TEST_FOR_ERROR)
		next = (__u32)read_user_word(pc + 8);
	return next == INSN_RET ? read_kernel_word(&REG_LINK(regs)) : 0;
}

static __always_inline __u64 numbered_register(const struct pt_regs *regs, __u64 number)
{
	return read_kernel_word((const __u64 *)regs + number % 32);
}

static __always_inline __u64 current_return_address(__u64 cfa, __u64 link)
{
	return link;
}

/* The link register has no fixed slot: it is in the last frame record below @cfa. Returns 0 if
 * the records do not lead there, as in code built without them.
 */
static __always_inline __u64 stored_return_address(__u64 cfa, __u64 fp)
{
	for (int hop = 0; hop < MAX_RECORD_HOPS && fp < cfa; hop++) {
		__u64 next = read_user_word(fp);

		if (next <= fp)
			break;
		if (next >= cfa)
			return read_user_word(fp + 8);
		fp = next;
	}
	return 0;
}

#else
#error "memscope-bpf supports x86_64 and aarch64"
#endif
