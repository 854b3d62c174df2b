/* A process's host memory, as the kernel counts it. */
#pragma once

#include "inspect/inspection.h"
#include "trace/stream.h"

struct host_memory;

/* On one of the inspector's threads. @inspection is NULL when only the totals are due. Returns NULL
 * if the process has gone.
 */
struct host_memory *host_memory__take(pid_t pid, const struct inspection *inspection,
				      const atomic_bool *cancel);
void host_memory__publish(const struct host_memory *host, struct stream *stream,
			  struct process *process);
void host_memory__free(struct host_memory *host);
