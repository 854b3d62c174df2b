#include "stack_memo.h"

/* Copying more than this costs as much as another read. Being less than a page, it also keeps
 * reads off the untouched pages of a big frame.
 */
#define MAX_GAP 3072

static __always_inline struct leg *leg_at(struct route *route, __u64 index)
{
	barrier_var(index);
	return &route->legs[index % MAX_LEGS];
}

static __always_inline __u64 begin_leg(__u64 proof, __u64 first)
{
	return unwind_mix(proof + first + 1);
}

static __always_inline __u64 pass_stop(__u64 proof, __u64 stop, __u64 word)
{
	return unwind_mix(proof ^ (word + (stop << 48)));
}

/* Another thread may be writing the route, so each field is read once and then checked. */
__noinline __u64 follow_leg(__u32 slot, __u64 index, __u64 proof)
{
	struct walk *walk = walk_at(slot);
	struct route *route = walk ? route_of(walk) : NULL;
	const volatile struct leg *leg;
	__u64 first, size, count;

	if (!route)
		return 0;
	leg = leg_at(route, index);
	first = leg->first;
	size = leg->size;
	count = leg->stop_count;
	barrier_var(size);
	if (size > sizeof(walk->window) || size % 8 ||
	    bpf_probe_read_user(walk->window, size, (const void *)(walk->first_sp + first)))
		return 0;
	proof = begin_leg(proof, first);
	for (__u64 i = 0; i < MAX_LEG_STOPS && i < count; i++) {
		__u64 stop = leg->stops[i] & (sizeof(walk->window) - 8);

		/* The rest of the window is left from some other stack. */
		if (stop >= size)
			return 0;
		proof = pass_stop(proof, stop, *(__u64 *)((char *)walk->window + stop));
	}
	return proof;
}

/* Returns non-zero if no route can go to @address from the last stop. */
static __always_inline int add_stop(struct walk *walk, struct route *route, __u64 address,
				    __u64 word)
{
	struct route_draft *draft = &walk->draft;
	__u64 place = address - walk->first_sp, stop, count;
	struct leg *leg;

	if (!is_in_reach(walk, address) || place < draft->end || place % 8)
		return 1;
	if (!draft->leg_count || place - draft->end > MAX_GAP ||
	    place - draft->first >= sizeof(walk->window) || draft->stop_count >= MAX_LEG_STOPS) {
		draft->leg_count++;
		draft->stop_count = 0;
		draft->first = place;
		draft->proof = begin_leg(draft->proof, place);
	}
	stop = place - draft->first;
	count = draft->stop_count;
	barrier_var(count);
	if (draft->leg_count > MAX_LEGS || count >= MAX_LEG_STOPS)
		return 1;
	leg = leg_at(route, draft->leg_count - 1);
	leg->first = draft->first;
	leg->size = stop + 8;
	leg->stops[count] = stop;
	leg->stop_count = draft->stop_count = count + 1;
	draft->end = place + 8;
	draft->proof = pass_stop(draft->proof, stop, word);
	return 0;
}

static __always_inline int add_step(struct walk *walk, struct route *route, const struct step *step)
{
	__u64 return_slot = step->sp + rule_ra_offset(step->rule);
	__u64 fp_from_ra = rule_fp_from_ra(step->rule);

	if (rule_kind(step->rule) != UNWIND_SP &&
	    (rule_kind(step->rule) != UNWIND_FP || !walk->draft.knows_fp))
		return 1;
	if (fp_from_ra) {
		walk->draft.knows_fp = is_in_reach(walk, step->fp);
		if (walk->draft.knows_fp &&
		    add_stop(walk, route, return_slot + fp_from_ra, step->fp))
			return 1;
	}
	return add_stop(walk, route, return_slot, step->pc);
}

/* Adds the steps from frame @first on that led to another frame. Returns non-zero on failure. */
__noinline int add_steps(__u32 slot, __u64 first)
{
	struct walk *walk = walk_at(slot);
	struct route *route = walk ? route_of(walk) : NULL;

	if (!route)
		return 1;
	for (int i = 0; i < FRAMES_PER_CALL && first + i + 1 < walk->stack.depth; i++)
		if (add_step(walk, route, step_at(walk, first + i)))
			return 1;
	return 0;
}

__noinline int remember_stack(__u32 slot)
{
	struct walk *walk = walk_at(slot);
	struct route *route = walk ? route_of(walk) : NULL;
	volatile struct proven_stack *entry;

	/* The end has to follow from the last frame alone; and what a uretprobe has replaced is
	 * not on the stack.
	 */
	if (!route || walk->stack.trampoline ||
	    (walk->stack.status != WALK_COMPLETE && walk->stack.depth != MAX_FRAMES))
		return 0;
	route->start = 0;
	walk->draft = (struct route_draft){ .proof = first_proof(walk),
					    .knows_fp = is_in_reach(walk, walk->first_fp) };
	for (__u32 i = 1; i < MAX_FRAMES && i < walk->stack.depth; i += FRAMES_PER_CALL)
		if (add_steps(slot, i))
			return 0;
	entry = entry_of(walk->draft.proof);
	if (!entry)
		return 0;
	entry->id = walk->stack.id;
	entry->check = walk->draft.proof ^ walk->stack.id;
	route->leg_count = walk->draft.leg_count;
	route->start = walk->start;
	return 0;
}
