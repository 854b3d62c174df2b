/* How a pool's use swings within a step, and whether steps end where they began. */
#include "analysis/analysis.h"

#include "util/mem.h"

#define MILLION 1e6

struct gap {
	uint64_t step, least;
	double ratio; /* of the least in use to the most */
};

struct pool {
	const struct saved_process *process;
	const struct saved_pool *saved;
	struct pool *next; /* of the same process */
	uint64_t used, at_start, least, most;
	bool has_changed, has_doubts; /* in this step */
	uint64_t steps, grew, shrank, net;
	struct gap min_gap, max_gap;
};

struct fluctuation {
	struct analysis analysis;
	struct keyed pools;
	struct by_id first_pool; /* by process */
};

static struct pool **first_pool(struct listener *listener, const struct saved_process *process)
{
	return by_id__at(&((struct fluctuation *)listener)->first_pool, process->id,
			 sizeof(void *));
}

static struct pool *change(struct listener *listener, const struct saved_block *block, uint64_t by)
{
	struct pool *pool = keyed__at(&((struct fluctuation *)listener)->pools, block->process->id,
				      block->site->pool->id, 0, sizeof(*pool));

	if (!pool->saved) {
		*pool = (struct pool){ .process = block->process,
				       .saved = block->site->pool,
				       .next = *first_pool(listener, block->process) };
		*first_pool(listener, block->process) = pool;
	}
	pool->used += by;
	if (!pool->has_changed || pool->used < pool->least)
		pool->least = pool->used;
	if (!pool->has_changed || pool->used > pool->most)
		pool->most = pool->used;
	pool->has_changed = true;
	return pool;
}

static void block_opened(struct listener *listener, const struct saved_block *block)
{
	change(listener, block, block->bytes);
}

static void block_ended(struct listener *listener, const struct saved_block *block,
			enum block_state state, uint64_t time_ns)
{
	(void)time_ns;
	change(listener, block, -block->bytes)->has_doubts |= state != BLOCK_FREED;
}

static void step_began(struct listener *listener, const struct saved_process *process,
		       uint64_t time_ns)
{
	(void)time_ns;
	for (struct pool *pool = *first_pool(listener, process); pool; pool = pool->next) {
		pool->at_start = pool->used;
		pool->has_changed = pool->has_doubts = false;
	}
}

static void judge(struct pool *pool, uint64_t step)
{
	const struct gap gap = { step, pool->least, (double)pool->least / (double)pool->most };

	if (!pool->steps || gap.ratio < pool->min_gap.ratio)
		pool->min_gap = gap;
	if (!pool->steps || gap.ratio > pool->max_gap.ratio)
		pool->max_gap = gap;
	pool->steps++;
	pool->grew += pool->used > pool->at_start;
	pool->shrank += pool->used < pool->at_start;
	pool->net += pool->used - pool->at_start;
}

static void step_ended(struct listener *listener, const struct saved_process *process,
		       uint64_t time_ns)
{
	(void)time_ns;
	for (struct pool *pool = *first_pool(listener, process); pool; pool = pool->next)
		if (process->step >= FIRST_JUDGED_STEP && pool->has_changed && pool->most &&
		    !pool->has_doubts)
			judge(pool, process->step);
}

static void show_gap(const struct pool *pool, const char *name, const struct gap *gap,
		     struct view *view)
{
	if (!pool->steps || !view__row(view))
		return;
	show_pid(view, pool->process);
	view__pool(view, pool->saved);
	view__text(view, "gap", name);
	view__number(view, "step", CELL_COUNT, gap->step);
	view__number(view, "ratio_percent", CELL_PERCENT, to_bytes(gap->ratio * MILLION));
	view__number(view, "least_bytes", CELL_BYTES, gap->least);
}

static void show(struct analysis *analysis, struct view *view)
{
	const struct keyed *pools = &((struct fluctuation *)analysis)->pools;

	view__table(view, "step_balance", "Balance of the steps after the first");
	for (size_t i = 0; i < pools->count; i++) {
		const struct pool *pool = pools->items[i];

		if (!pool->steps || !view__row(view))
			continue;
		show_pid(view, pool->process);
		view__pool(view, pool->saved);
		view__number(view, "steps", CELL_COUNT, pool->steps);
		view__number(view, "grew", CELL_COUNT, pool->grew);
		view__number(view, "shrank", CELL_COUNT, pool->shrank);
		view__number(view, "net_bytes", CELL_CHANGE, pool->net);
	}
	view__table(view, "fluctuation", "Fluctuation: a step's least use as a share of its most");
	for (size_t i = 0; i < pools->count; i++) {
		const struct pool *pool = pools->items[i];

		show_gap(pool, "MinGap", &pool->min_gap, view);
		show_gap(pool, "MaxGap", &pool->max_gap, view);
	}
}

static void clear(struct analysis *analysis)
{
	keyed__clear(&((struct fluctuation *)analysis)->pools);
	by_id__clear(&((struct fluctuation *)analysis)->first_pool);
}

struct analysis *fluctuation__new(void)
{
	struct fluctuation *fluctuation = xcalloc(1, sizeof(*fluctuation));

	fluctuation->analysis = (struct analysis){ .listener = { .block_opened = block_opened,
								 .block_ended = block_ended,
								 .step_began = step_began,
								 .step_ended = step_ended },
						   .show = show,
						   .clear = clear };
	return &fluctuation->analysis;
}
