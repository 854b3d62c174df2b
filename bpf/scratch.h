/* Per-CPU working memory that survives preemption.
 *
 * Another thread's probe may preempt this one on its CPU, so each CPU has several slots.
 */
#pragma once

#include "arch.h"

#define SCRATCH_SLOTS 4

static __always_inline void unclaim(__u32 *users)
{
	__sync_fetch_and_add(users, -1);
}

/* Whoever reads 1 after adding 1 is alone, which needs no compare-and-swap. */
static __always_inline int claim(__u32 *users)
{
	__sync_fetch_and_add(users, 1);
	if (*(volatile __u32 *)users == 1)
		return 1;
	unclaim(users);
	return 0;
}

/* @map is a per-CPU array of SCRATCH_SLOTS values that open with a __u32 count. Returns the slot,
 * or -1 if all are taken. The caller is verified once for each slot, so it had better be small.
 */
static __always_inline int scratch_claim(void *map)
{
	for (int slot = 0; slot < SCRATCH_SLOTS; slot++) {
		__u32 key = slot;
		__u32 *users = bpf_map_lookup_elem(map, &key);

		if (!users)
			break;
		if (claim(users))
			return slot;
	}
	return -1;
}
