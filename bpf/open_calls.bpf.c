/* A thread's open calls are a set, not a stack. A signal handler or a coroutine may run on another
 * stack in the middle of one, and calls then return in any order. An exception, a longjmp or a tail
 * jump leaves a call open for ever, and nothing tells that from a call that is only suspended.
 *
 * So a call that no longer lies around the running code is set aside: it still gets its return,
 * but takes in only the calls that are plainly its own. When its slot is needed it is forgotten,
 * and if it returns after all, that counts as a loss.
 */
#include "open_calls.h"
#include "unwind.h"

/* The layers of one request lie close together. A call further off is on another stack. */
#define MAX_NESTING_BYTES 65536
#define FORGOTTEN_CALLS 65536

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, FORGOTTEN_CALLS);
	__type(key, __u32);
	__type(value, __u64);
} forgotten_calls SEC(".maps");

static __always_inline __u64 mark_of(const struct thread *thread, __u64 cfa, __u64 return_address)
{
	return unwind_mix(unwind_mix(unwind_mix(thread->tracee) ^ cfa) ^ return_address);
}

static __always_inline __u64 *place_of(__u64 mark)
{
	__u32 index = (mark >> 32) % FORGOTTEN_CALLS;

	return bpf_map_lookup_elem(&forgotten_calls, &index);
}

/* Returns 1 if such a call had been forgotten. */
static __always_inline int clear_mark(const struct thread *thread, __u64 cfa, __u64 return_address)
{
	__u64 mark = mark_of(thread, cfa, return_address), *place = place_of(mark);

	if (!place || *place != mark)
		return 0;
	*place = 0;
	return 1;
}

/* Read afresh each time, or the verifier would follow every value of the mask on its own. */
static __always_inline int is_open(const struct thread *thread, __u32 index)
{
	return *(const volatile __u32 *)&thread->open >> index & 1;
}

static __always_inline __u32 chain_of(struct thread *thread, const struct call *call)
{
	return call_at(thread, call->chain)->members;
}

__noinline int close_call(__u32 index)
{
	struct thread *thread = find_thread();
	const struct call *call;
	__u32 kept;

	if (!thread)
		return 0;
	call = call_at(thread, index);
	/* Those further in have been unwound. Those further out whose returns go unseen pass down
	 * only once, so they are over too, and nothing else would ever close them.
	 */
	kept = call->outer_calls & thread->seeing ? call->outer_calls : 0;
	thread->open &= ~chain_of(thread, call) | kept;
	thread->seeing &= thread->open;
	call_at(thread, call->chain)->members = kept;
	return 0;
}

static __always_inline void set_aside(struct thread *thread, __u32 index)
{
	struct call *call = call_at(thread, index);

	call->is_set_aside = 1;
	if (!(chain_of(thread, call) & thread->seeing))
		close_call(index);
}

static __always_inline int can_enclose(const struct call *outer, __u64 row_index, __u64 pc)
{
	const volatile struct row_spec *row = row_at(row_index), *above = row_at(outer->own.row);

	return above->family != row->family || above->flags & ROW_HIDES_INNER ||
	       (above->layer <= row->layer && outer->pc != pc);
}

/* What a new call on the frame @cfa says of the open one at @index. */
__noinline int review_call(__u32 index, __u64 cfa, __u64 return_address, __u64 row, __u64 pc)
{
	struct thread *thread = find_thread();
	const struct tracee_state *tracee = thread ? find_tracee(thread->tracee) : NULL;
	const struct call *call;

	if (!tracee)
		return 0;
	call = call_at(thread, index);
	if (is_void(tracee, call))
		return close_call(index);
	if (call->cfa < cfa)
		set_aside(thread, index);
	if (call->cfa != cfa)
		return 0;
	if (call->site_flags & SITE_TAIL_JUMPS && call->own.row != row &&
	    !(row_at(row)->flags & ROW_TOP_LAYER) && can_enclose(call, row, pc) &&
	    is_same_return(call->return_address, return_address))
		return 0;
	return close_call(index);
}

__noinline int mark_forgotten(__u32 index)
{
	struct thread *thread = find_thread();
	const struct call *call;
	__u64 mark, *place;

	if (!thread || !(thread->seeing >> index % MAX_OPEN_CALLS & 1))
		return 0;
	call = call_at(thread, index);
	mark = mark_of(thread, call->cfa, call->return_address);
	place = place_of(mark);
	if (place)
		*place = mark;
	thread->has_forgotten = 1;
	return 0;
}

/* Closes the oldest chain, or the oldest of those set aside, and returns its first slot. */
__noinline int forget_chain(void)
{
	struct thread *thread = find_thread();
	__u64 oldest = -1;
	__u32 index;

	if (!thread)
		return 0;
	for (__u32 i = 0; i < MAX_OPEN_CALLS; i++) {
		const struct call *call = &thread->calls[i];
		__u64 age = (__u64)(call->is_set_aside ^ 1) << 63 | call->serial << 8 | call->chain;

		oldest = age < oldest ? age : oldest;
	}
	index = oldest % MAX_OPEN_CALLS;
	for (__u32 i = 0; i < MAX_OPEN_CALLS; i++)
		if (thread->calls[i].chain == index)
			mark_forgotten(i);
	close_call(index);
	return index;
}

__noinline int make_room(__u64 cfa, __u64 return_address, __u64 row, __u64 pc)
{
	struct thread *thread = find_thread();

	if (!thread)
		return 0;
	if (thread->has_forgotten)
		clear_mark(thread, cfa, return_address);
	for (__u32 i = 0; i < MAX_OPEN_CALLS; i++)
		if (is_open(thread, i))
			review_call(i, cfa, return_address, row, pc);
	for (__u32 i = 0; i < MAX_OPEN_CALLS; i++)
		if (!is_open(thread, i))
			return i;
	return forget_chain();
}

/* Whether the call that ends at @cfa is still on the stack. */
__noinline int is_running(__u64 cfa, __u64 return_address, __u64 fp)
{
	__u64 stored = stored_return_address(cfa, fp) & settings.code_address_mask;

	if (CALL_PUSH_SIZE == 0 && !stored)
		return 1;
	return is_same_return(stored, return_address);
}

/* The block that a call names, or the place where it is to store one. 0 if it has neither. */
static __always_inline __u64 subject_of(const struct call *call)
{
	return call->own.operands[OPERAND_ADDRESS];
}

static __always_inline int hides_inner(const struct call *call)
{
	return call->site_flags & SITE_SEES_RETURN &&
	       row_at(call->own.row)->flags & ROW_HIDES_INNER;
}

static __always_inline int hides_row(const struct call *outer, const volatile struct row_spec *row)
{
	__u8 provider = row_at(outer->own.row)->provider;

	return hides_inner(outer) && (provider == row->provider || provider == row->hidden_by);
}

/* A call from another file is not the outer call's doing, but a signal handler's or a hook's. */
static __always_inline int hides(const struct call *outer, const struct call *call)
{
	return hides_row(outer, row_at(call->own.row)) &&
	       (outer->cfa == call->cfa ||
		call->return_address - outer->code_start < outer->code_size ||
		call->return_address == uretprobe_trampoline());
}

__noinline int hides_at(__u32 index, __u64 row, __u64 sp, __u64 fp)
{
	struct thread *thread = find_thread();
	const struct tracee_state *tracee = thread ? find_tracee(thread->tracee) : NULL;
	const struct call *outer;

	if (!tracee || !is_open(thread, index % MAX_OPEN_CALLS))
		return 0;
	outer = call_at(thread, index);
	return !is_void(tracee, outer) && hides_row(outer, row_at(row)) &&
	       outer->cfa - sp <= MAX_NESTING_BYTES &&
	       (outer->cfa == sp || is_running(outer->cfa, outer->return_address, fp));
}

__noinline int is_hidden(__u64 row, __u64 sp, __u64 fp)
{
	for (__u32 i = 0; i < MAX_OPEN_CALLS; i++)
		if (hides_at(i, row, sp, fp))
			return 1;
	return 0;
}

static __always_inline int continues_chain(const struct call *outer, const struct call *call)
{
	__u64 asked = outer->own.operands[OPERAND_SIZE], passed = call->own.operands[OPERAND_SIZE];

	if (outer->family != call->family || outer->reported || hides_inner(outer))
		return 0;
	/* A layer may do work of its own first, as a runtime does when it opens a device. */
	if (subject_of(outer) && subject_of(call) && subject_of(outer) != subject_of(call))
		return 0;
	if (outer->site_flags & SITE_SEES_RETURN || !(row_at(call->own.row)->flags & ROW_ALLOCATES))
		return 1;
	/* The outer call may have rejected its arguments and returned unseen, and a caller such
	 * as libffi makes the next call from the very same place. Layers only round sizes up.
	 */
	return asked ? passed >= asked : !passed;
}

static __always_inline int is_further_in(const struct call *call, const struct call *other)
{
	return call->cfa < other->cfa || (call->cfa == other->cfa && call->serial > other->serial);
}

/* Makes the open call at @outer_index the one around the new call, if it is the best so far. */
__noinline int try_outer(__u32 outer_index, __u32 index)
{
	struct thread *thread = find_thread();
	struct call *outer, *call;

	if (!thread)
		return 0;
	outer = call_at(thread, outer_index);
	call = call_at(thread, index);
	if (outer->cfa - call->cfa > MAX_NESTING_BYTES ||
	    (call->outer != NO_CALL && !is_further_in(outer, call_at(thread, call->outer))))
		return 0;
	/* One whose return goes unseen passes down only once. */
	if (!(outer->site_flags & SITE_SEES_RETURN) &&
	    chain_of(thread, outer) != (outer->outer_calls | 1 << outer_index % MAX_OPEN_CALLS))
		return 0;
	/* The return address of an unwound call can lie untouched in the middle of a later frame.
	 */
	if (outer->is_set_aside && !hides(outer, call) &&
	    !(subject_of(call) && subject_of(call) == subject_of(outer)))
		return 0;
	if (outer->cfa == call->cfa || (can_enclose(outer, call->own.row, call->pc) &&
					is_running(outer->cfa, outer->return_address, call->fp)))
		call->outer = outer_index;
	else
		set_aside(thread, outer_index);
	return 0;
}

__noinline int find_outer(__u32 index)
{
	struct thread *thread = find_thread();

	/* Inner calls tend to have the later slots, and the first match spares the others a read.
	 */
	for (int i = MAX_OPEN_CALLS - 1; thread && i >= 0; i--)
		if (is_open(thread, i))
			try_outer(i, index);
	return 0;
}

__noinline int join_outer(__u32 index)
{
	struct thread *thread = find_thread();
	struct call *call, *outer;

	if (!thread)
		return 0;
	find_outer(index);
	call = call_at(thread, index);
	if (call->outer == NO_CALL || !is_open(thread, call->outer % MAX_OPEN_CALLS)) {
		call->outer = NO_CALL;
		return 1;
	}
	outer = call_at(thread, call->outer);
	if (hides(outer, call))
		return 0;
	if (continues_chain(outer, call)) {
		call->chain = outer->chain;
		call->outer_calls = outer->outer_calls | 1 << call->outer % MAX_OPEN_CALLS;
		call->reported = 0;
	} else if (outer->cfa == call->cfa && !(outer->site_flags & SITE_SEES_RETURN)) {
		/* It did not jump here, so it has returned unseen. */
		close_call(call->outer);
		call->outer = NO_CALL;
	}
	return 1;
}

/* An unwound call may share its frame with a later one that has no entry probe, or is hidden. */
__noinline int is_returning(__u32 index, __u64 link)
{
	struct thread *thread = find_thread();
	const struct call *call;

	if (!thread)
		return 0;
	call = call_at(thread, index);
	return is_same_return(call->return_address,
			      current_return_address(call->cfa, link) & settings.code_address_mask);
}

__noinline int find_returning(__u64 cfa, __u64 link)
{
	struct thread *thread = find_thread();
	struct tracee_state *tracee;
	const struct call *call;
	__u64 latest = 0;

	if (!thread)
		return NO_CALL;
	for (__u32 i = 0; i < MAX_OPEN_CALLS; i++) {
		__u64 order = thread->calls[i].serial << 8 | i;

		if (is_open(thread, i) && thread->calls[i].cfa == cfa && order > latest)
			latest = order;
	}
	call = call_at(thread, latest);
	if (latest && (!(call->is_set_aside || call->site_flags & SITE_TAIL_JUMPS) ||
		       is_returning(latest % MAX_OPEN_CALLS, link)))
		return latest % MAX_OPEN_CALLS;

	tracee = thread->has_forgotten ? find_tracee(thread->tracee) : NULL;
	if (tracee &&
	    clear_mark(thread, cfa, current_return_address(cfa, link) & settings.code_address_mask))
		count_loss(tracee, LOSS_NESTING_TOO_DEEP);
	return NO_CALL;
}
