/* The agent's sink: what each running process holds now, by pool and by stack. Every collection is
 * bounded, because targets choose the names and the stacks.
 */
#pragma once

#include "capture/capture.h"
#include "util/pod.h"
#include "util/table.h"

#define CENSUS_MAX_POOLS 64   /* for each process */
#define CENSUS_MAX_SITES 4096 /* the same; later stacks share their pool's `rest` */
#define CENSUS_MAX_STAGES 16
#define CENSUS_MAX_CAUSES 32
#define STAGE_BUCKETS 6 /* up to 10 µs, 100 µs, and so on */
#define FIRST_LATENCY_BOUND_NS 10000

struct census_site {
	const struct stack *stack; /* NULL for a pool's `rest` */
	uint64_t fingerprint;	   /* the same on every host that runs the same build */
	uint64_t live_bytes, allocated_bytes;
	double live_blocks, allocated_blocks;
	uint64_t marks[2]; /* live_bytes at the last census__mark(), and at the one before */
};

enum figure {
	FIGURE_LIVE,
	FIGURE_PEAK,
	FIGURE_DOUBTED,
	FIGURE_FAILURES,
	/* The rest come from snapshots. */
	FIGURE_ALLOCATED,
	FIGURE_RESERVED,
	FIGURE_DRIVER,
	FIGURE_UNEXPLAINED,
	FIGURE_DEVICE_TOTAL,
	FIGURE_COUNT
};

struct census_pool {
	char *type; /* empty for the figures of a device as a whole */
	int device; /* as memory_device() gives it */
	int64_t figures[FIGURE_COUNT];
	uint32_t known;	   /* a bit for each figure */
	bool is_own_count; /* FIGURE_ALLOCATED is the allocator's, and not the traced blocks' sum */
	struct table sites; /* by fingerprint */
	struct census_site rest;
};

struct census_stage {
	char *name;
	uint64_t buckets[STAGE_BUCKETS]; /* not cumulative */
	uint64_t count, total_ns;
};

struct census_process {
	pid_t pid;
	char comm[64], container_id[65], pod_uid[POD_UID_SIZE]; /* empty if unknown */
	struct census_pool *pools[CENSUS_MAX_POOLS];
	struct census_stage stages[CENSUS_MAX_STAGES];
	size_t pool_count, stage_count, site_count;
	uint64_t blocks; /* that the books keep for it, those in doubt included */
	uint64_t ooms;
	struct process_stats stats;
	bool has_probes; /* not after an exec into a program with nothing to probe */
};

/* What was given up to stay within a bound. */
enum shed {
	SHED_STACK,
	SHED_SERIES,
	SHED_PROCESS,
	SHED_EVERYTHING,
	SHED_COUNT
};

struct census_loss {
	char *cause;
	uint64_t count;
};

struct census {
	struct sink sink;
	struct sink *next;	   /* gets everything too; may be NULL */
	struct table processes;	   /* by pid */
	struct table fingerprints; /* by stack id */
	struct census_loss losses[CENSUS_MAX_CAUSES];
	size_t loss_count;
	uint64_t events, ooms, shed[SHED_COUNT];
};

struct census *census__new(void);
void census__free(struct census *census);

/* Forgets the processes that @keeps refuses. One that exits is forgotten without this. */
void census__retain(struct census *census, bool (*keeps)(void *context, pid_t pid), void *context);
/* @stats has an element for each process that has probes now. */
void census__set_stats(struct census *census, const struct process_stats *stats, size_t count);
/* Forgets all processes and stacks, for a new model. The node's own counters carry on. */
void census__reset(struct census *census);
/* Growth is measured from the mark before the last. */
void census__mark(struct census *census);

/* Iterates over the pool's sites, `rest` last, from *cursor = 0 until NULL. */
struct census_site *census_pool__next_site(struct census_pool *pool, size_t *cursor);
