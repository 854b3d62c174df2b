/* The one program behind every probed function. Rows say where its operands are and what success
 * means; this keeps each thread's open calls, joins nested layers into chains, and reports one
 * outcome for each chain.
 *
 * Returns are matched by CFA and pop their call, so a return probe that runs twice is harmless.
 * An exception, a longjmp or a tail jump leaves a call open for ever, so no open call is believed
 * before it has been checked against the real stack.
 */
#include "report.h"
#include "take_stack.h"

char LICENSE[] SEC("license") = "GPL";

const volatile struct settings settings = {};
struct control control = {};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_SITES);
	__type(key, struct site_key);
	__type(value, struct site);
} sites SEC(".maps");

/* Returns non-zero if the ring is full. */
static __always_inline int send(struct thread *thread, struct space_state *space,
				const struct call *call, __u8 kind, __s32 code, __u64 stack)
{
	/* Read first: a count from after the reservation could predate an earlier record's loss. */
	__u32 losses = *(volatile __u32 *)&space->losses;
	struct call_record *record = bpf_ringbuf_reserve(&call_ring, sizeof(*record), 0);
	const struct call *outer = call_at(thread, call->chain);

	if (!record)
		return 1;
	fill_record(record, thread, call,
		    kind == RECORD_FAILED && outer->has_attempt ? &outer->attempt : &call->own);
	record->kind = kind;
	/* A release is dated by its end, unless it is timed too: reading the clock is not free. */
	record->time_ns = kind == RECORD_RELEASING && !(row_at(call->own.row)->flags & ROW_SPANS) ?
				  0 :
				  bpf_ktime_get_ns();
	record->losses = losses;
	record->code = code;
	record->stack = stack;
	/* The process may not outlive a failed allocation by much. */
	bpf_ringbuf_submit(record,
			   kind == RECORD_FAILED && row_at(call->own.row)->flags & ROW_ALLOCATES ?
				   BPF_RB_FORCE_WAKEUP :
				   wake_flag(thread, sizeof(*record)));
	return 0;
}

/* Whether the call that ends at @cfa is still on the stack. */
__noinline int is_running(__u64 cfa, __u64 return_address, __u64 fp)
{
	__u64 stored = stored_return_address(cfa, fp) & settings.code_address_mask;

	if (CALL_PUSH_SIZE == 0 && !stored)
		return 1;
	return stored == return_address || stored == uretprobe_trampoline();
}

/* Whether a call further out in the chain will see its own result, and may retry first. */
static __always_inline int outer_call_decides(struct thread *thread, const struct call *call)
{
	for (__u32 i = 0; i < MAX_CALL_DEPTH && i < thread->depth; i++)
		if (i >= call->chain && thread->calls[i].site_flags & SITE_SEES_RETURN)
			return 1;
	return 0;
}

/* Pops the innermost call. A call above it whose return goes unseen passes down only once, so it
 * is over too, and nothing else would ever pop it.
 */
__noinline int pop_call(void)
{
	struct thread *thread = find_thread();
	const struct call *call;

	if (!thread || !thread->depth)
		return 0;
	call = call_at(thread, --thread->depth);
	if (!outer_call_decides(thread, call))
		thread->depth = call->chain;
	return 0;
}

static __always_inline void pop(struct thread *thread)
{
	if (call_at(thread, thread->depth - 1)->chain == thread->depth - 1)
		thread->depth--;
	else
		pop_call();
}

/* The slot of a call that has been unwound can lie untouched in the middle of a later frame. */
static __always_inline int can_enclose(const struct call *outer, __u16 row_index, __u64 pc)
{
	const volatile struct row_spec *row = row_at(row_index), *above = row_at(outer->own.row);

	return above->family != row->family || above->flags & ROW_HIDES_INNER ||
	       (above->layer <= row->layer && outer->pc != pc);
}

static __always_inline int is_void(const struct space_state *space, const struct call *call)
{
	__u64 provider = row_at(call->own.row)->provider;

	return call->generation < space->oldest_generation[provider % MAX_PROVIDERS];
}

/* Drops the open calls that cannot enclose a new one. */
static __always_inline void drop_stale_calls(struct thread *thread, const struct space_state *space,
					     __u16 row, __u64 pc, __u64 cfa, __u64 return_address,
					     __u64 fp)
{
	for (int i = 0; i < MAX_CALL_DEPTH && thread->depth; i++) {
		const struct call *top = call_at(thread, thread->depth - 1);

		if (is_void(space, top)) {
			pop_call();
			continue;
		}
		if (top->cfa > cfa && can_enclose(top, row, pc) &&
		    is_running(top->cfa, top->return_address, fp))
			return;
		if (top->cfa == cfa && top->site_flags & SITE_TAIL_JUMPS && top->own.row != row &&
		    !(row_at(row)->flags & ROW_TOP_LAYER) &&
		    (top->return_address == return_address ||
		     return_address == uretprobe_trampoline()))
			return;
		pop_call();
	}
}

static __always_inline int continues_chain(const struct call *outer, const struct call *call)
{
	__u64 asked = outer->own.operands[OPERAND_SIZE], passed = call->own.operands[OPERAND_SIZE];

	if (outer->family != call->family || outer->reported)
		return 0;
	if (outer->site_flags & SITE_SEES_RETURN || !(row_at(call->own.row)->flags & ROW_ALLOCATES))
		return 1;
	/* The outer call may have rejected its arguments and returned unseen, and a caller such
	 * as libffi makes the next call from the very same place. Layers only round sizes up.
	 */
	return asked ? passed >= asked : !passed;
}

static __always_inline void read_operands(struct thread *thread, struct call *call)
{
	const volatile struct row_spec *row = row_at(call->own.row);

#pragma unroll
	for (int i = 0; i < OPERAND_COUNT; i++) {
		__u64 value = thread->sources[row->operands[i].source % SOURCE_COUNT];

		if (row->operands[i].load == LOAD_AT_ENTRY)
			value = read_user_word(value + row->operands[i].offset);
		call->own.operands[i] = value;
	}
}

/* Returns non-zero if an operand could not be read. */
static __always_inline long finish_operands(struct call *call, __u64 result)
{
	const volatile struct row_spec *row = row_at(call->own.row);
	long err = 0;

#pragma unroll
	for (int i = 0; i < OPERAND_COUNT; i++) {
		__u64 *operand = &call->own.operands[i], word;

		if (row->operands[i].source == SOURCE_RETURN)
			*operand = result;
		if (row->operands[i].load != LOAD_AT_RETURN)
			continue;
		/* The kernel checks a copy to its own stack far more quickly than one to a map. */
		err |= bpf_probe_read_user(&word, sizeof(word),
					   (void *)(*operand + row->operands[i].offset));
		*operand = word;
	}
	return err;
}

static __always_inline __u64 stack_of(struct thread *thread, const struct call *call)
{
	__u8 flags = row_at(call->own.row)->flags;

	if (!(flags & (ROW_ALLOCATES | ROW_RAISES)) || call->unsampled ||
	    (flags & ROW_SIGNED_SIZE && (__s64)call->own.operands[OPERAND_SIZE] < 0))
		return 0;
	return take_stack((__u64)thread->space << 32 | thread->tid, call->pc, call->return_address,
			  call->cfa, call->fp);
}

/* Gives the outcome of the call at @index, which is the innermost, unless it is a failure that a
 * call further out may still retry.
 */
static __always_inline void report(struct thread *thread, struct space_state *space, __u32 index,
				   __u64 result)
{
	struct call *call = call_at(thread, index), *outer = call_at(thread, call->chain);
	const volatile struct row_spec *row = row_at(call->own.row);
	__s32 code = row->success == SUCCESS_IF_ZERO ? (__s32)result : 0;
	int failed = code || (row->success == SUCCESS_IF_NONNULL && !result), lost;
	long unreadable = finish_operands(call, result);
	int is_wanted = !settings.sample_bytes || unreadable || sample_outcome(index, failed);
	__u64 stack;

	for (__u32 i = 0; i < MAX_CALL_DEPTH && i < index; i++) {
		if (i < call->chain)
			continue;
		if (!failed) {
			thread->calls[i].reported = 1;
		} else if (thread->calls[i].site_flags & SITE_SEES_RETURN) {
			if (!outer->has_attempt)
				outer->attempt = call->own;
			outer->has_attempt = 1;
			return;
		}
	}
	if (unreadable && !failed) {
		count_loss(space, LOSS_UNREADABLE_ARGUMENT);
		return;
	}
	if (!is_wanted)
		return;
	stack = stack_of(thread, call);
	/* Without its beginning, a release could be taken for that of a newer block. */
	if (call->unannounced)
		lost = 1;
	else if (row->read_count && !failed)
		lost = send_with_payload(index, RECORD_SUCCEEDED, stack);
	else
		lost = send(thread, space, call, failed ? RECORD_FAILED : RECORD_SUCCEEDED, code,
			    stack);
	if (lost)
		count_loss(space, LOSS_RING_FULL);
	if (lost && !failed)
		count_unsent(index);
}

/* Reports the innermost call at its entry. */
__noinline int report_entry(void)
{
	struct thread *thread = find_thread();
	struct space_state *space = thread ? find_space(thread->space) : NULL;

	if (!space)
		return 0;
	report(thread, space, thread->depth - 1, 0);
	pop(thread);
	return 0;
}

static __always_inline int is_hidden(struct thread *thread, const volatile struct row_spec *row)
{
	const struct call *top = call_at(thread, thread->depth - 1);
	const volatile struct row_spec *outer = row_at(top->own.row);

	return thread->depth && top->site_flags & SITE_SEES_RETURN &&
	       outer->flags & ROW_HIDES_INNER && outer->provider == row->provider;
}

/* Makes the call that has been filled in above the innermost one a part of the stack. */
static __always_inline struct call *join_chain(struct thread *thread, struct call *call)
{
	struct call *outer = call_at(thread, thread->depth - 1);

	if (thread->depth && continues_chain(outer, call)) {
		call->chain = outer->chain;
	} else {
		/* It did not jump here, so it has returned unseen. */
		if (thread->depth && outer->cfa == call->cfa &&
		    !(outer->site_flags & SITE_SEES_RETURN)) {
			pop_call();
			outer = call_at(thread, thread->depth);
			*outer = *call;
			call = outer;
		}
		call->chain = thread->depth;
		call->reported = !!(row_at(call->own.row)->flags & ROW_NEEDS_OUTER);
	}
	thread->depth++;
	return call;
}

static __always_inline int begin_call(struct pt_regs *regs, struct thread *thread,
				      struct space_state *space, const struct site *site)
{
	__u64 pc = REG_PC(regs), fp = REG_FP(regs), cfa = regs->sp + site->sp_drop + CALL_PUSH_SIZE;
	/* Reading the target costs as much as all else here, and a uretprobe will bring this along.
	 */
	__u64 return_address = site->flags & SITE_URETPROBE && !thread->depth ?
				       0 :
				       entry_return_address(regs, cfa) & settings.code_address_mask;
	__u16 row_index = site->row;
	const volatile struct row_spec *row = row_at(row_index);
	struct call *call;
	int is_wanted;

	drop_stale_calls(thread, space, row_index, pc, cfa, return_address, fp);
	if (is_hidden(thread, row))
		return 0;
	if (thread->depth >= MAX_CALL_DEPTH) {
		count_loss(space, LOSS_NESTING_TOO_DEEP);
		return 0;
	}

	call = call_at(thread, thread->depth);
	call->cfa = cfa;
	call->return_address = return_address;
	call->pc = pc;
	call->fp = fp;
	call->own.row = row_index;
	call->site_flags = site->flags;
	call->generation = site->generation;
	call->family = row->family;
	call->has_attempt = call->reported = call->unannounced = 0;
	call->is_sampled = call->unsampled = 0;
	read_operands(thread, call);
	call = join_chain(thread, call);
	is_wanted = !settings.sample_bytes || sample_release(thread->depth - 1);

	if (row->success == SUCCESS_AT_ENTRY && !(call->site_flags & SITE_SEES_RETURN))
		report_entry();
	else if (is_wanted && row->flags & ROW_RELEASES && row->success != SUCCESS_AT_ENTRY)
		call->unannounced = send(thread, space, call, RECORD_RELEASING, 0, 0);
	else if (row->flags & ROW_SPANS)
		call->unannounced = send_with_payload(thread->depth - 1, RECORD_ENTERED, 0);
	return 0;
}

/* Returns NULL if the probe at @pc is not one of this process's. */
static __always_inline const struct site *find_site(struct thread *thread, __u64 pc)
{
	struct site_key key = { .address = pc, .pid = thread->pid };
	/* Read before the look-up, so that a change during it voids the copy. */
	__u64 version = *(volatile __u32 *)&control.sites_version;
	__u64 tag = unwind_mix(version << 32 | key.pid) ^ pc;
	struct recent_site *recent =
		&thread->recent_sites[unwind_mix(pc) >> (64 - RECENT_SITE_BITS)];
	const struct site *site;

	if (recent->tag != tag) {
		site = bpf_map_lookup_elem(&sites, &key);
		if (!site)
			return NULL;
		*recent = (struct recent_site){ tag, *site };
	}
	return &recent->site;
}

static __always_inline struct space_state *live_space(const struct site *site)
{
	struct space_state *space;

	if (!site || site->flags & SITE_MOVED_RETURN || control.stopping)
		return NULL;
	space = find_space(site->space);
	if (!space || site->generation > space->generation || space->execed || space->exited)
		return NULL;
	return space;
}

/* A thread is kept from its first call at a live site. */
__noinline int meet_thread(__u64 pc)
{
	struct site_key key = { .address = pc, .pid = pid_of(current_task()) };
	struct space_state *space = live_space(bpf_map_lookup_elem(&sites, &key));

	if (space && add_thread(key.pid))
		count_loss(space, LOSS_THREAD_TABLE_FULL);
	return 0;
}

SEC("uprobe")
int on_entry(struct pt_regs *regs)
{
	struct thread *thread = find_thread();
	struct space_state *space;
	const struct site *site;

	if (!thread) {
		meet_thread(REG_PC(regs));
		thread = find_thread();
	}
	site = thread ? find_site(thread, REG_PC(regs)) : NULL;
	space = live_space(site);
	if (!space)
		return 0;
	if (site->cost_ns)
		__sync_fetch_and_add(&space->cost_ns[site->provider % MAX_PROVIDERS],
				     site->cost_ns);
	if (thread->space != site->space) {
		thread->space = site->space;
		thread->depth = 0;
	}
	read_arguments(regs, &thread->sources[SOURCE_ARG0]);
	thread->sources[SOURCE_RESULT_SLOT] = REG_RESULT_SLOT(regs);
	return begin_call(regs, thread, space, site);
}

/* Ends the innermost call on the frame @cfa. Returns 1 if another may share that frame. */
__noinline int end_call(__u64 cfa, __u64 result, __u64 return_address)
{
	struct thread *thread = find_thread();
	struct space_state *space;
	struct call *call;

	if (!thread || !thread->depth)
		return 0;
	call = call_at(thread, thread->depth - 1);
	if (call->cfa > cfa)
		return 0;
	if (!call->return_address)
		call->return_address = return_address;
	space = find_space(thread->space);
	if (space && call->cfa == cfa && !call->reported && !is_void(space, call))
		report(thread, space, thread->depth - 1, result);
	pop(thread);
	return thread->depth && call_at(thread, thread->depth - 1)->cfa <= cfa;
}

/* Calls further in have been unwound, and one that left by a tail jump returns together with the
 * one that it jumped to.
 */
static __always_inline int leave(__u64 cfa, __u64 result, __u64 return_address)
{
	for (int i = 0; i < MAX_CALL_DEPTH; i++)
		if (!end_call(cfa, result, return_address))
			break;
	return 0;
}

SEC("uprobe")
int on_return_site(struct pt_regs *regs)
{
	__u64 sp = regs->sp, cfa = sp + CALL_PUSH_SIZE, result = REG_RESULT(regs);
#ifdef MOVES_RETURNS
	struct thread *thread = find_thread();
	const struct site *site = thread ? find_site(thread, REG_PC(regs)) : NULL;

	if (site && site->flags & SITE_MOVED_RETURN) {
		/* Its stack has been overwritten, and it is about to abort. */
		if (!COMPARED_EQUAL(regs))
			return 0;
		cfa = (site->moved.cfa_from_fp ? REG_FP(regs) : sp) + site->moved.cfa_offset;
		result = numbered_register(regs, site->moved.result_register);
		if (site->moved.narrows_result)
			result = (__u32)result;
	}
#endif
	return leave(cfa, result, 0);
}

SEC("uprobe")
int on_uretprobe(struct pt_regs *regs)
{
	return leave(regs->sp, REG_RESULT(regs), REG_PC(regs));
}
