/* What the commands that capture have in common. */
#pragma once

#include <signal.h>
#include <sys/signalfd.h>

#include "cli/options.h"
#include "formats/jsonl.h"

struct runtime {
	struct kernel_features kernel;
	sigset_t stop_signals;
	int signal_fd; /* gets those, SIGUSR1 and SIGCHLD */
	int epoll_fd;  /* wakes for a signal, and for the capture */
};

/* Tries the kernel, and checks the paths and ids in @options. Logs one line on failure. */
int runtime__check(struct runtime *runtime, const struct options *options);
/* Blocks the signals, and opens both descriptors. A signal is now seen only if the loop turns, so
 * messages stop blocking too.
 */
int runtime__watch_signals(struct runtime *runtime);
/* False if no signal is waiting. */
bool runtime__next_signal(const struct runtime *runtime, struct signalfd_siginfo *info);
/* Raises the limit on files, and the priority. */
void runtime__claim_resources(void);
/* Starts a capture that feeds @model. Logs one line on failure, which may leave *@capture set. */
int runtime__open_capture(const struct runtime *runtime, const struct options *options,
			  struct model *model, struct capture **capture);
/* @probes is storage for the header's list. */
struct jsonl_header runtime__header(const struct options *options,
				    const char *probes[MAX_PROVIDERS + 2]);
