/* Walks the current thread's Python frames, and names them by a hash. */
#include "python_walk.h"

#define FRAME_BATCH 8
/* Every other frame may be one that only marks a call from C. */
#define MAX_FRAME_VISITS (2 * MAX_PYTHON_FRAMES + FRAME_BATCH)
#define MAX_NEIGHBOUR_DISTANCE 1024
/* From 3.14, the low bits of a reference say how it is counted. */
#define REFERENCE_TAGS 3ULL

/* Returns where in walk->bytes the next frame now is, or -1. From 3.11 most frames lie each just
 * above its caller, so one read brings in many.
 */
static __always_inline long load_frame(struct python_walk *walk)
{
	__u64 frame = walk->frame, end = frame + walk->python.layout.frame_size, size;

	if (frame >= walk->window_start && end <= walk->window_end)
		return (long)(frame - walk->window_start);
	if (walk->last_stacked_frame - frame >= MAX_NEIGHBOUR_DISTANCE)
		return read_struct(walk, frame, end - frame) ? -1 : PYTHON_WINDOW_SIZE;
	size = end - (frame & ~(__u64)(STACK_PAGE_SIZE - 1));
	barrier_var(size);
	if (size > PYTHON_WINDOW_SIZE)
		size = PYTHON_WINDOW_SIZE;
	walk->window_start = end - size;
	walk->window_end = end;
	if (bpf_probe_read_user(walk->bytes, size, (const void *)walk->window_start))
		return -1;
	return (long)(frame - walk->window_start);
}

static __always_inline struct python_frame *recorded_frame(struct python_walk *walk, __u64 index)
{
	barrier_var(index);
	return &walk->stack.frames[index % MAX_PYTHON_FRAMES];
}

static __always_inline int visit_frame(struct python_walk *walk)
{
	const struct python_layout *layout;
	struct python_stack_record *stack;
	struct python_frame *frame;
	const __u64 *generation;
	__u8 owner;
	long at;

	if (!walk->frame)
		return WALK_COMPLETE;
	layout = &walk->python.layout;
	stack = &walk->stack;
	at = load_frame(walk);
	if (at < 0)
		return WALK_TRUNCATED;
	owner = layout->frame_owner ? *python_bytes(walk, at + layout->frame_owner) : 0;
	if (owner == PY_OWNED_BY_THREAD)
		walk->last_stacked_frame = walk->frame;
	walk->frame = python_word(walk, at + layout->frame_back);
	if (owner >= PY_OWNED_BY_C) {
		recorded_frame(walk, stack->depth - 1)->is_entry = 1;
		stack->id = unwind_mix(stack->id + 1);
		return WALK_RUNNING;
	}
	if (stack->depth >= walk->max_depth)
		return WALK_TRUNCATED;

	frame = recorded_frame(walk, stack->depth++);
	frame->code = python_word(walk, at + layout->frame_code) & ~REFERENCE_TAGS;
	frame->position = python_word(walk, at + layout->frame_position);
	frame->owner = owner;
	frame->is_entry =
		layout->frame_is_entry ? *python_bytes(walk, at + layout->frame_is_entry) : 0;
	generation = generation_of(frame->code);
	if (!generation)
		return WALK_TRUNCATED;
	stack->id = unwind_mix(stack->id ^ frame->code ^ (__u64)frame->is_entry << 63);
	stack->id = unwind_mix(stack->id ^ frame->position ^ *generation << 32);
	return WALK_RUNNING;
}

__noinline int visit_frames(__u32 slot)
{
	struct python_walk *walk = python_walk_at(slot);
	int status = walk ? WALK_RUNNING : WALK_TRUNCATED;

	for (int i = 0; i < FRAME_BATCH && status == WALK_RUNNING; i++)
		status = visit_frame(walk);
	return status;
}

static __always_inline __u64 walk_in_slot(struct python_walk *walk, __u32 slot)
{
	struct python_stack_record *stack = &walk->stack;
	int status = find_python_frame(slot) ? WALK_TRUNCATED : WALK_RUNNING;

	if (status == WALK_RUNNING && !walk->frame)
		return stack->native;
	stack->depth = 0;
	stack->id = unwind_mix(walk->python.salt ^ stack->native);
	walk->last_stacked_frame = walk->frame;
	walk->window_end = 0;
	for (int i = 0; i < MAX_FRAME_VISITS / FRAME_BATCH && status == WALK_RUNNING; i++)
		status = visit_frames(slot);
	stack->truncated = status != WALK_COMPLETE;
	stack->id = unwind_mix(stack->id ^ status) & ~STACK_ID_ONCE;
	stack->id |= stack->native & STACK_ID_ONCE;
	return publish_python_stack(slot) ? PYTHON_STACK_LOST : stack->id;
}

__noinline int claim_python_slot(void)
{
	return scratch_claim(&python_walks);
}

__noinline __u64 walk_python(__u32 tracee, __u64 native, __u32 max_depth, __u64 salt)
{
	const struct python_state *python = find_python(tracee);
	struct python_walk *walk;
	__u64 id;
	int slot;

	if (!python)
		return native;
	slot = claim_python_slot();
	walk = python_walk_at(slot);
	if (!walk)
		return PYTHON_STACK_LOST;
	walk->python = *python;
	walk->python.salt ^= salt;
	walk->max_depth = max_depth;
	walk->stack.tracee = tracee;
	walk->stack.native = native;
	id = walk_in_slot(walk, slot);
	unclaim(&walk->users);
	return id;
}

SEC("uprobe")
int on_code_death(struct pt_regs *regs)
{
	__u64 arguments[6], *generation;

	read_arguments(regs, arguments);
	generation = generation_of(arguments[0]);
	if (generation)
		__sync_fetch_and_add(generation, 1);
	count_interpreter_trap();
	return 0;
}
