#include "agent/memory_cap.h"

#include <malloc.h>
#include <unistd.h>

#include "target/proc.h"

/* An entry in a ledger with its table slot; a stack with its frames, sums and curve. Rough. */
#define BLOCK_COST 130
#define STACK_COST 1536

pid_t memory_cap__choose(const struct node *node, uint64_t max_memory, bool may_restart)
{
	const struct node_process *process;
	uint64_t largest = 0;
	size_t cursor = 0;
	pid_t pid = 0;

	while ((process = table__next(&node->processes, &cursor))) {
		uint64_t cost =
			process->blocks * BLOCK_COST + process->process->origins.count * STACK_COST;

		if (cost >= largest) {
			largest = cost;
			pid = process->process->pid;
		}
	}
	return largest < max_memory / 16 && may_restart ? 0 : pid;
}

static bool is_over(uint64_t max_memory)
{
	uint64_t rss;

	return !proc__rss(getpid(), &rss) && rss > max_memory;
}

bool memory_cap__is_exceeded(uint64_t max_memory)
{
	if (!is_over(max_memory))
		return false;
	malloc_trim(0);
	return is_over(max_memory);
}
