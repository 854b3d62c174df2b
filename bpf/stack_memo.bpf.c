/* Knows a stack again without walking it.
 *
 * A walk depends on nothing but its first registers and the stack words that it follows. So the
 * hash of those, each with its place, proves which stack this is. A route says where to find the
 * words, which then need no rule and few reads. It is only a guess: one that is wrong, stale or
 * half written gives a hash that no walk has given, and costs time alone. Nothing needs a lock.
 */
#include "native_walk.h"

#define ROUTES 2048
#define PROOFS 16384
/* A return address and a frame pointer for each frame. */
#define MAX_STOPS (2 * MAX_FRAMES)
#define MAX_LEGS 16
#define MAX_LEG_STOPS 64
#define MAX_ROUTE_WORDS 65536
/* Copying more than this costs as much as another read. Being less than a page, it also keeps
 * reads off the untouched pages of a big frame.
 */
#define MAX_GAP_WORDS 384

/* One read of the stack. Places are in words, counted up from the first stack pointer. */
struct leg {
	__u16 first, size;
	__u16 first_stop, stop_count;
};

struct route {
	__u64 start;
	__u64 leg_count;
	struct leg legs[MAX_LEGS];
	__u16 stops[MAX_STOPS]; /* the places of the words that the walk followed */
};

/* `check` is proof ^ id, so a half-written entry matches nothing. */
struct proven_stack {
	__u64 check;
	__u64 id;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, ROUTES);
	__type(key, __u32);
	__type(value, struct route);
} routes SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, PROOFS);
	__type(key, __u32);
	__type(value, struct proven_stack);
} proven_stacks SEC(".maps");

static __always_inline struct route *route_of(const struct walk *walk)
{
	__u32 index = (walk->start >> 32) % ROUTES;

	return bpf_map_lookup_elem(&routes, &index);
}

static __always_inline volatile struct proven_stack *entry_of(__u64 proof)
{
	__u32 index = (proof >> 32) % PROOFS;

	return bpf_map_lookup_elem(&proven_stacks, &index);
}

static __always_inline __u64 extend_proof(__u64 proof, __u64 word, __u64 value)
{
	return unwind_mix((proof + (word << 48)) ^ value);
}

/* Code without frame pointers keeps its own ever-changing data in that register. So it is part of
 * a proof only if it points into this stack, and a walk that follows any other is not remembered.
 */
static __always_inline int is_in_reach(const struct walk *walk, __u64 address)
{
	return address - walk->first_sp < 8ULL * MAX_ROUTE_WORDS;
}

static __always_inline __u64 first_proof(const struct walk *walk)
{
	return unwind_mix(walk->start ^ (is_in_reach(walk, walk->first_fp) ? walk->first_fp : 0));
}

static __always_inline struct leg *leg_at(struct route *route, __u64 index)
{
	barrier_var(index);
	return &route->legs[index % MAX_LEGS];
}

static __always_inline __u16 *stop_at(struct route *route, __u64 index)
{
	barrier_var(index);
	return &route->stops[index % MAX_STOPS];
}

/* Returns @proof extended by one leg's words, or 0. */
__noinline __u64 follow_leg(__u32 slot, __u64 index, __u64 proof)
{
	struct walk *walk = walk_at(slot);
	struct route *route = walk ? route_of(walk) : NULL;
	const volatile struct leg *leg;
	__u64 first, size, stop, end;

	if (!route)
		return 0;
	leg = leg_at(route, index);
	first = leg->first;
	size = leg->size;
	stop = leg->first_stop;
	end = stop + leg->stop_count;
	barrier_var(size);
	if (size > WINDOW_WORDS ||
	    bpf_probe_read_user(walk->window, 8 * size, (const void *)(walk->first_sp + 8 * first)))
		return 0;
	for (int i = 0; i < MAX_LEG_STOPS && stop < end; i++) {
		__u64 word = *(volatile __u16 *)stop_at(route, stop++);

		/* The rest of the window is left from some other stack. */
		if (word - first >= size)
			return 0;
		proof = extend_proof(proof, word, walk->window[(word - first) % WINDOW_WORDS]);
	}
	return proof;
}

__noinline __u64 recall_stack(__u32 slot, __u64 pc, __u64 return_address, __u64 cfa, __u64 fp)
{
	struct walk *walk = walk_at(slot);
	const volatile struct proven_stack *entry;
	const struct route *route;
	__u64 proof, id;

	if (!walk)
		return 0;
	walk->start = unwind_mix(unwind_mix(unwind_mix(walk->salt ^ pc) ^ return_address) ^ cfa);
	walk->first_sp = cfa;
	walk->first_fp = fp;
	route = route_of(walk);
	if (!route || route->start != walk->start)
		return 0;
	proof = first_proof(walk);
	for (__u64 i = 0; i < MAX_LEGS && i < route->leg_count; i++) {
		proof = follow_leg(slot, i, proof);
		if (!proof)
			return 0;
	}
	entry = entry_of(proof);
	if (!entry)
		return 0;
	id = entry->id;
	return (entry->check ^ id) == proof ? id : 0;
}

/* Returns non-zero if no route can go to @address from the last stop. */
static __always_inline int add_stop(struct walk *walk, struct route *route, __u64 address,
				    __u64 value)
{
	struct survey *survey = &walk->survey;
	struct leg *leg = leg_at(route, survey->leg_count - 1);
	__u64 word = (address - walk->first_sp) / 8;

	if (!is_in_reach(walk, address) || word < survey->next_word)
		return 1;
	if (!survey->leg_count || word - survey->next_word > MAX_GAP_WORDS ||
	    word - leg->first >= WINDOW_WORDS || leg->stop_count >= MAX_LEG_STOPS) {
		if (survey->leg_count >= MAX_LEGS)
			return 1;
		leg = leg_at(route, survey->leg_count++);
		*leg = (struct leg){ .first = word, .first_stop = survey->stop_count };
	}
	leg->size = word - leg->first + 1;
	leg->stop_count++;
	*stop_at(route, survey->stop_count++) = word;
	survey->next_word = word + 1;
	survey->proof = extend_proof(survey->proof, word, value);
	return 0;
}

static __always_inline int add_step(struct walk *walk, struct route *route, const struct step *step)
{
	__u64 return_slot = step->sp + rule_ra_offset(step->rule);
	__u64 fp_from_ra = rule_fp_from_ra(step->rule);

	if (rule_kind(step->rule) != UNWIND_SP &&
	    (rule_kind(step->rule) != UNWIND_FP || !walk->survey.knows_fp))
		return 1;
	if (fp_from_ra) {
		walk->survey.knows_fp = is_in_reach(walk, step->fp);
		if (walk->survey.knows_fp &&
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
	walk->survey = (struct survey){ .proof = first_proof(walk),
					.knows_fp = is_in_reach(walk, walk->first_fp) };
	for (__u32 i = 1; i < MAX_FRAMES && i < walk->stack.depth; i += FRAMES_PER_CALL)
		if (add_steps(slot, i))
			return 0;
	entry = entry_of(walk->survey.proof);
	if (!entry)
		return 0;
	entry->id = walk->stack.id;
	entry->check = walk->survey.proof ^ walk->stack.id;
	route->leg_count = walk->survey.leg_count;
	route->start = walk->start;
	return 0;
}
