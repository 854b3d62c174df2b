/* The judging of one process. Each source gives clues, from the finest to the coarsest: blocks,
 * holders, pools, and then totals. Each step sees the clues of those before, and explains, confirms
 * or overrules them. Only what they leave unexplained becomes a new clue.
 */
#pragma once

#include "analysis/device_facts.h"
#include "analysis/growth.h"
#include "analysis/holders.h"
#include "analysis/judge/signs.h"
#include "analysis/judge/trend.h"
#include "analysis/verdicts.h"
#include "util/text.h"

/* Less growth than this does not hold a conclusion up, unless it is steady. */
#define MIN_BYTES (1 << 20)
/* An interpreter's or a heap's small objects creep by less than this while nothing is wrong. */
#define MIN_HEAP_BYTES (256 << 10)

#define BYTES(bytes) format_bytes((char[BYTES_TEXT_SIZE]){ 0 }, (bytes))
#define SECONDS(ns) ((double)(ns) / NS_PER_SECOND)
/* Into an array, cut short if need be. */
#define SAY(array, ...) say(array, sizeof(array), __VA_ARGS__)

void say(char *text, size_t size, const char *format, ...) __attribute__((format(printf, 3, 4)));

enum source {
	FROM_BLOCKS,
	FROM_HOLDER,
	FROM_POOL,
	FROM_TOTAL,
};

/* What one source says of one thing in one process. It outlives the process. */
struct clue {
	struct suspect suspect; /* without its pids, parts and evidence */
	pid_t pid;
	const struct run *run;
	enum source source;
	const struct type *type; /* may be NULL */
	struct trend trend;

	bool is_echo;		     /* another clue counts the same bytes */
	bool is_partial;	     /* from a sample of the blocks, or from windows */
	bool is_unsure;		     /* frees that would offset its growth may have gone unseen */
	bool is_segments;	     /* a driver's blocks that a pool cuts up */
	bool is_seldom_seen;	     /* in too few inspections for a trend */
	const struct holder *holder; /* this and the next two last only for the trial */
	const struct clue *echoed;
	const struct origin *origin;
	double age_sum, variance;
	uint64_t untouched; /* the part of its growth that takes no memory as yet */
	uint64_t room;	    /* left on its device or in its cgroup; 0 if unknown */
};

struct clues {
	struct clue **items;
	size_t count;
};

#define for_each_clue(name, clues) for_each_in(struct clue, name, (clues)->items, (clues)->count)

struct trial {
	struct stream *stream;
	const struct process *process;
	const struct growth *growth;
	const struct holders *holders;
	const struct totals *totals;
	const struct device_facts *device_facts;
	const struct signs *signs;
	struct work work;
	struct clues clues;
	struct total host_total;
};

/* With the verdict that @trend earns. Steady growth below @min_bytes is left undecided. */
struct clue *trial__add(struct trial *trial, enum source source, const struct type *type,
			int device, const struct trend *trend, uint64_t min_bytes);
struct trend trial__trend(const struct trial *trial, const struct curve *curve);
/* NULL if there is none. On the host, its course is given back the time before its parts were first
 * read, which is long on a busy machine. It lasts as long as the trial.
 */
const struct total *trial__total(struct trial *trial, int device);
void clue__rule(struct clue *clue, enum verdict verdict);
/* Makes @echo a part of @clue: the same verdict, and no bytes of its own. */
void clue__absorb(struct clue *clue, struct clue *echo);
/* Where @outer, a figure that is read often, grew steadily on @device: takes the undecided clues
 * that account for much of it as leaks, since they were only seen too seldom.
 */
void trial__confirm(struct trial *trial, int device, const struct trend *outer);
void clues__add(struct clues *clues, struct clue *clue);
void clues__clear(struct clues *clues);

/* The steps, in their order. */
void trial__judge_blocks(struct trial *trial);
void trial__judge_holders(struct trial *trial);
void trial__judge_pools(struct trial *trial);
void trial__judge_totals(struct trial *trial);
