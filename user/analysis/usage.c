/* The holders at the peak come from one pass. Each new peak starts an epoch, and a holder saves its
 * amount only when it first changes in that epoch: until then, what it has is what it had.
 */
#include "analysis/usage.h"

#include <stdlib.h>
#include <string.h>

#include "analysis/owners.h"
#include "util/mem.h"

struct pool {
	const struct saved_pool *saved;
	struct tally all, held, peak, live, unknown, at;
	uint64_t peak_ns, epoch;
	uint64_t lost;
};

struct holder {
	const struct saved_site *site;
	struct tally held, then;
	uint64_t epoch;
};

/* That a process has blocks in a pool. */
struct member {
	uint64_t process, pool;
};

struct usage {
	struct analysis analysis;
	struct by_id pools, holders;
	struct by_id lost;	/* by process; 0 for no single one */
	struct by_id last_pool; /* by process, which spares most look-ups in `members` */
	struct keyed members;
	size_t pool_count, holder_count;
};

static struct pool *pool_at(struct usage *usage, uint64_t id)
{
	return by_id__at(&usage->pools, id - 1, sizeof(struct pool));
}

static uint64_t *lost_by(struct usage *usage, uint64_t process)
{
	return by_id__at(&usage->lost, process, sizeof(uint64_t));
}

static uint64_t at_ns(const struct usage *usage)
{
	return moment__ns(&usage->analysis.question->at, usage->analysis.totals);
}

static void settle(struct holder *holder, const struct pool *pool)
{
	if (holder->epoch != pool->epoch)
		holder->then = holder->held;
	holder->epoch = pool->epoch;
}

static struct holder *holder_of(struct usage *usage, const struct saved_site *site)
{
	struct holder *holder = by_id__at(&usage->holders, site->id - 1, sizeof(*holder));

	holder->site = site;
	if (site->id > usage->holder_count)
		usage->holder_count = site->id;
	if (!usage->analysis.question->at.is_set)
		settle(holder, pool_at(usage, site->pool->id));
	return holder;
}

static void on_pool(struct listener *listener, const struct saved_pool *saved)
{
	struct usage *usage = (struct usage *)listener;

	pool_at(usage, saved->id)->saved = saved;
	usage->pool_count++;
}

static void block_opened(struct listener *listener, const struct saved_block *block)
{
	struct usage *usage = (struct usage *)listener;
	const struct member member = { block->process->id, block->site->pool->id };
	uint64_t *last_pool = by_id__at(&usage->last_pool, member.process, sizeof(*last_pool));
	struct pool *pool = pool_at(usage, member.pool);

	if (*last_pool != member.pool)
		*(struct member *)keyed__at(&usage->members, member.process, member.pool, 0,
					    sizeof(member)) = member;
	*last_pool = member.pool;
	tally__add(&holder_of(usage, block->site)->held, block);
	tally__add(&pool->all, block);
	tally__add(&pool->held, block);
	if (pool->held.bytes > pool->peak.bytes || !pool->epoch) {
		pool->peak = pool->held;
		pool->peak_ns = block->start_ns;
		pool->epoch++;
	}
}

static void block_ended(struct listener *listener, const struct saved_block *block,
			enum block_state state, uint64_t time_ns)
{
	struct usage *usage = (struct usage *)listener;
	struct pool *pool = pool_at(usage, block->site->pool->id);
	struct holder *holder = holder_of(usage, block->site);
	uint64_t at = at_ns(usage);

	tally__remove(&holder->held, block);
	tally__remove(&pool->held, block);
	if (state != BLOCK_FREED)
		tally__add(state == BLOCK_LIVE ? &pool->live : &pool->unknown, block);
	if (usage->analysis.question->at.is_set && block->start_ns <= at &&
	    (at < time_ns || (at == time_ns && state == BLOCK_LIVE))) {
		tally__add(&holder->then, block);
		tally__add(&pool->at, block);
	}
}

static void on_loss(struct listener *listener, const struct saved_loss *loss)
{
	*lost_by((struct usage *)listener, loss->process ? loss->process->id : 0) += loss->count;
}

uint64_t usage__lost(struct analysis *analysis, const struct saved_pool *pool)
{
	struct usage *usage = (struct usage *)analysis;

	return pool->id ? pool_at(usage, pool->id)->lost : analysis->totals->lost;
}

static int compare_pool_rows(const void *left, const void *right)
{
	return compare_pools(((const struct pool *)left)->saved,
			     ((const struct pool *)right)->saved);
}

static void show_pool(const struct usage *usage, const struct pool *pool, struct view *view)
{
	bool has_at = usage->analysis.question->at.is_set;

	view__row(view);
	view__pool(view, pool->saved);
	view__number(view, "blocks", CELL_COUNT, tally__blocks(&pool->all));
	view__number(view, "peak_bytes", CELL_BYTES, pool->peak.bytes);
	view__caveat(view, "peak_error_bytes", CELL_BYTES, tally__error(&pool->peak));
	view__number(view, "peak_time_ns", CELL_TIME, pool->peak_ns);
	view__number(view, "live_bytes", CELL_BYTES, pool->live.bytes);
	view__caveat(view, "live_error_bytes", CELL_BYTES, tally__error(&pool->live));
	view__number(view, "live_blocks", CELL_COUNT, tally__blocks(&pool->live));
	view__maybe(view, "at_bytes", CELL_BYTES, pool->at.bytes, has_at);
	view__caveat(view, "at_error_bytes", CELL_BYTES, tally__error(&pool->at));
	view__caveat(view, "unknown_bytes", CELL_BYTES, pool->unknown.bytes);
	view__caveat(view, "unknown_blocks", CELL_COUNT, tally__blocks(&pool->unknown));
	view__caveat(view, "lost", CELL_COUNT, pool->lost);
}

static void show(struct analysis *analysis, struct view *view)
{
	struct usage *usage = (struct usage *)analysis;
	struct pool *sorted = xcalloc(usage->pool_count, sizeof(*sorted));

	for (size_t i = 0; i < usage->members.count; i++) {
		const struct member *member = usage->members.items[i];

		pool_at(usage, member->pool)->lost += *lost_by(usage, member->process);
	}
	for (size_t i = 0; i < usage->pool_count; i++) {
		pool_at(usage, i + 1)->lost += *lost_by(usage, 0);
		sorted[i] = *pool_at(usage, i + 1);
	}
	qsort(sorted, usage->pool_count, sizeof(*sorted), compare_pool_rows);
	view__whole_table(view, "pools", "Pools (one may lie inside another: do not add them up)");
	for (size_t i = 0; i < usage->pool_count; i++)
		show_pool(usage, &sorted[i], view);
	free(sorted);
}

static int compare_shares(const void *left, const void *right)
{
	const struct share *a = left, *b = right;

	return compare_pools(a->site->pool, b->site->pool)   ?:
		       ORDER(b->tally.bytes, a->tally.bytes) ?:
							       ORDER(a->site->id, b->site->id);
}

void usage__show_holders(struct analysis *analysis, struct view *view)
{
	struct usage *usage = (struct usage *)analysis;
	struct share *shares = xcalloc(usage->holder_count, sizeof(*shares));
	bool has_at = analysis->question->at.is_set;
	size_t count = 0;

	for (size_t i = 0; i < usage->holder_count; i++) {
		const struct holder *holder =
			holder_of(usage, ((struct holder *)usage->holders.items)[i].site);

		if (holder->then.bytes)
			shares[count++] = (struct share){ holder->site, holder->then };
	}
	qsort(shares, count, sizeof(*shares), compare_shares);
	view__table(view, "holders",
		    has_at ? "Holders at the time asked for" : "Holders at each pool's peak");
	for (size_t i = 0; i < count; i++) {
		const struct saved_site *site = shares[i].site;

		if (i && site->pool != shares[i - 1].site->pool)
			view__next_group(view);
		if (!view__row(view))
			continue;
		view__pool(view, site->pool);
		show_tally(view, &shares[i].tally);
		view__caveat(view, "lost", CELL_COUNT, usage__lost(analysis, site->pool));
		view__text(view, "owner", site->owner);
		view__stack(view, site->stack);
	}
	owners__show(shares, count, view);
	free(shares);
}

static void clear(struct analysis *analysis)
{
	struct usage *usage = (struct usage *)analysis;

	by_id__clear(&usage->pools);
	by_id__clear(&usage->holders);
	by_id__clear(&usage->lost);
	by_id__clear(&usage->last_pool);
	keyed__clear(&usage->members);
}

struct analysis *usage__new(void)
{
	struct usage *usage = xcalloc(1, sizeof(*usage));

	usage->analysis = (struct analysis){ .listener = { .pool = on_pool,
							   .block_opened = block_opened,
							   .block_ended = block_ended,
							   .loss = on_loss },
					     .show = show,
					     .clear = clear };
	return &usage->analysis;
}
