/* What tracing and the agent have in common. */
#pragma once

#include "cli/child.h"
#include "cli/options.h"
#include "trace/writer.h"

struct runtime {
	const struct options *options;
	struct kernel_features kernel;
	struct child child;
	struct model *model;
	struct capture *capture; /* NULL where BPF is missing or denied */
	const char *obstacle;	 /* why it is, or NULL */
	struct inspector *inspector;
	struct suspects *suspects; /* while tracing; the agent has its own */
	sigset_t stop_signals;
	int signal_fd; /* gets those, SIGUSR1 and SIGCHLD */
	int epoll_fd;  /* wakes for a signal, and for the capture */
	uint64_t start_ns, snapshot_ns;
	const char *probes[MAX_PROVIDERS + 2]; /* for the header */
};

/* Tries the kernel, and checks the paths and ids in the options. Logs one line on failure. */
int runtime__check(struct runtime *runtime);
/* Raises the limit on files, and the priority. */
void runtime__claim_resources(void);
/* Blocks the signals, and opens both descriptors. A signal is now seen only if the loop turns, so
 * messages stop blocking too.
 */
int runtime__watch_signals(struct runtime *runtime);
/* Makes the model and, unless there is an obstacle, the capture. Logs one line on failure, which
 * may leave `capture` set. */
int runtime__open_capture(struct runtime *runtime);
/* Heeds the signals, and takes any snapshot that is due. Returns true when it is time to stop. */
bool runtime__tick(struct runtime *runtime, uint64_t now);
struct trace_header runtime__header(struct runtime *runtime);
