/* Finds the processes that have an allocator to probe. It only reads /proc and files, so the other
 * processes of a node never get a probe.
 */
#pragma once

#include <regex.h>

#include "providers/registry.h"

struct discovery_options {
	const char *cgroup;   /* NULL for the whole node */
	const regex_t *match; /* for the command line; may be NULL */
	struct provider_choice providers;
};

/* Whoever follows the processes. */
struct follower {
	bool (*follows)(void *context, pid_t pid);
	void (*follow)(void *context, pid_t pid);
	/* It is followed, but has left the cgroup. */
	void (*drop)(void *context, pid_t pid);
	void *context;
};

struct discovery;

struct discovery *discovery__new(const struct discovery_options *options,
				 const struct follower *follower);
void discovery__free(struct discovery *discovery);

/* Lists the processes anew, unless the last list is still being worked through. */
void discovery__list(struct discovery *discovery);
/* Looks at listed processes for a few milliseconds. Returns true if more are waiting. */
bool discovery__work(struct discovery *discovery);
/* Whether there has been a list, and it has been worked through. */
bool discovery__is_done(const struct discovery *discovery);
/* Leaves @pid alone until @until_ns. */
void discovery__postpone(struct discovery *discovery, pid_t pid, uint64_t until_ns);
