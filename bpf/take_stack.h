/* Joins the two walks. Inline, because BPF calls nest only eight deep. */
#pragma once

#include "python_walk.h"

/* Returns the id of the current thread's stack, or 0. The caller's registers are as given. */
static __always_inline __u64 take_stack(__u64 space_and_tid, __u64 pc, __u64 return_address,
					__u64 cfa, __u64 fp)
{
	struct space_state *space;
	__u64 id = 0;

	if (settings.native_stacks) {
		id = take_native_stack(space_and_tid, pc, return_address, cfa, fp);
		if (!id)
			return 0;
	}
	if (settings.python_stacks && find_python(space_and_tid >> 32))
		id = walk_python(space_and_tid >> 32, id, MAX_PYTHON_FRAMES, 0);
	if (id != PYTHON_STACK_LOST)
		return id;
	space = find_space(space_and_tid >> 32);
	if (space)
		count_loss(space, LOSS_STACK_OVERFLOW);
	return 0;
}
