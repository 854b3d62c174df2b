/* The command after `--`. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

struct child {
	pid_t pid; /* 0 if there is none */
	const char *name;
	int gate; /* it waits on this before its exec, and reports a failed one through it */
};

/* Call it before the tracer changes anything that a child would inherit. */
int child__fork(struct child *child, char *const *argv, bool keep_off_stdout);
/* Lets it exec. On failure logs one line; its status will be 126 or 127, as from a shell. */
int child__start(struct child *child);
/* Ends a child that was never started, or waits for one that was, passing on the signals that
 * arrive at @signal_fd. Returns its status as a shell would.
 */
int child__wait(struct child *child, int signal_fd);
/* Passes on a signal, unless the terminal has already sent it to both of us. */
void child__forward(const struct child *child, int signal, int code);
