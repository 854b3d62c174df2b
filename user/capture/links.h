/* Per-process uprobes, as the tracer sees them. The keeper, in keeper.h, holds them. */
#pragma once

#include <errno.h>
#include <stddef.h>
#include <sys/types.h>

#include "capture/keeper.h"
#include "capture/kernel.h"
#include "capture/uprobe.h"

#define EVERY_FILE 0 /* in a notice, once the keeper has been killed and replaced */

struct module;
/* The tracer's connection to the keeper. */
struct linker;

/* Starts the keeper, which gets the caller's limits and capabilities. */
int linker__new(struct linker **result);
/* Waits until all links are closed. */
void linker__free(struct linker *linker);
pid_t linker__keeper_pid(const struct linker *linker);
/* False if no notice is waiting. Its file is a module__id(). */
bool linker__next_notice(struct linker *linker, struct notice *notice);

/* All zeroes is an empty set. */
struct links {
	struct linker *linker;
	uint64_t set;
};

/* Where links go. They stop when the thread exits. */
struct anchor {
	const struct kernel_features *kernel;
	struct linker *linker;
	pid_t pid, tid;
};

/* Whether it takes one link for many probes, and so programs that were loaded for that. */
bool anchor__uses_multi(const struct anchor *anchor);

struct link_request {
	int program_fd;
	const struct module *module;
	const uint64_t *offsets;    /* in the file */
	const uint64_t *semaphores; /* the file offset of each USDT probe's, or 0; may be NULL */
	size_t count;
};

/* Returns -ETXTBSY while the file is open for writing, and -ESTALE if a notice has voided it. On
 * failure, @links may have gained some of the probes.
 */
int links__attach(struct links *links, const struct anchor *anchor,
		  const struct link_request *request);

static inline bool links__may_retry(int err)
{
	return err == -ETXTBSY || err == -ESTALE;
}

/* As uprobe__open_timer(). */
int links__start_timer(struct links *links, const struct anchor *anchor, int program_fd,
		       uint64_t period_ns);
/* These empty @links. The first returns at once, and the second when they have gone. */
void links__drop(struct links *links);
void links__close(struct links *links);
