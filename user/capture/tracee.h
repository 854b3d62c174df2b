/* One address space: its files, stacks and blocks. It outlives its process until the ring has been
 * read past its end.
 */
#pragma once

#include "capture/budget.h"
#include "capture/context.h"
#include "capture/process_stats.h"
#include "model/matcher.h"
#include "stacks/unwinder.h"

struct tracee {
	struct context *context;
	uint32_t id;
	volatile struct tracee_state *state;
	pid_t pid;
	pid_t tid;	   /* a live thread, for /proc and the links */
	uint64_t ended_ns; /* 0 while it runs */

	struct layout layout;
	bool layout_changed; /* or the budget's verdict, since the probes were last fitted */
	struct unwinder *unwinder;
	struct python *python;		     /* NULL until an interpreter is of interest */
	struct python_stacks *python_stacks; /* NULL until that interpreter has been understood */
	void (*free_python)(struct tracee *tracee); /* set with `python` */
	struct call_reader reader;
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
struct tracee *tracee__new(struct context *context, pid_t pid, pid_t tid);
struct tracee *tracee__find(const struct context *context, uint32_t id);
/* Closes the ledger and frees @tracee once its records have been read. */
void tracee__end(struct tracee *tracee);

/* Whether it has probes, if only paused ones. */
static inline bool tracee__is_probed(const struct tracee *tracee)
{
	return tracee->providers | (tracee->budget.suspended & ALL_PROVIDERS);
}

struct anchor tracee__anchor(const struct tracee *tracee);
int tracee__attach(const struct tracee *tracee, enum uprobe_program program, struct links *links,
		   struct link_request request);

void tracee__get_stats(const struct tracee *tracee, struct process_stats *stats);
int tracee__read_layout(struct tracee *tracee);
void tracee__note_library(struct tracee *tracee, const struct library_record *record);
/* Queues a `process` line. */
void tracee__announce(struct tracee *tracee, bool exited);
/* After tracee__end(), and any `process` line: it was the last of its process. */
void tracee__end_process(struct tracee *tracee, bool has_exited);
/* Gives @writer a `process` line and the live blocks, at once. */
void tracee__restate(struct tracee *tracee, struct listener *writer);

/* Writes the losses that BPF had counted when its total stood at @losses. */
void tracee__account_losses(struct tracee *tracee, uint32_t losses);
/* Queues the losses that no record has carried yet. */
void tracee__check_losses(struct tracee *tracee);
/* Queues a loss for a time without the probes of @mask, if it puts a block in doubt. With @mask 0
 * it was all of them, and is always a loss.
 */
void tracee__note_gap(struct tracee *tracee, const char *cause, provider_mask mask);
/* Queues the end of a window of the providers in @mask. */
void tracee__note_pause(struct tracee *tracee, provider_mask mask);
/* Queues a loss for the time since @from_ns, in which some probes were going or gone. What the
 * others reported meanwhile is left out: allocations without their frees would raise the peak.
 */
void tracee__note_blindness(struct tracee *tracee, const char *cause, uint64_t from_ns);

static inline bool tracee__was_blind(const struct tracee *tracee, uint64_t time_ns)
{
	return time_ns >= tracee->blind_from_ns && time_ns < tracee->blind_until_ns;
}
