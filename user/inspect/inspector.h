/* Looks at a set of processes again and again, on threads of its own, so that a large heap never
 * holds up the capture. One thread inspects. The other reads only the totals, and so keeps its
 * pace.
 */
#pragma once

#include "inspect/host.h"
#include "model/model.h"
#include "target/proc.h"

struct pace {
	/* The time between two looks at a process is its age divided by the third, within these. */
	uint64_t shortest_ns, longest_ns;
	unsigned int looks_per_age;
	/* The share of its time that the thread may work: in its first minute, and after that. */
	double early_share, share;
	/* How much of that time it may save up while there is little to do. Half is kept for
	 * the processes that grow.
	 */
	uint64_t savings_ns;
};

/* All zeroes looks only on request, and at the end. */
struct inspector_options {
	struct pace inspections, totals;
	/* If set, a process is inspected only this often until it is said to grow. */
	uint64_t quiet_ns;
	bool reads_only_totals;
};

/* What one look at one process gave. */
struct look {
	struct proc_identity identity;
	const char *cause; /* "attach", "interval", "stop" or a request's; NULL for totals alone */
	uint64_t start_ns, end_ns;
	int error;		       /* why there is no inspection, or 0 */
	struct inspection *inspection; /* may be NULL */
	struct host_memory *host;      /* may be NULL */
	struct look *next;
};

struct inspector;

/* Logs one line on failure. */
int inspector__new(const struct inspector_options *options, struct inspector **result);
/* Inspects a process when it runs out of memory. @stream must outlive the inspector. */
void inspector__watch(struct inspector *inspector, struct model *model);
/* Abandons what is under way. @inspector may be NULL. */
void inspector__free(struct inspector *inspector);

/* Makes these the processes to look at. New ones get their first look after @delay_ns. */
void inspector__follow(struct inspector *inspector, const pid_t *pids, size_t count,
		       uint64_t delay_ns);
/* With `quiet_ns`: while @pid grows, it is inspected as if it had been new when that began. While
 * its growth @is_explained, the longest interval will do.
 */
void inspector__set_growing(struct inspector *inspector, pid_t pid, bool is_growing,
			    bool is_explained);
/* Inspects @pid next, if it is followed. @cause must be static. */
void inspector__request(struct inspector *inspector, pid_t pid, const char *cause);
/* Gives up the inspection that is under way, to get its memory back, and leaves that process alone
 * for `quiet_ns`. Returns its pid until that is done, and 0 if there is none.
 */
pid_t inspector__abandon(struct inspector *inspector);
/* Looks at each process once more, and then no longer. @cause must be static. */
void inspector__finish(struct inspector *inspector, const char *cause);
/* After inspector__finish(): whether every look has been made. */
bool inspector__is_done(struct inspector *inspector);

/* The oldest look that has not been taken, or NULL. The caller frees it. */
struct look *inspector__take(struct inspector *inspector);
void look__free(struct look *look);
