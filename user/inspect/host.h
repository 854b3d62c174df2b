/* A process's host memory: how much the kernel counts, and what that is made of. */
#pragma once

#include "inspect/inspection.h"
#include "trace/stream.h"

/* What one look at a process needs to know of the earlier ones. Threads may share it. */
struct host_watch;
/* What one look gave. */
struct host_memory;

struct host_watch *host_watch__new(pid_t pid);
/* It is freed once it has been released as often as it was made or held. */
struct host_watch *host_watch__hold(struct host_watch *watch);
void host_watch__release(struct host_watch *watch);

/* Without @inspection it reads only the total, which is cheap. Returns NULL if the process has
 * gone, or once *@cancel is set.
 */
struct host_memory *host_watch__look(struct host_watch *watch, const struct inspection *inspection,
				     const atomic_bool *cancel);
void host_memory__publish(const struct host_memory *host, struct stream *stream,
			  struct process *process);
void host_memory__free(struct host_memory *host);
