/* A traced process, and the sums of its blocks by pool and by origin. */
#pragma once

#include "trace/steps.h"
#include "trace/sums.h"
#include "util/containers.h"

/* One run of the tracer, in however many parts; or all of msMemScope's files together. */
struct run {
	uint64_t id;
	const char *host; /* may be NULL */
	bool is_msmemscope;
};

/* One type of memory on one device. Types may lie inside one another: never add them up. */
struct pool {
	uint64_t id;
	const struct type *type;
	int device;
	struct sums sums;
};

/* One process's share of a pool. */
struct holding {
	struct pool *pool;
	struct sums sums;
};

/* Where blocks come from: one stack, and owner, of one process in one pool. */
struct origin {
	uint64_t id;
	struct process *process;
	struct pool *pool;
	struct holding *holding;
	const struct stack *stack; /* may be NULL */
	const char *owner; /* levels joined by @; NULL if none, or without `keeps_history` */
	struct sums sums;
	struct tally at_pool_peak; /* see origin__at_peak() */
	uint64_t pool_peak_count;
};

struct process {
	uint64_t id; /* 0 until it is added to a stream */
	const struct run *run;
	pid_t pid;
	char *comm, *container_id, *pod_uid; /* may be NULL, and may be learnt later */
	uint64_t start_ns, end_ns;	     /* covered from, and until if that is over */
	uint64_t step;			     /* the last one begun; 0 before the first */
	uint64_t lost;			     /* records that may have been about its blocks */
	bool has_exited;
	struct steps steps;
	struct keyed holdings, origins;
	/* For the source: calls @visit for each block that is open. */
	void (*visit_blocks)(void *source, void (*visit)(void *, const struct block *),
			     void *context);
	void *source;
};

struct process *process__new(const struct run *run, pid_t pid, uint64_t start_ns);
/* A stream frees those that were added to it. */
void process__free(struct process *process);
void process__take_note(struct process *process, const struct process_note *note);
/* Adds those of @origins that have blocks which were not freed to @merged, which has an origin of
 * no process for each pool and stack.
 */
void origins__add_unfreed(struct keyed *merged, const struct keyed *origins);
void process__visit_blocks(const struct process *process,
			   void (*visit)(void *context, const struct block *block), void *context);
/* Its whole owner, built in @buffer if need be; NULL if it has none. */
const char *block__owner(const struct block *block, char buffer[MAX_OWNER_SIZE]);
/* What a block's line and its MALLOC event both say of it. */
void block__describe(const struct block *block, struct attrs *attrs);
