/* What all traced processes share: ids, the clock, stacks, and the totals for the summary. */
#pragma once

#include "model/operation.h"
#include "model/queues.h"
#include "model/sizes.h"
#include "model/stack_set.h"
#include "model/trace.h"

struct amount {
	uint64_t blocks, bytes;
	double variance; /* of `bytes`, from sampling */
};

/* One device and type, over all processes. Types are never added up: pools nest. */
struct pool_total {
	const char *type;
	int device;
	uint64_t blocks;
	uint64_t current_bytes; /* in running processes, without the blocks in doubt */
	uint64_t peak_bytes;
	struct amount live, unknown; /* filled as each process's books close */
};

/* What one stack still held in one pool when the books closed. */
struct holder {
	const struct pool_total *pool;
	const struct stack *stack;
	struct amount live, unknown;
};

struct model {
	struct sink *sink;
	struct stack_set stacks;
	struct pool_total **pools; /* by device, then type */
	size_t pool_count;
	struct holder **holders;
	size_t holder_count;
	struct intern holder_set;
	uint64_t sample_bytes;			 /* 0 if exact */
	struct amount allocated[KEYSPACE_COUNT]; /* exact even so; filled as books close */
	uint64_t traced_ns, covered_ns;		 /* the same, under an overhead budget */
	struct queues queues;
	uint64_t last_block_id, last_oom_id;
	uint64_t time_ns;
	uint64_t events;
	uint64_t lost;
};

/* Half the width of the 95% interval around `bytes`. */
uint64_t amount__error(const struct amount *amount);
/* The allocator whose blocks a keyspace holds, as the summary names it. */
const char *keyspace__name(enum keyspace keyspace);

struct model *model__new(struct sink *sink);
void model__free(struct model *model);

/* CPUs stamp records slightly out of ring order. Time never runs backwards in a trace, so that
 * sorting by it cannot put a reuse of an address before its free.
 */
uint64_t model__advance(struct model *model, uint64_t time_ns);

void model__event(struct model *model, const struct event *event);
void model__loss(struct model *model, const struct loss *loss);

struct pool_total *model__pool(struct model *model, const char *type, int device);
void model__count_leftover(struct model *model, struct pool_total *pool, const struct block *block,
			   enum block_state state);
/* Puts the holders with the most live bytes first. */
void model__rank_holders(struct model *model);
