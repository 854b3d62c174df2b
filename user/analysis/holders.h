/* What the inspections say: how much each path has held over time, and where its blocks came from.
 */
#pragma once

#include "analysis/view.h"

/* Beyond this many inspections, every other one is forgotten. The first and the last stay. */
#define MAX_INSPECTIONS 32

/* What one path holds of one type of memory, on one device. The strings are the catalog's. */
struct holder {
	const char *path;
	const char *kind; /* "tensor", "array" or "python" */
	const struct type *type;
	int device;
	/* At each of its process's inspections, and 0 where it was not listed. */
	uint64_t bytes[MAX_INSPECTIONS + 1], blocks[MAX_INSPECTIONS + 1];
	uint64_t left_blocks[MAX_INSPECTIONS + 1]; /* while each was reading */
	/* As it was last listed; docs/trace-format.md has the meanings. Any may be NULL. */
	const char *dtype, *shape, *label, *saved_by, *cycle, *types, *bound_by;
	uint64_t used_bytes, shared_bytes, bound;
};

/* The blocks from one stack that one path held, at the last inspection that found any. */
struct held_share {
	const char *path;
	const char *kind;	 /* as its holder's */
	const struct type *type; /* of the blocks: an array's may be malloc's */
	int device;
	const struct stack *stack; /* may be NULL */
	uint64_t bytes, blocks, time_ns;
};

struct refusal {
	const char *part, *reason;
	uint64_t time_ns; /* of the last inspection that gave it */
};

struct process_holders {
	size_t count;				/* of inspections kept */
	uint64_t times_ns[MAX_INSPECTIONS + 1]; /* when each began */
	/* The moment that its figures stand for: its middle, which may be after the stream's end.
	 */
	uint64_t read_ns[MAX_INSPECTIONS + 1];
	uint64_t last_ns;		      /* the time of the last one's readings */
	bool is_partial[MAX_INSPECTIONS + 1]; /* a part was declined, so a fall proves nothing */
	uint64_t unread_bytes;		      /* at the last */
	struct keyed holders, shares, refusals;
	uint64_t taken, stride;
};

/* All zeroes, and then holders__listen(). Unless the stream keeps its history, a process's go when
 * it ends: a listener that wants them then must be added first.
 */
struct holders {
	struct listener listener;
	struct stream *stream;
	struct table processes;
};

void holders__listen(struct holders *holders, struct stream *stream);
void holders__clear(struct holders *holders);

/* Empty for a process that has not been inspected. */
const struct process_holders *holders__of(const struct holders *holders,
					  const struct process *process);
/* The share of @origin's blocks that is largest, or NULL. */
const struct held_share *holders__of_origin(const struct holders *holders,
					    const struct origin *origin);
/* Whether @path stands for many small holders, or for memory that no path leads to. */
bool path__is_nameless(const char *path);
/* A hash of @path up to its first members, which a container's keys and values share. 0 for NULL.
 */
uint64_t path__container(const char *path);

/* The tables `retained` and `not_inspected`. */
void holders__show(const struct holders *holders, struct view *view);
