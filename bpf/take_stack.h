/* Joins the two walks. Inline, because BPF calls nest only eight deep. */
#pragma once

#include "python_walk.h"

/* Returns the id of the current thread's stack, or 0. The caller's registers are as given. */
static __always_inline __u64 take_stack(__u64 tracee_and_tid, __u64 pc, __u64 return_address,
					__u64 cfa, __u64 fp)
{
	struct tracee_state *tracee;
	__u64 id = 0;

	if (settings.native_stacks) {
		id = take_native_stack(tracee_and_tid, pc, return_address, cfa, fp);
		if (!id)
			return 0;
	}
	if (settings.python_stacks && find_python(tracee_and_tid >> 32))
		id = walk_python(tracee_and_tid >> 32, id, MAX_PYTHON_FRAMES, 0);
	if (id != PYTHON_STACK_LOST)
		return id;
	tracee = find_tracee(tracee_and_tid >> 32);
	if (tracee)
		count_loss(tracee, LOSS_STACK_OVERFLOW);
	return 0;
}
