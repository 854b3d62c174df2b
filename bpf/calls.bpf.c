/* The one program behind every probed function. Rows say where its operands are and what success
 * means; this keeps each thread's open calls, joins nested layers into chains, and reports one
 * outcome for each chain.
 *
 * Returns are matched by CFA and pop their call, so a return probe that runs twice is harmless.
 * An exception, a longjmp or a tail jump leaves a call open for ever, so no open call is believed
 * before it has been checked against the real stack.
 */
#include "shared.h"

char LICENSE[] SEC("license") = "GPL";

const volatile struct settings settings = {};
struct control control = {};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_SITES);
	__type(key, struct site_key);
	__type(value, struct site);
} sites SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} call_ring SEC(".maps");

/* Too large for the BPF stack. */
static struct thread blank_thread;

static __always_inline struct call *call_at(struct thread *thread, __u64 index)
{
	/* Keeps the compiler from dropping a mask that only the verifier needs. */
	barrier_var(index);
	return &thread->calls[index % MAX_CALL_DEPTH];
}

static __always_inline const volatile struct row_spec *row_at(__u64 index)
{
	barrier_var(index);
	return &settings.rows[index % MAX_ROWS];
}

static __always_inline struct thread *find_thread(void)
{
	__u32 key = (__u32)bpf_get_current_pid_tgid();

	return bpf_map_lookup_elem(&threads, &key);
}

static __always_inline struct thread *add_thread(__u32 pid)
{
	__u32 key = (__u32)bpf_get_current_pid_tgid();
	struct thread *thread;

	bpf_map_update_elem(&threads, &key, &blank_thread, BPF_NOEXIST);
	thread = bpf_map_lookup_elem(&threads, &key);
	if (thread) {
		thread->pid = pid;
		thread->tid = tid_of(current_task());
	}
	return thread;
}

/* Nothing in a record depends on the order of wake-ups, and each costs an interrupt, so only the
 * record that crosses the level wakes the loader. Its timer covers a missed crossing.
 */
static __always_inline __u64 wake_flag(void)
{
	__u64 excess = bpf_ringbuf_query(&call_ring, BPF_RB_AVAIL_DATA) - settings.wake_level;

	return excess < 2 * sizeof(struct call_record) ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;
}

static __always_inline void send(struct thread *thread, struct space_state *space,
				 const struct call *call, __u8 kind, __s32 code, __u64 stack)
{
	/* Read first: a count from after the reservation could predate an earlier record's loss. */
	__u32 losses = *(volatile __u32 *)&space->losses;
	struct call_record *record = bpf_ringbuf_reserve(&call_ring, sizeof(*record), 0);
	const struct call *outer = call_at(thread, call->chain);

	if (!record) {
		count_loss(space, LOSS_RING_FULL);
		return;
	}
	record->kind = kind;
	record->chain = call->chain;
	record->row = call->row;
	record->outer_row = outer->row;
	record->padding = 0;
	record->space = thread->space;
	record->tid = thread->tid;
	record->losses = losses;
	record->code = code;
	record->time_ns = bpf_ktime_get_ns();
	record->stack = stack;
	record->outer_size = outer->operands[OPERAND_SIZE];
	__builtin_memcpy(record->operands, call->operands, sizeof(record->operands));
	bpf_ringbuf_submit(record, wake_flag());
}

/* Whether the call that ends at @cfa is still on the stack. */
__noinline int is_running(__u64 cfa, __u64 return_address, __u64 fp)
{
	__u64 stored = stored_return_address(cfa, fp) & settings.code_address_mask;

	if (CALL_PUSH_SIZE == 0 && !stored)
		return 1;
	return stored == return_address || stored == uretprobe_trampoline();
}

/* Drops the open calls that cannot enclose a new one. */
static __always_inline void drop_stale_calls(struct thread *thread, __u16 row, __u64 cfa,
					     __u64 return_address, __u64 fp)
{
	for (int i = 0; i < MAX_CALL_DEPTH && thread->depth; i++) {
		const struct call *top = call_at(thread, thread->depth - 1);

		if (top->cfa > cfa && is_running(top->cfa, top->return_address, fp))
			return;
		if (top->cfa == cfa && top->site_flags & SITE_TAIL_JUMPS && top->row != row &&
		    (top->return_address == return_address ||
		     return_address == uretprobe_trampoline()))
			return;
		thread->depth--;
	}
}

static __always_inline int continues_chain(const struct call *outer, const struct call *call)
{
	__u64 asked = outer->operands[OPERAND_SIZE], passed = call->operands[OPERAND_SIZE];

	if (outer->family != call->family || outer->reported)
		return 0;
	if (outer->site_flags & SITE_SEES_RETURN || !(row_at(call->row)->flags & ROW_ALLOCATES))
		return 1;
	/* The outer call may have rejected its arguments and returned unseen, and a caller such
	 * as libffi makes the next call from the very same place. Layers only round sizes up.
	 */
	return asked ? passed >= asked : !passed;
}

static __always_inline void read_operands(struct thread *thread, struct call *call)
{
	const volatile struct row_spec *row = row_at(call->row);

#pragma unroll
	for (int i = 0; i < OPERAND_COUNT; i++) {
		__u64 value = thread->sources[row->operands[i].source % 8];

		if (row->operands[i].load == LOAD_AT_ENTRY)
			value = read_user_word(value + row->operands[i].offset);
		call->operands[i] = value;
	}
}

/* Returns non-zero if an operand could not be read. */
static __always_inline long finish_operands(struct call *call, __u64 result)
{
	const volatile struct row_spec *row = row_at(call->row);
	long err = 0;

#pragma unroll
	for (int i = 0; i < OPERAND_COUNT; i++) {
		__u64 *operand = &call->operands[i];

		if (row->operands[i].source == SOURCE_RETURN)
			*operand = result;
		if (row->operands[i].load == LOAD_AT_RETURN)
			err |= bpf_probe_read_user(operand, sizeof(*operand),
						   (void *)(*operand + row->operands[i].offset));
	}
	return err;
}

/* Whether a call further out in the chain will see its own result, and may retry first. */
static __always_inline int outer_call_decides(struct thread *thread, const struct call *call)
{
	for (__u32 i = 0; i < MAX_CALL_DEPTH && i < thread->depth; i++)
		if (i >= call->chain && thread->calls[i].site_flags & SITE_SEES_RETURN)
			return 1;
	return 0;
}

static __always_inline void close_chain(struct thread *thread, const struct call *call)
{
	/* Nothing else would ever pop the calls whose return goes unseen. */
	if (!outer_call_decides(thread, call)) {
		thread->depth = call->chain;
		return;
	}
	for (__u32 i = 0; i < MAX_CALL_DEPTH && i < thread->depth; i++)
		if (i >= call->chain)
			thread->calls[i].reported = 1;
}

/* @call has just been popped. */
static __always_inline void report(struct thread *thread, struct space_state *space,
				   struct call *call, __u64 result, __u64 fp)
{
	const volatile struct row_spec *row = row_at(call->row);
	__u8 kind = RECORD_SUCCEEDED;
	__u64 stack = 0;
	__s32 code = 0;

	if (row->success == SUCCESS_IF_ZERO)
		code = (__s32)result;
	if (code || (row->success == SUCCESS_IF_NONNULL && !result)) {
		if (outer_call_decides(thread, call))
			return;
		kind = RECORD_FAILED;
	}
	close_chain(thread, call);
	if (finish_operands(call, result) && kind == RECORD_SUCCEEDED) {
		count_loss(space, LOSS_UNREADABLE_ARGUMENT);
		return;
	}
	if (settings.native_stacks && row->flags & ROW_ALLOCATES)
		stack = take_stack((__u64)thread->space << 32 | thread->tid, call->pc,
				   call->return_address, call->cfa, fp);
	send(thread, space, call, kind, code, stack);
}

static __always_inline struct call *push_call(struct pt_regs *regs, struct thread *thread,
					      struct space_state *space, const struct site *site)
{
	__u64 cfa = regs->sp + site->sp_drop + CALL_PUSH_SIZE;
	__u64 return_address = entry_return_address(regs, cfa) & settings.code_address_mask;
	struct call *call, *outer;

	if (thread->space != site->space) {
		thread->space = site->space;
		thread->depth = 0;
	}
	drop_stale_calls(thread, site->row, cfa, return_address, REG_FP(regs));
	if (thread->depth >= MAX_CALL_DEPTH) {
		count_loss(space, LOSS_NESTING_TOO_DEEP);
		return NULL;
	}

	call = call_at(thread, thread->depth);
	call->cfa = cfa;
	call->return_address = return_address;
	call->pc = REG_PC(regs);
	call->row = site->row;
	call->site_flags = site->flags;
	call->family = row_at(site->row)->family;
	call->chain = thread->depth;
	call->reported = 0;
	read_arguments(regs, &thread->sources[SOURCE_ARG0]);
	read_operands(thread, call);

	outer = call_at(thread, thread->depth - 1);
	if (thread->depth && continues_chain(outer, call))
		call->chain = outer->chain;
	else if (row_at(site->row)->flags & ROW_NEEDS_OUTER)
		call->reported = 1;
	thread->depth++;
	return call;
}

SEC("uprobe")
int on_entry(struct pt_regs *regs)
{
	struct thread *thread = find_thread();
	struct site_key key = { .address = REG_PC(regs) };
	const volatile struct row_spec *row;
	struct space_state *space;
	const struct site *site;
	struct call *call;

	key.pid = thread ? thread->pid : pid_of(current_task());
	site = bpf_map_lookup_elem(&sites, &key);
	if (!site || control.stopping)
		return 0;
	space = find_space(site->space);
	if (!space || site->generation > space->generation || space->execed || space->exited)
		return 0;
	if (!thread)
		thread = add_thread(key.pid);
	if (!thread) {
		count_loss(space, LOSS_THREAD_TABLE_FULL);
		return 0;
	}

	call = push_call(regs, thread, space, site);
	if (!call)
		return 0;
	row = row_at(call->row);
	if (row->success == SUCCESS_AT_ENTRY) {
		thread->depth--;
		close_chain(thread, call);
		send(thread, space, call, RECORD_SUCCEEDED, 0, 0);
	} else if (row->flags & ROW_RELEASES) {
		send(thread, space, call, RECORD_RELEASING, 0, 0);
	}
	return 0;
}

/* Ends the innermost call on the frame @cfa. Returns 1 if another may share that frame. */
__noinline int end_call(__u64 cfa, __u64 result, __u64 fp)
{
	struct thread *thread = find_thread();
	struct space_state *space;
	struct call *call;

	if (!thread)
		return 0;
	for (int i = 0; i < MAX_CALL_DEPTH && thread->depth; i++) {
		if (call_at(thread, thread->depth - 1)->cfa >= cfa)
			break;
		thread->depth--;
	}
	call = call_at(thread, thread->depth - 1);
	if (!thread->depth || call->cfa != cfa)
		return 0;
	thread->depth--;
	space = find_space(thread->space);
	if (space && !call->reported)
		report(thread, space, call, result, fp);
	return thread->depth && call_at(thread, thread->depth - 1)->cfa == cfa;
}

/* A call that left by a tail jump returns together with the one that it jumped to. */
static __always_inline int end_calls(struct pt_regs *regs, __u64 cfa)
{
	for (int i = 0; i < MAX_CALL_DEPTH; i++)
		if (!end_call(cfa, REG_RESULT(regs), REG_FP(regs)))
			break;
	return 0;
}

SEC("uprobe")
int on_return_site(struct pt_regs *regs)
{
	return end_calls(regs, regs->sp + CALL_PUSH_SIZE);
}

SEC("uretprobe")
int on_uretprobe(struct pt_regs *regs)
{
	return end_calls(regs, regs->sp);
}
