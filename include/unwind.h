/* The unwinder's one step and its rule table. BPF runs it on the live stack; the tracer runs the
 * same code on raw pages when BPF met an address that has no rule yet.
 */
#pragma once

#include "records.h"
#include "unwind_rule.h"

#define UNWIND_INLINE static inline __attribute__((always_inline))

#define RULE_BUCKET_BITS 15
#define RULE_BUCKETS (1U << RULE_BUCKET_BITS)
#define RULES_PER_BUCKET 8

/* A kernel hash map costs more per frame than all the rest, so rules live in an array that the
 * tracer maps and writes without a lock. `check` is key ^ rule: a half-written entry matches
 * nothing. Nothing is ever deleted either; a new salt leaves the old entries unreachable.
 */
struct rule_entry {
	__u64 check;
	__u64 rule;
};

struct rule_bucket {
	struct rule_entry entries[RULES_PER_BUCKET];
};

UNWIND_INLINE __u64 unwind_mix(__u64 value)
{
	value *= 0x9e3779b97f4a7c15ULL;
	return value ^ (value >> 32);
}

UNWIND_INLINE __u64 epoch_salt(__u64 tracee_salt, __u32 epoch)
{
	return unwind_mix(tracee_salt + epoch);
}

UNWIND_INLINE __u64 rule_key(__u64 salt, __u64 pc)
{
	return (salt ^ pc) * 0xd6e8feb86659fd93ULL;
}

UNWIND_INLINE __u32 rule_bucket_of(__u64 key)
{
	return (__u32)(key >> (64 - RULE_BUCKET_BITS));
}

/* From the top, in 8-byte words: CFA offset (24 bits), return address offset (24), the fp's slot
 * less the return address's (11); then a bit that keeps a rule non-zero, and the kind (4).
 */
UNWIND_INLINE __u64 rule_pack(struct unwind_rule rule)
{
	__s64 cfa = rule.cfa_offset / 8, ra = rule.ra_offset / 8;
	__s64 fp = rule.fp_offset ? rule.fp_offset / 8 - ra : 0;

	if ((rule.cfa_offset | rule.ra_offset | rule.fp_offset) & 7 || cfa >= 1 << 23 ||
	    cfa < -(1 << 23) || ra >= 1 << 23 || ra < -(1 << 23) || fp >= 1 << 10 ||
	    fp < -(1 << 10))
		return 0x10 | UNWIND_UNSUPPORTED;
	return (__u64)cfa << 40 | ((__u64)ra & 0xffffff) << 16 | ((__u64)fp & 0x7ff) << 5 | 0x10 |
	       rule.kind;
}

UNWIND_INLINE __u32 rule_kind(__u64 rule)
{
	return rule & 0xf;
}

/* A signed field of a packed rule, in bytes, ready for wrapping addition. */
UNWIND_INLINE __u64 rule_field(__u64 rule, int top_gap, int bits)
{
	return (__u64)((__s64)(rule << top_gap) >> (64 - bits)) << 3;
}

UNWIND_INLINE __u64 rule_ra_offset(__u64 rule)
{
	return rule_field(rule, 24, 24);
}

/* 0 if the frame leaves fp alone. */
UNWIND_INLINE __u64 rule_fp_from_ra(__u64 rule)
{
	return rule_field(rule, 48, 11);
}

/* Returns the word at @address, or 0 if it cannot be had. No slot lies below @sp. */
typedef __u64 (*unwind_read_fn)(void *memory, __u64 address, __u64 sp);

/* Offsets of rbp, rsp and rip in x86_64's ucontext_t. */
#define UCONTEXT_FP 120
#define UCONTEXT_SP 160
#define UCONTEXT_PC 168

UNWIND_INLINE enum walk_status unwind_rare_step(struct unwind_cursor *at, __u64 rule,
						unwind_read_fn read, void *memory)
{
	__u64 sp = at->sp, fp = at->fp;

	switch (rule_kind(rule)) {
	case UNWIND_OUTERMOST:
		return WALK_COMPLETE;
	case UNWIND_REALIGNED:
		at->sp = read(memory, fp + rule_field(rule, 0, 24), sp);
		at->fp = read(memory, fp, sp);
		at->pc = read(memory, at->sp - 8, sp);
		break;
	case UNWIND_SIGNAL:
		at->fp = read(memory, sp + UCONTEXT_FP, sp);
		at->sp = read(memory, sp + UCONTEXT_SP, sp);
		/* Every other pc is a return address, and is looked up one byte back. */
		at->pc = read(memory, sp + UCONTEXT_PC, sp) + 1;
		return at->pc > 1 ? WALK_RUNNING : WALK_TRUNCATED;
	case UNWIND_FRAME_RECORD:
		at->fp = read(memory, fp, sp);
		at->pc = read(memory, fp + 8, sp);
		at->sp = fp + 16;
		at->sp_is_bound = 1;
		break;
	default:
		return WALK_TRUNCATED;
	}
	return at->pc && at->sp > sp ? WALK_RUNNING : WALK_TRUNCATED;
}

/* Moves @at to the caller. Its pc may still be signed, or a uretprobe's trampoline. */
UNWIND_INLINE enum walk_status unwind_step(struct unwind_cursor *at, __u64 rule,
					   unwind_read_fn read, void *memory)
{
	__u64 ra_offset = rule_ra_offset(rule), fp_from_ra = rule_fp_from_ra(rule);
	__u64 sp = at->sp, cfa = rule_field(rule, 0, 24);

	if (rule_kind(rule) == UNWIND_FP) {
		cfa += at->fp;
	} else if (rule_kind(rule) != UNWIND_SP) {
		return unwind_rare_step(at, rule, read, memory);
	} else if (!at->sp_is_bound) {
		cfa += sp;
	} else {
		/* fp points at this frame's record, whose place in the frame the rule gives. */
		if (fp_from_ra != (__u64)-8)
			return WALK_TRUNCATED;
		cfa = at->fp - ra_offset - fp_from_ra;
	}
	if (cfa <= sp)
		return WALK_TRUNCATED;
	if (fp_from_ra)
		at->fp = read(memory, cfa + ra_offset + fp_from_ra, sp);
	at->pc = read(memory, cfa + ra_offset, sp);
	at->sp = cfa;
	at->sp_is_bound = 0;
	return at->pc ? WALK_RUNNING : WALK_TRUNCATED;
}

/* The real return address of the call whose frame ends at @cfa, or 0. */
UNWIND_INLINE __u64 unwind_unhijack(const struct stack_record *stack, __u64 cfa)
{
	for (__u32 i = 0; i < MAX_HIJACKS; i++)
		if (i < stack->hijack_count && stack->hijacks[i].cfa == cfa)
			return stack->hijacks[i].return_address;
	return 0;
}
