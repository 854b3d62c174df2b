/* How each stack's live bytes have grown, in each process. The verdicts, the comparison of hosts
 * and the agent's ranking all read this.
 */
#pragma once

#include "analysis/curve.h"
#include "trace/stream.h"

/* Lives are counted by powers of two, from half a second. */
#define SHORTEST_LIFE_BITS 29
#define LIFE_CLASSES 20

/* The blocks that were never freed. */
struct survivors {
	struct tally tally;
	uint64_t end_ns; /* when they ended, or 0 while there are none */
	uint64_t first_start_ns, last_start_ns;
	double age_sum;
};

/* How long freed blocks had lived. Those below the shortest class are not counted. */
struct lives {
	uint64_t longest_ns;
	float classes[LIFE_CLASSES];
};

/* What is thought to be left of the blocks that a pause or a loss ended. The curve includes it. */
struct estimate {
	uint64_t bytes, blocks;
	uint64_t windows; /* how many gave it a block */
};

/* One process's blocks of one pool from one stack, or from one owner where there is no stack. */
struct series {
	const struct origin *origin; /* the first of its origins */
	size_t index;		     /* among its process's */
	bool has_many_owners, is_sampled;
	bool is_left_behind; /* by an exit or an exec, which gave its survivors back */
	struct curve curve;
	double variance; /* of its gain, from sampling */
	struct survivors survivors;
	uint64_t first_block_id; /* older blocks were left out, by the limit on series */
	double blocks;		 /* open now */
	uint64_t unknown_bytes;
	/* Frees after the stack's last allocation may be a teardown, and stay apart. */
	struct lives lives, latest_lives;
	struct estimate estimate;
	/* The longest stretch that a loss cut off, or NULL. */
	struct curve *before_loss;
	uint64_t before_loss_end_ns;
};

struct process_growth {
	struct keyed series;
	uint64_t next_sweep_id; /* of a block: until then, no room is sought for a new series */
};

/* Fill in the two limits, and call growth__listen(). A process's series go when it exits. */
struct growth {
	struct listener listener;
	uint64_t window_ns; /* how far back to look at most; 0 for the whole stream */
	size_t max_series;  /* for each process; 0 for no limit. Empty ones give way to new ones. */
	struct stream *stream;
	struct table processes;
	uint64_t blocks_left_out; /* by that limit */
};

void growth__listen(struct growth *growth, struct stream *stream);
void growth__clear(struct growth *growth);

/* Empty for a process without blocks. */
const struct process_growth *growth__of(const struct growth *growth, const struct process *process);
/* Copies of its series as they would be if it ended now, in an array that the caller frees. */
struct series *growth__as_ended(const struct growth *growth, const struct process *process,
				size_t *count);
/* Live bytes now, less those at the start of the window and those that were only restated. */
int64_t series__gain(const struct series *series, uint64_t now_ns);
void lives__merge(struct lives *lives, const struct lives *other);
