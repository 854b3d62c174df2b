/* What the stream tells of each process beside its blocks, holders and totals. */
#pragma once

#include "analysis/curve.h"
#include "trace/stream.h"

#define RECENT_FREES 8

struct extent {
	uint64_t address, size;
};

/* One process's use of a pool that tells its own figures. */
struct reserve {
	const struct type *type;
	int device;
	struct curve reserved, most_used;
	struct curve allocated; /* only where it covers blocks of every age */
	struct curve waiting;	/* for a stream, where inspections tell */
	uint64_t used;
	/* What it reserved although a freed block of the size lay unused, and the latest of those.
	 */
	uint64_t passed_over_bytes;
	struct extent unused[RECENT_FREES];
	size_t frees;
	const struct stack *asker; /* of the last block for which it grew */
};

/* Frees of blocks older than the trace. */
struct turnover {
	uint64_t frees, last_ns;
};

/* Graphs, streams or events that one stack has made and kept. */
struct objects {
	const char *name;
	const struct stack *stack;
	int device;
	struct curve count;
};

struct failure {
	uint64_t count, size;
	int device;
	uint64_t own_bytes;
	uint64_t neighbour_pid, neighbour_bytes; /* of the largest other process there */
	uint64_t others_bytes; /* what other processes held on that device, if known */
};

struct signs {
	struct curve frees, cpu_ns; /* two measures of work */
	struct curve resident;	/* its total on the host, also from before the first inspection */
	struct keyed reserves;	/* by type and device */
	struct keyed turnovers; /* by type */
	struct keyed objects;
	/* By a driver's origin: how many of its blocks a pool at once cut one of its own from. */
	struct table segments;
	struct extent newest_driver_block;
	const struct origin *newest_driver_origin;
	struct failure failure; /* the last allocation that failed */
	double cost;		/* of its probes, as a share of its own time */
	bool has_probes, has_blocks;
	bool has_silent_probes;	   /* though its memory grew */
	uint64_t pauses;	   /* by the budget */
	uint64_t doubt_ns;	   /* when a loss last cast doubt on its blocks, or 0 */
	uint64_t longest_clear_ns; /* between such losses */
};

/* Set `window_ns` as for a curve, and call sign_book__listen(). */
struct sign_book {
	struct listener listener;
	uint64_t window_ns;
	struct stream *stream;
	struct table processes;
};

void sign_book__listen(struct sign_book *book, struct stream *stream);
void sign_book__clear(struct sign_book *book);
const struct signs *sign_book__of(const struct sign_book *book, const struct process *process);
void sign_book__forget(struct sign_book *book, const struct process *process);
