/* Walks the native stack by the rules that the loader has learnt so far, and names it by a hash.
 * A stack is sent once. At an address without a rule, the rest goes out as raw pages, from which
 * the loader both finishes this stack and learns the rules for the next.
 */
#include "scratch.h"
#include "shared.h"
#include "unwind.h"

#define FRAMES_PER_CALL 8
#define KNOWN_STACKS 65536
#define PAGE_OF(address) ((address) & ~(__u64)(STACK_PAGE_SIZE - 1))

/* How far up from the stack pointer pages are looked for, and how many of them are sent. */
#define PAGE_BATCH 64
#define MAX_PAGES_SCANNED 2048
#define MAX_PAGES_SENT 256
#define PAGES_ON_UNKNOWN_STACK 32
#define MAX_STACK_SIZE (1ULL << 30)

struct walk {
	__u32 users;
	__u32 pages_sent;
	__u64 salt;
	__u64 window_page;
	struct stack_record stack;
	union {
		/* Mirrors one page. The verifier bounds offset and length apart, hence the double.
		 */
		__u64 window[2 * STACK_PAGE_SIZE / 8];
		struct stack_page_record page;
	};
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, SCRATCH_SLOTS);
	__type(key, __u32);
	__type(value, struct walk);
} walks SEC(".maps");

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

static __always_inline struct walk *walk_at(__u32 slot)
{
	return bpf_map_lookup_elem(&walks, &slot);
}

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
	return unwind_step(at, rule, read_stack, &window);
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

enum page_status {
	PAGES_GO_ON,
	PAGES_DONE,
	PAGES_OVERFLOW
};

/* Sends what lies in @page between the stack pointer and @top. */
__noinline int send_page(__u32 slot, __u64 page, __u64 top)
{
	struct walk *walk = walk_at(slot);
	struct stack_page_record *record;
	__u64 size;

	if (!walk || page >= top || walk->pages_sent >= MAX_PAGES_SENT)
		return PAGES_DONE;
	record = &walk->page;
	record->address = page < walk->stack.cursor.sp ? walk->stack.cursor.sp : page;
	size = (top - page < STACK_PAGE_SIZE ? top : page + STACK_PAGE_SIZE) - record->address;
	barrier_var(size);
	if (size > STACK_PAGE_SIZE ||
	    bpf_probe_read_user(record->words, size, (const void *)record->address))
		return PAGES_GO_ON;
	record->kind = RECORD_STACK_PAGE;
	record->space = walk->stack.space;
	record->tid = walk->stack.tid;
	record->id = walk->stack.id;
	walk->pages_sent++;
	/* The rest of the ring is kept for the records that say what the pages belong to. */
	if (bpf_ringbuf_query(&stack_ring, BPF_RB_AVAIL_DATA) > settings.stack_page_limit ||
	    bpf_ringbuf_output(&stack_ring, record, sizeof(*record) - STACK_PAGE_SIZE + size,
			       BPF_RB_NO_WAKEUP))
		return PAGES_OVERFLOW;
	return PAGES_GO_ON;
}

__noinline int send_page_batch(__u32 slot, __u64 page, __u64 top)
{
	for (int i = 0; i < PAGE_BATCH; i++, page += STACK_PAGE_SIZE) {
		int status = send_page(slot, page, top);

		if (status != PAGES_GO_ON)
			return status;
	}
	return PAGES_GO_ON;
}

/* The kernel records the top of the main stack only. On the others, the C library puts the
 * thread's control block there.
 */
static __always_inline __u64 stack_top(__u64 sp)
{
	struct task_struct *task = current_task();
	__u64 to_main = BPF_CORE_READ(task, mm, start_stack) - sp;
	__u64 to_thread = THREAD_POINTER(task) - sp;
	__u64 size = to_main < to_thread ? to_main : to_thread;

	return sp + (size < MAX_STACK_SIZE ? size : PAGES_ON_UNKNOWN_STACK * STACK_PAGE_SIZE);
}

__noinline int send_pages(__u32 slot, __u64 sp)
{
	__u64 page = PAGE_OF(sp), top = stack_top(sp);

	for (int i = 0; i < MAX_PAGES_SCANNED / PAGE_BATCH; i++) {
		int status = send_page_batch(slot, page, top);

		if (status != PAGES_GO_ON)
			return status;
		page += PAGE_BATCH * STACK_PAGE_SIZE;
	}
	return PAGES_DONE;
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

/* Returns the stack's id, or 0 if the loader will not get it. */
static __always_inline __u64 publish(struct walk *walk, __u32 slot, struct space_state *space)
{
	struct stack_record *stack = &walk->stack;
	__u64 *known;
	__u32 index;

	if (stack->status == WALK_NEEDS_RULE) {
		int overflow;

		stack->id = unwind_mix(stack->id ^ bpf_ktime_get_ns()) ^ (__u64)stack->tid << 1;
		stack->id |= STACK_ID_ONCE;
		walk->pages_sent = 0;
		overflow = send_pages(slot, stack->cursor.sp) == PAGES_OVERFLOW;
		/* Until the loader has learnt these rules, every such call sends pages. */
		if (send_stack(stack, BPF_RB_FORCE_WAKEUP))
			return 0;
		if (overflow)
			count_loss(space, LOSS_STACK_OVERFLOW);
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
	return stack->id;
}

__noinline int claim_walk(void)
{
	return scratch_claim(&walks);
}

__noinline __u64 take_native_stack(__u64 space_and_tid, __u64 pc, __u64 return_address, __u64 cfa,
				   __u64 fp)
{
	struct space_state *space = find_space(space_and_tid >> 32);
	int slot, status = WALK_RUNNING;
	struct stack_record *stack;
	struct walk *walk;
	__u64 id;

	if (!space)
		return 0;
	slot = claim_walk();
	walk = walk_at(slot);
	if (!walk) {
		count_loss(space, LOSS_STACK_OVERFLOW);
		return 0;
	}
	stack = &walk->stack;
	stack->space = space_and_tid >> 32;
	stack->tid = (__u32)space_and_tid;
	stack->epoch = space->epoch;
	stack->cursor = (struct unwind_cursor){ .pc = return_address, .sp = cfa, .fp = fp };
	stack->trampoline = 0;
	stack->hijack_count = 0;
	stack->frames[0] = pc;
	stack->depth = 1;
	walk->window_page = 1;
	walk->salt = epoch_salt(space->salt, stack->epoch);
	stack->id = unwind_mix(walk->salt ^ pc);

	for (int i = 0; i < MAX_FRAMES / FRAMES_PER_CALL && status == WALK_RUNNING; i++)
		status = walk_frames(slot);
	stack->status = status;
	id = publish(walk, slot, space);
	scratch_release(&walk->users);
	if (!id)
		count_loss(space, LOSS_STACK_OVERFLOW);
	return id;
}
