/* The one program behind every probed function. Rows say where its operands are and what success
 * means; this joins nested layers into chains, and reports one outcome for each chain.
 *
 * Returns are seen by plain probes, never by a uretprobe. That one replaces the return address and
 * assumes one stack for each thread, so it kills a target that throws through the call, or that
 * switches stacks in a signal handler or a coroutine. Nothing can rule those out from outside.
 *
 * Returns are matched by CFA and close their call, so a return probe that runs twice is harmless.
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
static __always_inline int send(struct thread *thread, struct tracee_state *tracee,
				const struct call *call, __u8 kind, __s32 code, __u64 stack)
{
	/* Read first: a count from after the reservation could predate an earlier record's loss. */
	__u32 losses = *(volatile __u32 *)&tracee->losses;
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

static __always_inline void close_own_call(struct thread *thread, __u32 index)
{
	if (thread->open & (thread->open - 1))
		close_call(index);
	else
		thread->open = thread->seeing = 0;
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
static __always_inline long finish_operands(const struct thread *thread, struct call *call,
					    __u64 result)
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
		if (thread->leaving.has_store &&
		    thread->leaving.store_address == *operand + row->operands[i].offset) {
			*operand = thread->leaving.store_value;
			continue;
		}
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
	return take_stack((__u64)thread->tracee << 32 | thread->tid, call->pc, call->return_address,
			  call->cfa, call->fp);
}

__noinline int settle_outer_calls(__u32 slots)
{
	struct thread *thread = find_thread();

	if (!thread)
		return 0;
#pragma unroll
	for (int i = 0; i < MAX_OPEN_CALLS; i++)
		thread->calls[i].reported |= slots >> i & 1;
	return 0;
}

/* Gives the outcome of the call at @index, unless it is a failure that a call further out may
 * still retry.
 */
static __always_inline void report(struct thread *thread, struct tracee_state *tracee, __u32 index,
				   __u64 result)
{
	struct call *call = call_at(thread, index), *outer = call_at(thread, call->chain);
	const volatile struct row_spec *row = row_at(call->own.row);
	__s32 code = row->success == SUCCESS_IF_ZERO ? (__s32)result : 0;
	int failed = code || (row->success == SUCCESS_IF_NONNULL && !result), lost;
	long unreadable = finish_operands(thread, call, result);
	int is_wanted = !settings.sample_bytes || unreadable || sample_outcome(index, failed);
	__u64 stack;

	if (failed && call->outer_calls & thread->seeing) {
		if (!outer->has_attempt) {
			outer->attempt = call->own;
			outer->attempt_code = code;
		}
		outer->has_attempt = 1;
		return;
	}
	if (!failed && call->outer_calls)
		settle_outer_calls(call->outer_calls);
	if (unreadable && !failed) {
		count_loss(tracee, LOSS_UNREADABLE_ARGUMENT);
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
		lost = send(thread, tracee, call, failed ? RECORD_FAILED : RECORD_SUCCEEDED, code,
			    stack);
	if (lost)
		count_loss(tracee, LOSS_RING_FULL);
	if (lost && !failed)
		count_unsent(index);
}

/* Reports and closes the call at @index. Returns 1 if the thread has others open. */
__noinline int end_call(__u32 index, __u64 result)
{
	struct thread *thread = find_thread();
	struct tracee_state *tracee = thread ? find_tracee(thread->tracee) : NULL;
	const struct call *call;

	if (!tracee)
		return 0;
	call = call_at(thread, index);
	if (!call->reported && !is_void(tracee, call))
		report(thread, tracee, index, result);
	close_own_call(thread, index);
	return thread->open != 0;
}

/* One free may jump to another, as an allocator's `operator delete` does to its `free`. The first
 * has ended at its entry, and is still in the slot, as @last.
 */
static __always_inline int is_handed_on(const struct thread *thread, const struct call *last,
					__u64 row, __u64 cfa, __u64 return_address)
{
	return last->cfa == cfa && last->site_flags & SITE_TAIL_JUMPS && last->own.row != row &&
	       last->return_address == return_address && last->serial == thread->serial &&
	       last->family == row_at(row)->family &&
	       last->own.operands[OPERAND_ADDRESS] == thread->sources[SOURCE_ARG0];
}

static __always_inline int begin_call(struct pt_regs *regs, struct thread *thread,
				      struct tracee_state *tracee, const struct site *site)
{
	__u64 pc = REG_PC(regs), cfa = regs->sp + site->sp_drop + CALL_PUSH_SIZE;
	__u64 return_address =
		current_return_address(cfa, REG_LINK(regs)) & settings.code_address_mask;
	const volatile struct row_spec *row = row_at(site->row);
	__u32 index = 0, slot;
	struct call *call;
	int is_wanted;

	if (thread->open || thread->has_forgotten)
		index = make_room(cfa, return_address, site->row, pc) % (__u32)MAX_OPEN_CALLS;
	call = call_at(thread, index);
	if (row->success == SUCCESS_AT_ENTRY && row->flags & ROW_RELEASES &&
	    is_handed_on(thread, call, site->row, cfa, return_address))
		return 0;
	call->cfa = cfa;
	call->return_address = return_address;
	call->pc = pc;
	call->fp = CALL_PUSH_SIZE == 0 && site->flags & SITE_HAS_OWN_FRAME ?
			   read_user_word(REG_FP(regs)) :
			   REG_FP(regs);
	call->serial = ++thread->serial;
	call->code_start = pc - site->code_before;
	call->code_size = site->code_size;
	call->own.row = site->row;
	call->site_flags = site->flags;
	call->generation = site->generation;
	call->family = row->family;
	call->chain = index;
	call->outer = NO_CALL;
	call->reported = !!(row->flags & ROW_NEEDS_OUTER);
	call->outer_calls = call->members = call->is_set_aside = 0;
	call->has_attempt = call->unannounced = call->is_sampled = call->unsampled = 0;
	read_operands(thread, call);
	if (thread->open && !join_outer(index))
		return 0;

	slot = 1 << index;
	thread->open |= slot;
	thread->seeing |= call->site_flags & SITE_SEES_RETURN ? slot : 0;
	call_at(thread, call->chain)->members |= slot;
	is_wanted = !settings.sample_bytes || sample_release(index);
	if (row->success == SUCCESS_AT_ENTRY && !(call->site_flags & SITE_SEES_RETURN))
		end_call(index, 0);
	else if (is_wanted && row->flags & ROW_RELEASES && row->success != SUCCESS_AT_ENTRY)
		call->unannounced = send(thread, tracee, call, RECORD_RELEASING, 0, 0);
	else if (row->flags & ROW_SPANS)
		call->unannounced = send_with_payload(index, RECORD_ENTERED, 0);
	return 0;
}

/* Returns NULL if the probe at @pc is not one of this process's. */
static __always_inline const struct site *find_site(struct thread *thread, __u64 pc, int is_return)
{
	struct site_key key = { pc, thread->pid, is_return };
	/* Read before the look-up, so that a change during it voids the copy. */
	__u64 version = *(volatile __u32 *)&control.sites_version;
	__u64 place = pc << 1 | is_return, tag = unwind_mix(version << 32 | key.pid) ^ place;
	struct recent_site *recent =
		&thread->recent_sites[unwind_mix(place) >> (64 - RECENT_SITE_BITS)];
	const struct site *site;

	if (recent->tag != tag) {
		site = bpf_map_lookup_elem(&sites, &key);
		if (!site)
			return NULL;
		recent->site = *site;
		recent->tag = tag;
	}
	return &recent->site;
}

static __always_inline struct tracee_state *live_tracee(const struct site *site)
{
	struct tracee_state *tracee;

	if (!site || control.stopping)
		return NULL;
	tracee = find_tracee(site->tracee);
	if (!tracee || site->generation > tracee->generation || tracee->execed || tracee->exited)
		return NULL;
	return tracee;
}

/* A thread is kept from its first call at a live site. */
__noinline int meet_thread(__u64 pc)
{
	struct site_key key = { .address = pc, .pid = pid_of(current_task()) };
	struct tracee_state *tracee = live_tracee(bpf_map_lookup_elem(&sites, &key));

	if (tracee && add_thread(key.pid))
		count_loss(tracee, LOSS_THREAD_TABLE_FULL);
	return 0;
}

/* Ends the innermost call on the frame @cfa. Returns 1 if another may share that frame. */
__noinline int return_from(__u64 cfa, __u64 link, __u64 result)
{
	__u32 index = find_returning(cfa, link);
	struct thread *thread = find_thread();

	if (!thread || index >= NO_CALL)
		return 0;
	/* This is another row's site, too early for what this one reads. It has its own further on.
	 */
	if (thread->leaving.unstored > row_at(call_at(thread, index)->own.row)->tolerates)
		return 0;
	/* One with no return sites has gone unseen, and this is a later call's return. */
	if (!(call_at(thread, index)->site_flags & SITE_HAS_RETURNS))
		call_at(thread, index)->reported = 1;
	return end_call(index, result);
}

/* The innermost call on the frame @cfa goes on in code whose returns are not probed, so from here
 * on the layer below gives the result. Returns 1 if another call may share that frame.
 */
__noinline int jump_away(__u64 cfa, __u64 link)
{
	__u32 index = find_returning(cfa, link);
	struct thread *thread = find_thread();
	struct call *call, *first;

	if (!thread || index >= NO_CALL)
		return 0;
	call = call_at(thread, index);
	first = call_at(thread, call->chain);
	if (call->reported || row_at(call->own.row)->success == SUCCESS_AT_ENTRY)
		return end_call(index, 0);
	if (first->has_attempt)
		return end_call(index, (__u32)first->attempt_code);
	for (int i = 0; i < MAX_OPEN_CALLS; i++) {
		if (thread->calls[i].cfa == cfa) {
			thread->calls[i].site_flags &= ~(SITE_SEES_RETURN | SITE_HAS_RETURNS);
			thread->seeing &= ~(1 << i);
		}
	}
	return 0;
}

#ifdef MOVES_RETURNS
static __always_inline __u64 value_at(const struct pt_regs *regs, const struct formula *formula)
{
	__u64 value = REG_RESULT(regs);

	if (formula->source)
		value = formula->source == NO_REGISTER ? 0 :
							 numbered_register(regs, formula->source);
	value = (value << formula->shift % 64) + formula->addend;
	return formula->is_narrow ? (__u32)value : value;
}
#endif

enum way_out {
	STAYS,
	RETURNS,
	JUMPS_AWAY
};

/* Not inlined, like read_copies(): older kernels leave on_entry() no more stack than it has. */
static __noinline enum way_out read_way_out(const struct pt_regs *regs, struct thread *thread)
{
	const struct site *site = find_site(thread, REG_PC(regs), 1);
	struct leaving *leaving = &thread->leaving;
	/* The compiler may not choose between two registers by address: the verifier forbids it. */
	__u64 sp = *(const volatile __u64 *)&regs->sp;

	leaving->cfa = sp + CALL_PUSH_SIZE;
	leaving->result = REG_RESULT(regs);
	if (site && site->flags & SITE_JUMPS_AWAY)
		return JUMPS_AWAY;
#ifdef MOVES_RETURNS
	if (site) {
		const struct moved_return *moved = &site->moved;

		if (moved->is_on_branch && is_taken(regs, moved->condition))
			return STAYS;
		leaving->cfa = (moved->cfa_from_fp ? REG_FP(regs) : sp) + moved->cfa_offset;
		leaving->result = value_at(regs, &moved->result);
		leaving->unstored = moved->unstored;
		leaving->has_store = moved->has_store;
		if (moved->has_store) {
			leaving->store_address = value_at(regs, &moved->store_address);
			leaving->store_value = value_at(regs, &moved->store_value);
		}
	}
#endif
	return RETURNS;
}

static __always_inline void pass_return(const struct pt_regs *regs, struct thread *thread)
{
	struct leaving *leaving = &thread->leaving;
	enum way_out way;

	if (!(thread->open || thread->has_forgotten))
		return;
	way = read_way_out(regs, thread);
	/* A call that left by a tail jump ends together with the one that it jumped to. */
	if (way == JUMPS_AWAY)
		for (int i = 0; i < MAX_OPEN_CALLS && jump_away(leaving->cfa, REG_LINK(regs)); i++)
			continue;
	if (way != RETURNS)
		return;
	for (int i = 0;
	     i < MAX_OPEN_CALLS && return_from(leaving->cfa, REG_LINK(regs), leaving->result); i++)
		continue;
	leaving->has_store = leaving->unstored = 0;
}

SEC("uprobe")
int on_return_site(struct pt_regs *regs)
{
	struct thread *thread = find_thread();

	if (thread)
		pass_return(regs, thread);
	return 0;
}

static __noinline int read_copies(const struct pt_regs *regs, struct thread *thread,
				  const struct site *site)
{
#pragma unroll
	for (int i = 0; i < REGISTER_ARGUMENTS; i++)
		if (site->copies[i])
			thread->sources[SOURCE_ARG0 + i] =
				numbered_register(regs, site->copies[i] - 1);
	return 0;
}

SEC("uprobe")
int on_entry(struct pt_regs *regs)
{
	struct thread *thread = find_thread();
	struct tracee_state *tracee;
	const struct site *site;

	if (!thread) {
		meet_thread(REG_PC(regs));
		thread = find_thread();
	}
	site = thread ? find_site(thread, REG_PC(regs), 0) : NULL;
	tracee = live_tracee(site);
	if (!tracee) {
		count_stray_trap();
		return 0;
	}
	if (site->cost_ns)
		__sync_fetch_and_add(&tracee->cost_ns[site->provider % MAX_PROVIDERS],
				     site->cost_ns);
	if (thread->tracee != site->tracee) {
		thread->tracee = site->tracee;
		thread->open = thread->seeing = 0;
	}
	thread->leaving.is_at_entry = site->flags & SITE_ALSO_RETURNS;
	read_arguments(regs, &thread->sources[SOURCE_ARG0]);
	thread->sources[SOURCE_RESULT_SLOT] = REG_RESULT_SLOT(regs);
	thread->sources[SOURCE_X6] = REG_X6(regs);
	if (site->flags & SITE_HAS_COPIES)
		read_copies(regs, thread, site);
	begin_call(regs, thread, tracee, site);
	if (thread->leaving.is_at_entry)
		pass_return(regs, thread);
	return 0;
}
