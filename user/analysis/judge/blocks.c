/* Clues from the probes: what each stack has allocated and not freed. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "analysis/judge/trial.h"
#include "util/mem.h"

/* Fewer windows with a surviving block may be chance. */
#define MIN_WINDOWS 4
/* One buffer that is replaced by ever larger ones hardly ever shrinks. */
#define REGROWTH_MARGIN 20
/* A stack that holds this many times the usual for its line is something else, such as weights. */
#define OUTLIER 8

/* The stacks of one line of code that are no leak by themselves. */
struct site {
	const struct series **members;
	size_t count;
	uint64_t life_ns; /* the longest on its stacks that hold nothing now */
};

static struct lives lives_of(const struct trial *trial, const struct series *series)
{
	struct lives lives = series->lives;

	if (!trial->work.has_exited)
		lives__merge(&lives, &series->latest_lives);
	return lives;
}

/* The age up to which this stack's blocks get freed, leaving out a few that lived longer. */
static uint64_t settling_time(const struct trial *trial, const struct series *series)
{
	const struct lives lives = lives_of(trial, series);
	size_t class = LIFE_CLASSES;
	double longer = 0;

	while (class && (longer += lives.classes[class - 1]) < fmax(series->blocks / 8, 1))
		class --;
	return MIN(lives.longest_ns, 1ULL << (SHORTEST_LIFE_BITS + class));
}

static bool frees_old_blocks(const struct trial *trial, const struct series *series,
			     const struct trend *trend)
{
	const struct lives lives = lives_of(trial, series);
	double old_frees = 0;

	for (size_t i = 0; i < LIFE_CLASSES; i++)
		if (1ULL << (SHORTEST_LIFE_BITS + i + 1) > trend->duration_ns / 2)
			old_frees += lives.classes[i];
	/* A cache that has just filled up has freed few as yet, but has stopped growing. */
	return settling_time(trial, series) > (trend->end_ns - series->curve.start_ns) / 3 ||
	       (old_frees > 2 && lives.longest_ns > trend->duration_ns / 2 && !trend->is_growing);
}

static struct trend trend_of(const struct trial *trial, const struct curve *curve, uint64_t end_ns,
			     uint64_t settling_ns)
{
	struct history history = history__of_curves(&curve, 1, end_ns);

	history.settling_ns = settling_ns;
	return history__trend(&history, &trial->work);
}

static bool is_windowed(const struct trial *trial, const struct series *series)
{
	return trial->signs->pauses && (series->estimate.windows || series->estimate.bytes);
}

static void add_blocks(struct clue *clue, const struct series *series, bool is_first)
{
	const struct survivors *left = &series->survivors;
	struct suspect *suspect = &clue->suspect;
	const char *owner = series->has_many_owners ? NULL : series->origin->owner;
	uint64_t newest_ns = left->end_ns - left->last_start_ns;

	suspect->bytes += left->tally.bytes + series->estimate.bytes;
	suspect->blocks += tally__blocks(&left->tally) + series->estimate.blocks;
	suspect->unknown_bytes +=
		series->unknown_bytes - MIN(series->unknown_bytes, series->estimate.bytes);
	suspect->owner = is_first || suspect->owner == owner ? owner : NULL;
	suspect->oldest_ns = MAX(suspect->oldest_ns, left->end_ns - left->first_start_ns);
	suspect->newest_ns = is_first ? newest_ns : MIN(suspect->newest_ns, newest_ns);
	clue->age_sum += left->age_sum;
	clue->variance += left->tally.variance;
}

/* Seen from an attach, a full cache that replaces its old blocks one by one seems to grow. */
static bool may_be_turnover(const struct trial *trial, const struct clue *clue)
{
	const struct turnover *turnover =
		keyed__find(&trial->signs->turnovers, (uintptr_t)clue->type, 0, 0);
	const struct trend *trend = &clue->trend;

	return turnover && turnover->last_ns >= trend->since_ns + trend->duration_ns / 4 * 3 &&
	       4 * turnover->frees >= 3 * clue->suspect.blocks && clue->suspect.blocks;
}

static struct clue *add_clue(struct trial *trial, const struct series *const *members, size_t count,
			     const struct trend *trend)
{
	const struct origin *origin = members[0]->origin;
	const struct type *type = origin->pool->type;
	bool is_heap =
		type->is_on_host && type->role == ROLE_NONE && !strncmp(type->name, "LIBC", 4);
	struct clue *clue = trial__add(trial, FROM_BLOCKS, type, origin->pool->device, trend,
				       is_heap ? MIN_HEAP_BYTES : 0);
	struct suspect *suspect = &clue->suspect;
	const uint64_t *segments = table__get(&trial->signs->segments, origin->id);

	suspect->what = type->role == ROLE_TENSORS ? "tensors" : "blocks";
	suspect->pool = origin->pool;
	suspect->stack = origin->stack;
	suspect->bytes = 0;
	clue->origin = origin;
	for (size_t i = 0; i < count; i++) {
		add_blocks(clue, members[i], !i);
		clue->is_partial |= members[i]->is_sampled || is_windowed(trial, members[i]);
	}

	clue->is_segments = segments && 2 * *segments >= origin->sums.allocated.samples;
	clue->is_unsure = clue->is_partial || may_be_turnover(trial, clue);
	if (trial->work.has_exited && suspect->bytes + suspect->unknown_bytes < trend->level) {
		suspect->bytes = trend->level;
		suspect->blocks = 0;
		SAY(clue->suspect.remark, "only the exit of the process freed it");
	}
	return clue;
}

/* Windows catch a few blocks each, so their estimate is too rough for the usual test. */
static struct trend windowed_trend(const struct trial *trial, const struct series *series)
{
	struct trend trend = trial__trend(trial, &series->curve);

	if (trend.shape == SHAPE_UNEVEN && trend.is_growing && trend.duration_ns >= MIN_LEAK_NS)
		trend.shape = SHAPE_STEADY;
	if (trend.shape == SHAPE_STEADY && series->estimate.windows < MIN_WINDOWS)
		trend.shape = SHAPE_UNEVEN;
	/* It also stands still while the probes are off. */
	if (trend.shape == SHAPE_LEVELLED)
		trend.shape = SHAPE_RECENT;
	return trend;
}

/* Returns whether the stretch before a loss shows a leak, and nothing longer has been seen since.
 */
static bool judge_before_loss(struct trial *trial, const struct series *series)
{
	const struct curve *curve = series->before_loss;
	uint64_t end_ns = series->before_loss_end_ns;
	struct trend trend;
	struct clue *clue;

	if (!curve || (trial->work.end_ns - end_ns > end_ns - curve->start_ns))
		return false;
	trend = trend_of(trial, curve, end_ns, settling_time(trial, series));
	if (trend.shape != SHAPE_STEADY || frees_old_blocks(trial, series, &trend))
		return false;
	trend.is_growing |= trend.has_paused;
	clue = add_clue(trial, &series, 1, &trend);
	clue->suspect.is_growing = trend.is_growing;
	SAY(clue->suspect.remark, "then records were lost");
	return true;
}

static void judge_turning(struct trial *trial, const struct series *series)
{
	struct trend trend = trial__trend(trial, &series->curve);
	struct clue *clue = add_clue(trial, &series, 1, &trend);

	clue__rule(clue, trend.shape >= SHAPE_BRIEF && trend.is_growing ? VERDICT_UNDECIDED :
									  VERDICT_CACHE);
	SAY(clue->suspect.remark, "its old blocks do get freed, after up to %.1f s",
	    SECONDS(lives_of(trial, series).longest_ns));
}

static struct trend own_trend(const struct trial *trial, const struct series *series)
{
	const struct survivors *left = &series->survivors;
	const struct curve *curve = &series->curve;
	struct history history;

	if (is_windowed(trial, series))
		return windowed_trend(trial, series);
	history = history__of_curves(&curve, 1, trial->work.end_ns);
	history.settling_ns = settling_time(trial, series);
	/* If no live block is much older than the freed ones were, all may be in use. */
	if (left->end_ns && left->end_ns - left->first_start_ns < 2 * history.settling_ns)
		history.margin = REGROWTH_MARGIN;
	return history__trend(&history, &trial->work);
}

/* Returns false if it is left for its site. */
static bool judge_alone(struct trial *trial, const struct series *series)
{
	struct trend trend;

	if (judge_before_loss(trial, series))
		return true;
	if (!series->curve.value &&
	    !(trial->work.has_exited && series->latest_lives.longest_ns >> SHORTEST_LIFE_BITS))
		return true;
	trend = own_trend(trial, series);
	if (trend.shape == SHAPE_FLAT &&
	    (series->lives.longest_ns || series->latest_lives.longest_ns))
		return true;
	if (!is_windowed(trial, series) && trend.shape != SHAPE_FLAT &&
	    frees_old_blocks(trial, series, &trend))
		judge_turning(trial, series);
	else if (trend.shape == SHAPE_STEADY)
		add_clue(trial, &series, 1, &trend);
	else
		return false;
	return true;
}

static int compare_members(const void *left, const void *right)
{
	const struct series *a = *(void *const *)left, *b = *(void *const *)right;

	return ORDER(b->curve.value, a->curve.value) ?: ORDER(a->index, b->index);
}

static void judge_members(struct trial *trial, const struct series *const *members, size_t count,
			  uint64_t life_ns)
{
	for_each_in(const struct series, series, members, count) {
		const struct trend own = own_trend(trial, series);
		const struct survivors *left = &series->survivors;

		if (own.shape >= SHAPE_UNEVEN ||
		    (series->curve.value &&
		     (!life_ns || !left->end_ns || left->end_ns - left->first_start_ns > life_ns)))
			add_clue(trial, &series, 1, &own);
	}
}

/* One leak may be spread over many stacks, such as those of generated code, with a block each. */
static void judge_site(struct trial *trial, const struct series **members, size_t count,
		       uint64_t life_ns)
{
	const struct curve **curves = xcalloc(count, sizeof(void *));
	struct history history = { 0 };
	size_t outliers = 0, curve_count = 0;
	uint64_t settling_ns = life_ns;
	struct trend trend;

	qsort(members, count, sizeof(void *), compare_members);
	while (members[count / 2]->curve.value &&
	       members[outliers]->curve.value / OUTLIER > members[count / 2]->curve.value &&
	       own_trend(trial, members[outliers]).shape <= SHAPE_IDLE)
		outliers++;
	for_each_in(const struct series, series, members + outliers, count - outliers) {
		settling_ns = MAX(settling_ns, settling_time(trial, series));
		if (series->curve.width_ns)
			curves[curve_count++] = &series->curve;
	}
	if (curve_count > 1)
		history = history__of_curves(curves, curve_count, trial->work.end_ns);
	history.settling_ns = settling_ns;
	trend = history__trend(&history, &trial->work);
	if (trend.shape >= SHAPE_BRIEF)
		add_clue(trial, members + outliers, count - outliers, &trend);
	judge_members(trial, members, trend.shape >= SHAPE_BRIEF ? outliers : count, life_ns);
	free(curves);
}

void trial__judge_blocks(struct trial *trial)
{
	struct keyed sites = { 0 };
	size_t count;
	struct series *all = growth__as_ended(trial->growth, trial->process, &count);

	for (const struct series *series = all; series < all + count; series++) {
		const struct origin *origin = series->origin;
		struct site *site;
		bool is_done = judge_alone(trial, series);

		if (is_done && series->curve.value)
			continue;
		site = keyed__at(&sites, origin->pool->id, stack__site(origin->stack),
				 origin->stack ? 0 : (uintptr_t)origin->owner, sizeof(*site));
		if (is_done) {
			site->life_ns = MAX(site->life_ns, lives_of(trial, series).longest_ns);
			continue;
		}
		site->members = array_grow(site->members, site->count, sizeof(void *));
		site->members[site->count++] = series;
	}
	for_each_item(struct site, site, &sites) {
		if (site->count)
			judge_site(trial, site->members, site->count,
				   MIN(site->life_ns + site->life_ns / 2,
				       (trial->work.end_ns - trial->work.start_ns) / 4));
		free(site->members);
	}
	keyed__clear(&sites);
	free(all);
}
