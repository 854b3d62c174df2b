/* The stream has the sums at the end and at each peak. This adds those at the moment asked for. */
#include "analysis/usage.h"

#include <stdlib.h>

#include "analysis/owners.h"
#include "util/mem.h"

struct usage {
	struct analysis analysis;
	struct by_id pools, origins; /* a tally for each */
};

static struct tally *then(struct by_id *tallies, uint64_t id)
{
	return by_id__at(tallies, id, sizeof(struct tally));
}

static uint64_t at_ns(const struct usage *usage)
{
	return moment__ns(&usage->analysis.question->at, usage->analysis.stream);
}

/* Nothing is known of a moment that the stream has not reached. */
static bool has_reached_it(const struct usage *usage)
{
	return usage->analysis.question->at.is_set &&
	       at_ns(usage) <= usage->analysis.stream->now_ns;
}

static void block_opened(struct listener *listener, const struct block *block)
{
	struct usage *usage = (struct usage *)listener;

	if (block->start_ns > at_ns(usage))
		return;
	tally__add(then(&usage->pools, block->origin->pool->id), block);
	tally__add(then(&usage->origins, block->origin->id), block);
}

static void block_ended(struct listener *listener, const struct block *block,
			enum block_state state, uint64_t time_ns)
{
	struct usage *usage = (struct usage *)listener;

	if (time_ns > at_ns(usage) || (time_ns == at_ns(usage) && is_never_freed(state)))
		return;
	tally__remove(then(&usage->pools, block->origin->pool->id), block);
	tally__remove(then(&usage->origins, block->origin->id), block);
}

/* Programs have always had `live_bytes` with what exited processes left. People get two columns, so
 * that what is live is never more than the peak.
 */
static void show_pool(struct usage *usage, const struct pool *pool, struct view *view)
{
	const struct sums *sums = &pool->sums;
	const struct tally *at = then(&usage->pools, pool->id);
	struct tally live = view->is_for_programs ? sums__never_freed(sums) : sums__live(sums);

	view__row(view);
	view__pool(view, pool);
	view__number(view, "blocks", CELL_COUNT, tally__blocks(&sums->allocated));
	view__number(view, "peak_bytes", CELL_BYTES, sums->peak.bytes);
	view__caveat(view, "peak_error_bytes", CELL_BYTES, margin_of_error(sums->peak.variance));
	view__number(view, "peak_time_ns", CELL_TIME, sums->peak_ns);
	view__number(view, "live_bytes", CELL_BYTES, live.bytes);
	view__caveat(view, "live_error_bytes", CELL_BYTES, margin_of_error(live.variance));
	view__number(view, "live_blocks", CELL_COUNT, tally__blocks(&live));
	view__caveat(view, "left_at_exit_bytes", CELL_BYTES, sums->left.bytes);
	view__maybe(view, "at_bytes", CELL_BYTES, at->bytes, has_reached_it(usage));
	view__caveat(view, "at_error_bytes", CELL_BYTES,
		     has_reached_it(usage) ? margin_of_error(at->variance) : 0);
	view__caveat(view, "unknown_bytes", CELL_BYTES, sums->unknown.bytes);
	view__caveat(view, "unknown_blocks", CELL_COUNT, tally__blocks(&sums->unknown));
	view__caveat(view, "lost", CELL_COUNT, stream__lost_in(usage->analysis.stream, pool));
}

static void show(struct analysis *analysis, struct view *view)
{
	size_t count;
	const struct pool **pools = stream__sorted_pools(analysis->stream, &count);

	view__whole_table(view, "pools", "Pools (one may lie inside another: do not add them up)");
	for (size_t i = 0; i < count; i++)
		show_pool((struct usage *)analysis, pools[i], view);
	free(pools);
}

static int compare_shares(const void *left, const void *right)
{
	const struct share *a = *(void *const *)left, *b = *(void *const *)right;

	return compare_pools(a->origin->pool, b->origin->pool) ?:
		       ORDER(b->tally.bytes, a->tally.bytes)   ?:
								 ORDER(a->origin->id, b->origin->id);
}

static void add_share(struct usage *usage, struct keyed *shares, const struct origin *origin)
{
	struct tally tally = usage->analysis.question->at.is_set ?
				     *then(&usage->origins, origin->id) :
				     origin__at_peak(origin);
	struct share *share;

	if (!tally.bytes || (usage->analysis.question->at.is_set && !has_reached_it(usage)))
		return;
	share = keyed__at(shares, origin->pool->id, (uintptr_t)origin->stack,
			  (uintptr_t)origin->owner, sizeof(*share));
	share->origin = share->origin ?: origin;
	tally__merge(&share->tally, &tally);
}

void usage__show_holders(struct analysis *analysis, struct view *view)
{
	const struct pool *pool = NULL;
	struct keyed shares = { 0 };

	for_each_process(process, analysis->stream)
		for_each_item(const struct origin, origin, &process->origins)
			add_share((struct usage *)analysis, &shares, origin);
	keyed__sort(&shares, compare_shares);
	view__table(view, "holders",
		    analysis->question->at.is_set ? "Holders at the time asked for" :
						    "Holders at each pool's peak");
	for_each_item(const struct share, share, &shares) {
		if (share->origin->pool != pool)
			view__next_group(view);
		pool = share->origin->pool;
		if (!view__row(view))
			continue;
		view__pool(view, pool);
		show_tally(view, &share->tally);
		view__caveat(view, "lost", CELL_COUNT, stream__lost_in(analysis->stream, pool));
		view__text(view, "owner", share->origin->owner);
		view__stack(view, share->origin->stack);
	}
	owners__show(&shares, view);
	keyed__clear(&shares);
}

static void clear(struct analysis *analysis)
{
	by_id__clear(&((struct usage *)analysis)->pools);
	by_id__clear(&((struct usage *)analysis)->origins);
}

struct analysis *usage__new(struct stream *stream, const struct question *question)
{
	struct analysis model = { .show = show, .clear = clear };

	if (question->at.is_set)
		model.listener = (struct listener){ .block_opened = block_opened,
						    .block_ended = block_ended };
	return analysis__new(model, sizeof(struct usage), stream, question);
}
