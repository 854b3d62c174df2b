/* One address space: its files, stacks and books. It outlives its process until the ring has been
 * read past its end.
 */
#pragma once

#include "capture/budget.h"
#include "capture/context.h"
#include "capture/process_stats.h"
#include "model/books.h"
#include "stacks/unwinder.h"

struct space {
	struct context *context;
	uint32_t id;
	volatile struct space_state *state;
	pid_t pid;
	pid_t tid;	   /* a live thread, for /proc and the links */
	uint64_t ended_ns; /* 0 while it runs */

	struct layout layout;
	bool layout_changed; /* or the budget's verdict, since the probes were last fitted */
	struct unwinder *unwinder;
	struct python *python;		     /* NULL until an interpreter is of interest */
	struct python_stacks *python_stacks; /* NULL until that interpreter has been understood */
	void (*free_python)(struct space *space); /* set with `python` */
	struct feed feed;
	struct proc_identity identity;
	provider_mask providers; /* those with live probes */
	provider_mask added;	 /* beyond --probes, while its native memory grows */
	uint32_t generation;
	struct budget budget;
	double share;	    /* its own, if lower than that of the options; or 0 */
	provider_mask seen; /* `providers`, as the budget last heard */
	uint64_t coverage_told_ns;

	struct table baselines; /* by device */
	bool baseline_taken;
	unsigned int snapshots_queued;

	uint64_t blind_from_ns, blind_until_ns;
	uint32_t losses_seen;
	uint32_t lost_written[LOSS_CAUSE_COUNT];
};

/* NULL if too many are open. */
struct space *space__new(struct context *context, pid_t pid, pid_t tid);
struct space *space__find(const struct context *context, uint32_t id);
/* Closes the books and frees @space once its records have been read. */
void space__end(struct space *space);

/* Whether it has probes, if only paused ones. */
static inline bool space__is_probed(const struct space *space)
{
	return space->providers | (space->budget.suspended & ALL_PROVIDERS);
}

struct anchor space__anchor(const struct space *space);
int space__attach(const struct space *space, enum uprobe_program program, struct links *links,
		  struct link_request request);

void space__get_stats(const struct space *space, struct process_stats *stats);
int space__read_layout(struct space *space);
void space__note_library(struct space *space, const struct library_record *record);
/* Queues a `process` line. */
void space__announce(struct space *space, bool exited);
/* After space__end(), and any `process` line: it was the last of its process. */
void space__end_process(struct space *space, bool has_exited);
/* Gives @writer a `process` line and the live blocks, at once. */
void space__restate(struct space *space, struct listener *writer);

/* Writes the losses that BPF had counted when its total stood at @losses. */
void space__account_losses(struct space *space, uint32_t losses);
/* Queues the losses that no record has carried yet. */
void space__check_losses(struct space *space);
/* Queues a loss for a time without the probes of @mask, if it puts a block in doubt. With @mask 0
 * it was all of them, and is always a loss.
 */
void space__note_gap(struct space *space, const char *cause, provider_mask mask);
/* Queues the end of a window of the providers in @mask. */
void space__note_pause(struct space *space, provider_mask mask);
/* Queues a loss for the time since @from_ns, in which some probes were going or gone. What the
 * others reported meanwhile is left out: allocations without their frees would raise the peak.
 */
void space__note_blindness(struct space *space, const char *cause, uint64_t from_ns);

static inline bool space__was_blind(const struct space *space, uint64_t time_ns)
{
	return time_ns >= space->blind_from_ns && time_ns < space->blind_until_ns;
}
