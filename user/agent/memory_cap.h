/* Decides what to give up when the agent is over its cap. */
#pragma once

#include "agent/node.h"
#include "util/clock.h"

/* How long a shed process is left alone, and the least time between two fresh starts. */
#define SHED_PAUSE_NS (300 * NS_PER_SECOND)

/* Returns the process to stop following, or 0 to start afresh. That alone frees the stacks, which
 * outlive their processes. Without @may_restart, 0 means that no process is left.
 */
pid_t memory_cap__choose(const struct node *node, uint64_t max_memory, bool may_restart);
/* Gives free memory back to the kernel if that is needed to stay within @max_memory. */
bool memory_cap__is_exceeded(uint64_t max_memory);
