/* The keeper is the process that makes, holds and closes every link, on the tracer's orders.
 *
 * The kernel ties a probe to a file and an offset. If the file is overwritten in place, the old
 * breakpoints land in the new code. So the keeper holds a lease on each file for as long as it has
 * a link there, and when a writer comes, closes those links before it lets the writer in. Being a
 * process of its own, it does that also while the tracer is busy or stopped. It closes all links
 * and exits when the tracer has gone, however that came about.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>

#define MAX_ORDERED_PROBES 512

enum order_kind {
	ORDER_MULTI_UPROBE, /* these two come with the descriptors of a program and a file */
	ORDER_PERF_UPROBES,
	ORDER_TIMER, /* comes with a program's */
	ORDER_DROP,  /* answered at once */
	ORDER_CLOSE, /* answered when the links have gone */
};

struct order {
	enum order_kind kind;
	uint64_t set; /* the tracer's name for some links that go together */
	pid_t tid;
	uint64_t period_ns;
	int uprobe_pmu;
	uint64_t file;		 /* the tracer's name for it, as it was at this change time: */
	struct timespec changed; /* another content gets another name */
	size_t count;
	uint64_t offsets[MAX_ORDERED_PROBES], semaphores[MAX_ORDERED_PROBES];
};

struct answer {
	int error;	 /* as for links__attach() */
	int lease_error; /* why the links were made with no lease */
};

/* The file may have changed, and will never be linked under this name again. It is sent before the
 * first of its links is closed.
 */
struct notice {
	uint64_t file;
	uint64_t time_ns; /* when its links began to go; 0 if it had none */
};

/* For a new child. @orders is a socket of packets, and @notices a pipe. */
void keeper__run(int orders, int notices) __attribute__((noreturn));
