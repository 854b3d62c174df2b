/* What the agent keeps of its node, beside the stream's sums. Every collection is bounded, because
 * targets choose the names and the stacks.
 */
#pragma once

#include "analysis/holders.h"
#include "analysis/suspects.h"
#include "capture/capture.h"

#define NODE_MAX_POOLS 64    /* for each process */
#define NODE_MAX_STACKS 4096 /* the same, of those with live blocks at one time */
#define NODE_MAX_STAGES 16
#define NODE_MAX_CAUSES 32
#define STAGE_BUCKETS 6 /* up to 10 µs, 100 µs, and so on */
#define FIRST_LATENCY_BOUND_NS 10000

enum figure {
	FIGURE_LIVE,
	FIGURE_PEAK,
	FIGURE_DOUBTED,
	FIGURE_FAILURES,
	/* These come from snapshots. */
	FIGURE_ALLOCATED,
	FIGURE_RESERVED,
	FIGURE_DRIVER,
	FIGURE_UNEXPLAINED,
	/* These come from snapshots or from readings. */
	FIGURE_DEVICE_TOTAL,
	FIGURE_DEVICE_USED,
	/* The rest come from readings, and from the second on they are the host's. */
	FIGURE_DEVICE,
	FIGURE_RESIDENT,
	FIGURE_CGROUP_USED,
	FIGURE_CGROUP_LIMIT,
	FIGURE_COUNT
};

/* See agent/attention.h. */
struct high_mark {
	int64_t level, recent;
	bool is_set;
};

struct node_pool {
	const struct type *type; /* NULL for the figures of a device, or the host, as a whole */
	int device;
	const struct holding *holding; /* NULL until it has had a block */
	int64_t figures[FIGURE_COUNT];
	struct high_mark marks[FIGURE_COUNT];
	uint32_t known, read; /* a bit for each figure; the second is for those from readings */
	bool is_own_count; /* FIGURE_ALLOCATED is the allocator's, and not the traced blocks' sum */
};

static inline bool node_pool__has(const struct node_pool *pool, enum figure figure)
{
	return (pool->known | pool->read) & 1U << figure;
}

struct node_stage {
	const char *name;
	uint64_t buckets[STAGE_BUCKETS]; /* not cumulative */
	uint64_t count, total_ns;
};

struct node_process {
	const struct process *process;
	struct node_pool pools[NODE_MAX_POOLS];
	struct node_stage stages[NODE_MAX_STAGES];
	size_t pool_count, stage_count;
	uint64_t blocks; /* that its ledger keeps for it, those in doubt included */
	struct keyed survivors;
	uint64_t ooms, inspections;
	struct process_stats stats;
	bool has_probes; /* not after an exec into a program with nothing to probe */
	/* For agent/attention.h. */
	uint64_t first_seen_ns, judged_ns, marked_ns, growing_until_ns;
	bool is_growing, is_explained;
};

/* What was given up to stay within a bound. */
enum shed {
	SHED_STACK,
	SHED_SERIES,
	SHED_INSPECTION,
	SHED_PROCESS,
	SHED_EVERYTHING,
	SHED_COUNT
};

struct node_loss {
	const char *cause;
	uint64_t count;
};

struct node {
	struct listener listener;
	struct stream *stream;
	struct suspects *suspects;
	struct table processes; /* by pid */
	struct node_loss losses[NODE_MAX_CAUSES];
	size_t loss_count;
	uint64_t events, ooms, shed[SHED_COUNT];
};

/* An estimate of the blocks that are live, though a pause or a loss has taken them from the sums.
 */
struct surviving {
	uint64_t bytes, blocks;
};

struct surviving node__surviving(const struct node *node, const struct origin *origin);

/* All zeroes is a node that follows no stream. Its own counters carry on from one to the next. */
void node__follow(struct node *node, struct stream *stream);
void node__unfollow(struct node *node);
/* Brings the figures up to date for a page. @stats has an element for each process with probes. */
void node__refresh(struct node *node, const struct process_stats *stats, size_t count);
