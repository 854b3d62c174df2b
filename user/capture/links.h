/* Per-process uprobes. Each lives in a descriptor, so none can outlast the tracer. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#include "capture/kernel.h"

/* BPF_TRACE_UPROBE_MULTI, which Debian 12's headers predate. Programs must be loaded with it. */
#define MULTI_UPROBE_ATTACH_TYPE 48

/* All zeroes is an empty set. */
struct links {
	int *fds;
	size_t count;
};

/* Where links go. They stop when the thread exits. */
struct anchor {
	const struct kernel_features *kernel;
	pid_t pid, tid;
};

/* Whether it takes one link for many probes, and so programs that were loaded for that. */
bool anchor__uses_multi(const struct anchor *anchor);

struct link_request {
	int program_fd;
	int file_fd;
	const uint64_t *offsets;    /* in the file */
	const uint64_t *semaphores; /* the file offset of each USDT probe's, or 0; may be NULL */
	size_t count;
};

bool links__multi_works(void);
/* On failure, @links may have gained some of the probes. */
int links__attach(struct links *links, const struct anchor *anchor,
		  const struct link_request *request);
/* Runs a program each time that @tid, or a thread that it starts, has used this much CPU time. */
int links__start_timer(struct links *links, int program_fd, pid_t tid, uint64_t period_ns);
void links__close(struct links *links);

/* Closing a link waits out several RCU grace periods, so it is done on other threads, many at once.
 */
struct link_closer;

struct link_closer *link_closer__new(void);
/* Empties @links. */
void link_closer__add(struct link_closer *closer, struct links *links);
/* Waits until all are closed. */
void link_closer__free(struct link_closer *closer);
