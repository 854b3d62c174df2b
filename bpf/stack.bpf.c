/* Walks the native stack by the rules that the tracer has learnt so far, and names it by a hash.
 * A stack is sent once.
 */
#include "stack_memo.h"

#define KNOWN_STACKS 65536

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, RULE_BUCKETS);
	__type(key, __u32);
	__type(value, struct rule_bucket);
} rules SEC(".maps");

/* Ids already sent. A collision only sends a stack again. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, KNOWN_STACKS);
	__type(key, __u32);
	__type(value, __u64);
} known_stacks SEC(".maps");

/* One page at a time: a longer read fails as a whole on the untouched pages of a big frame. */
__noinline int fill_window(__u32 slot, __u64 address, __u64 sp)
{
	__u64 offset = PAGE_OF(address) == PAGE_OF(sp) ? sp % STACK_PAGE_SIZE : 0;
	struct walk *walk = walk_at(slot);

	if (!walk)
		return 0;
	barrier_var(offset);
	offset %= STACK_PAGE_SIZE;
	walk->window_page = PAGE_OF(address);
	bpf_probe_read_user((char *)walk->window + offset, STACK_PAGE_SIZE - offset,
			    (const void *)(PAGE_OF(address) + offset));
	return 0;
}

struct window {
	struct walk *walk;
	__u32 slot;
};

static __always_inline __u64 read_stack(void *memory, __u64 address, __u64 sp)
{
	struct window *window = memory;

	if (address < sp)
		return 0;
	if (PAGE_OF(address) != window->walk->window_page)
		fill_window(window->slot, address, sp);
	return window->walk->window[address % STACK_PAGE_SIZE / 8];
}

__noinline __u64 find_crowded_rule(__u64 key)
{
	__u32 index = rule_bucket_of(key);
	const volatile struct rule_bucket *bucket = bpf_map_lookup_elem(&rules, &index);

	for (int i = 1; bucket && i < RULES_PER_BUCKET; i++) {
		__u64 rule = bucket->entries[i].rule;

		if ((bucket->entries[i].check ^ rule) == key)
			return rule;
	}
	return 0;
}

/* Returns 0 if there is none. */
static __always_inline __u64 find_rule(__u64 key)
{
	__u32 index = rule_bucket_of(key);
	const volatile struct rule_bucket *bucket = bpf_map_lookup_elem(&rules, &index);
	__u64 rule;

	if (!bucket)
		return 0;
	rule = bucket->entries[0].rule;
	return (bucket->entries[0].check ^ rule) == key ? rule : find_crowded_rule(key);
}

__noinline int note_hijacks(__u32 slot)
{
	struct task_struct *task = current_task();
	struct return_instance *pending = BPF_CORE_READ(task, utask, return_instances);
	struct walk *walk = walk_at(slot);

	if (!walk)
		return 0;
	walk->stack.trampoline = uretprobe_trampoline();
	for (int i = 0; i < MAX_HIJACKS && pending; i++) {
		walk->stack.hijacks[i].cfa = BPF_CORE_READ(pending, stack) + CALL_PUSH_SIZE;
		walk->stack.hijacks[i].return_address = BPF_CORE_READ(pending, orig_ret_vaddr);
		walk->stack.hijack_count = i + 1;
		pending = BPF_CORE_READ(pending, next);
	}
	return 0;
}

/* The trampoline never has a rule, so an ordinary walk pays nothing for pending uretprobes. */
__noinline __u64 find_hijacked_rule(__u32 slot)
{
	struct walk *walk = walk_at(slot);
	struct unwind_cursor *at;

	if (!walk)
		return 0;
	at = &walk->stack.cursor;
	if (!walk->stack.trampoline)
		note_hijacks(slot);
	if (at->pc != walk->stack.trampoline)
		return 0;
	at->pc = unwind_unhijack(&walk->stack, at->sp) & settings.code_address_mask;
	if (!at->pc)
		return rule_pack((struct unwind_rule){ .kind = UNWIND_NOT_CODE });
	return find_rule(rule_key(walk->salt, at->pc));
}

static __always_inline enum walk_status walk_frame(struct walk *walk, __u32 slot)
{
	struct stack_record *stack = &walk->stack;
	struct unwind_cursor *at = &stack->cursor;
	struct window window = { walk, slot };
	__u64 depth = stack->depth, rule;
	enum walk_status status;

	if (depth >= MAX_FRAMES)
		return WALK_TRUNCATED;
	if (CALL_PUSH_SIZE == 0)
		at->pc &= settings.code_address_mask;
	rule = find_rule(rule_key(walk->salt, at->pc));
	if (!rule)
		rule = find_hijacked_rule(slot);
	if (!rule)
		return WALK_NEEDS_RULE;
	if (rule_kind(rule) == UNWIND_NOT_CODE)
		return WALK_TRUNCATED;
	barrier_var(depth);
	stack->frames[depth % MAX_FRAMES] = at->pc;
	stack->depth = depth + 1;
	stack->id = unwind_mix(stack->id ^ at->pc);
	status = unwind_step(at, rule, read_stack, &window);
	*step_at(walk, depth) = (struct step){ rule, at->pc, at->sp, at->fp };
	return status;
}

__noinline int walk_frames(__u32 slot)
{
	struct walk *walk = walk_at(slot);

	if (!walk)
		return WALK_TRUNCATED;
	for (int i = 0; i < FRAMES_PER_CALL; i++) {
		enum walk_status status = walk_frame(walk, slot);

		if (status != WALK_RUNNING)
			return status;
	}
	return WALK_RUNNING;
}

static __always_inline long send_stack(struct stack_record *stack, __u64 wake)
{
	__u64 size = __builtin_offsetof(struct stack_record, frames) + 8 * (__u64)stack->depth;

	stack->kind = RECORD_STACK;
	stack->time_ns = bpf_ktime_get_ns();
	barrier_var(size);
	if (size > sizeof(*stack))
		return -1;
	return bpf_ringbuf_output(&stack_ring, stack, size, wake);
}

/* Returns the stack's id, or 0 if the tracer will not get it. */
static __always_inline __u64 publish(struct walk *walk, __u32 slot, struct tracee_state *tracee)
{
	struct stack_record *stack = &walk->stack;
	__u64 *known;
	__u32 index;

	if (stack->status == WALK_NEEDS_RULE) {
		int overflow;

		stack->id = unwind_mix(stack->id ^ bpf_ktime_get_ns()) ^ (__u64)stack->tid << 1;
		stack->id |= STACK_ID_ONCE;
		walk->pages_sent = 0;
		overflow = send_pages(slot, stack->cursor.sp);
		/* Until the tracer has learnt these rules, every such call sends pages. */
		if (send_stack(stack, BPF_RB_FORCE_WAKEUP))
			return 0;
		if (overflow)
			count_loss(tracee, LOSS_STACK_OVERFLOW);
		return stack->id;
	}

	stack->id = unwind_mix(stack->id ^ stack->status) & ~STACK_ID_ONCE;
	index = (stack->id >> 32) % KNOWN_STACKS;
	known = bpf_map_lookup_elem(&known_stacks, &index);
	if (known && *known != stack->id) {
		if (send_stack(stack, BPF_RB_NO_WAKEUP))
			return 0;
		*known = stack->id;
	}
	remember_stack(slot);
	return stack->id;
}

static __always_inline __u64 walk_stack(struct walk *walk, __u32 slot, struct tracee_state *tracee,
					__u64 pc, __u64 return_address)
{
	struct stack_record *stack = &walk->stack;
	int status = WALK_RUNNING;

	stack->cursor = (struct unwind_cursor){ return_address, walk->first_sp, walk->first_fp };
	stack->trampoline = 0;
	stack->hijack_count = 0;
	stack->frames[0] = pc;
	stack->depth = 1;
	stack->id = unwind_mix(walk->salt ^ pc);
	walk->window_page = 1;
	for (int i = 0; i < MAX_FRAMES / FRAMES_PER_CALL && status == WALK_RUNNING; i++)
		status = walk_frames(slot);
	stack->status = status;
	return publish(walk, slot, tracee);
}

__noinline __u64 take_native_stack(__u64 tracee_and_tid, __u64 pc, __u64 return_address, __u64 cfa,
				   __u64 fp)
{
	struct tracee_state *tracee = find_tracee(tracee_and_tid >> 32);
	struct walk *walk;
	__u64 id = 0;
	int slot;

	if (!tracee)
		return 0;
	slot = scratch_claim(&walks);
	walk = walk_at(slot);
	if (walk) {
		walk->stack.tracee = tracee_and_tid >> 32;
		walk->stack.tid = (__u32)tracee_and_tid;
		walk->stack.epoch = tracee->epoch;
		walk->salt = epoch_salt(tracee->salt, walk->stack.epoch);
		walk->start =
			unwind_mix(unwind_mix(unwind_mix(walk->salt ^ pc) ^ return_address) ^ cfa);
		walk->first_sp = cfa;
		walk->first_fp = fp;
		id = recall_stack(walk, slot) ?: walk_stack(walk, slot, tracee, pc, return_address);
		unclaim(&walk->users);
	}
	if (!id)
		count_loss(tracee, LOSS_STACK_OVERFLOW);
	return id;
}
