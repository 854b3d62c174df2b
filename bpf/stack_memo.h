/* Knows a stack again without walking it.
 *
 * A walk depends on nothing but its first registers and the stack words that it follows. So the
 * hash of those, each with its place, proves which stack this is. A route says where to find the
 * words, which then need no rule and few reads. It is only a guess: one that is wrong, stale or
 * half written gives a hash that no walk has given, and costs time alone. Nothing needs a lock.
 */
#pragma once

#include "native_walk.h"

#define ROUTES 2048
#define PROOFS 16384
#define MAX_LEGS 16
#define MAX_LEG_STOPS 44
#define MAX_REACH (1 << 20)

/* One read of the stack, and the places in it of the words that the walk followed. All in bytes. */
struct leg {
	__u32 first; /* above the first stack pointer */
	__u16 size;
	__u16 stop_count;
	__u16 stops[MAX_LEG_STOPS];
};

struct route {
	__u64 start;
	__u64 leg_count;
	struct leg legs[MAX_LEGS];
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
} routes SEC(".maps") __weak;

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, PROOFS);
	__type(key, __u32);
	__type(value, struct proven_stack);
} proven_stacks SEC(".maps") __weak;

/* Returns @proof extended by the words of the route's leg at @index, or 0. */
__u64 follow_leg(__u32 slot, __u64 index, __u64 proof);
/* For the walk that followed a recall_stack() in vain, once its stack has been sent. */
int remember_stack(__u32 slot);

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

/* Code without frame pointers keeps its own ever-changing data in that register. So it is part of
 * a proof only if it points into this stack, and a walk that follows any other is not remembered.
 */
static __always_inline int is_in_reach(const struct walk *walk, __u64 address)
{
	return address - walk->first_sp < MAX_REACH;
}

static __always_inline __u64 first_proof(const struct walk *walk)
{
	return unwind_mix(walk->start ^ (is_in_reach(walk, walk->first_fp) ? walk->first_fp : 0));
}

/* Returns the id of a stack that has been walked and sent before, or 0. */
static __always_inline __u64 recall_stack(struct walk *walk, __u32 slot)
{
	const struct route *route = route_of(walk);
	const volatile struct proven_stack *entry;
	__u64 proof = first_proof(walk), id;

	if (!route || route->start != walk->start)
		return 0;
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
