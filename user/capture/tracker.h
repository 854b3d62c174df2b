/* Keeps the set of followed processes, and each one's tracee and probes, in step with the kernel.
 */
#pragma once

#include "capture/context.h"

/* All zeroes but the context is an empty tracker. */
struct tracker {
	struct context *context;
	struct table processes;		    /* by pid */
	uint32_t hints_lost, children_lost; /* as last seen */
	uint64_t swept_ns, checked_ns;
	uint64_t windows_due_ns; /* when one may have to end before the next sweep; or 0 */
};

int tracker__follow(struct tracker *tracker, pid_t pid, bool may_hold);
void tracker__unfollow(struct tracker *tracker, pid_t pid, const char *cause);
/* NULL if it is not followed. */
struct tracee *tracker__tracee(const struct tracker *tracker, pid_t pid);
/* Acts on BPF's hints, and now and then looks at every process. */
void tracker__update(struct tracker *tracker);
/* Iterates over the present tracees, from *cursor = 0 until NULL. */
struct tracee *tracker__next_tracee(const struct tracker *tracker, size_t *cursor);
/* Removes all probes and ends all tracees. */
void tracker__clear(struct tracker *tracker);
