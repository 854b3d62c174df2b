/* What the commands that capture have in common. */
#pragma once

#include <signal.h>

#include "cli/options.h"
#include "formats/jsonl.h"

/* Tries the kernel, and checks the paths and ids in @options. Logs one line on failure. */
int runtime__check(const struct options *options, struct kernel_features *kernel);
void runtime__claim_resources(void);
/* Blocks the signals that stop us, which it puts in @stop, and SIGUSR1 and SIGCHLD. They arrive on
 * *@signal_fd, which wakes the new *@epoll_fd.
 */
int runtime__watch_signals(sigset_t *stop, int *signal_fd, int *epoll_fd);
/* @probes is storage for the header's list. */
struct jsonl_header runtime__header(const struct options *options,
				    const char *probes[MAX_PROVIDERS + 2]);
