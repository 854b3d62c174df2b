/* Each process is judged on its own: the blocks that short-lived processes leave to
 * the system must not add up to a leak. The verdicts on one stack are then merged.
 */
#include "analysis/suspects.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/curve.h"
#include "trace/sums.h"
#include "util/text.h"
#include "util/clock.h"
#include "util/mem.h"

/* Shorter growth cannot be told from a warm-up. A trace of ten seconds has room for this. */
#define MIN_LEAK_NS (7 * NS_PER_SECOND)

/* A pool that tells how much it has taken from the driver. */
struct reserve {
	const struct pool *pool;
	struct curve reserved, most_used;
	uint64_t used;
};

/* Frees of blocks older than the trace. */
struct turnover {
	uint64_t frees, last_ns;
};

/* What events tell of a process, beside its blocks. */
struct signs {
	struct keyed reserves, turnovers;
};

/* One process, as if it had ended. */
struct trial {
	const struct process *process;
	const struct signs *signs;
	uint64_t end_ns, last_allocation_ns;
	struct series *series;
	struct suspect *suspects; /* one for each series; without a pool if it is none */
	size_t count;
	struct keyed surviving_blocks; /* by type */
	struct keyed *merged;
};

struct merged {
	struct suspect suspect;
	struct tally left;
	double age_sum;
};

struct suspects {
	struct listener listener;
	struct stream *stream;
	struct growth growth;
	struct by_id signs;  /* by process */
	struct keyed exited; /* the merged verdicts on those */
	struct suspect *ranked;
	struct conclusion conclusion;
};

const char *verdict__name(enum verdict verdict)
{
	static const char *const names[] = { "leak", "fragmentation", "undecided", "cache",
					     "warm-up" };

	return names[verdict];
}

static double seconds(uint64_t ns)
{
	return (double)ns / NS_PER_SECOND;
}

static struct signs *signs_of(struct suspects *suspects, const struct process *process)
{
	return by_id__at(&suspects->signs, process->id, sizeof(struct signs));
}

static void note_reserve(struct suspects *suspects, const struct event *event,
			 const struct type *type, const char *reserved_key, const char *used_key)
{
	uint64_t reserved, used;
	struct reserve *reserve;

	if (!attr_list__number(&event->attrs, reserved_key, &reserved) ||
	    !attr_list__number(&event->attrs, used_key, &used))
		return;
	reserve = keyed__at(&signs_of(suspects, event->process)->reserves, (uintptr_t)type,
			    (uint64_t)event->device, 0, sizeof(*reserve));
	reserve->pool = reserve->pool ?:
					stream__pool(suspects->stream, type,
						     memory_device(event->device, type, NULL));
	reserve->used = used;
	curve__set(&reserve->reserved, event->time_ns, reserved);
	curve__set(&reserve->most_used, event->time_ns,
		   used > reserve->most_used.value ? used : reserve->most_used.value);
}

static void on_event(struct listener *listener, const struct event *event)
{
	struct suspects *suspects = (struct suspects *)listener;
	const char *pool =
		event->kind == EVENT_SNAPSHOT ? attr_list__text(&event->attrs, "pool") : NULL;

	if (event->block) {
		note_reserve(suspects, event, event->block->origin->pool->type, "total", "used");
	} else if (pool) {
		note_reserve(suspects, event, catalog__type(&suspects->stream->catalog, pool),
			     "reserved", "allocated");
	} else if (event->kind == EVENT_FREE) {
		struct turnover *turnover =
			keyed__at(&signs_of(suspects, event->process)->turnovers,
				  (uintptr_t)event->type, 0, 0, sizeof(*turnover));

		turnover->frees++;
		turnover->last_ns = event->time_ns;
	}
}

static double *surviving_blocks(struct trial *trial, const struct series *series)
{
	return keyed__at(&trial->surviving_blocks, (uintptr_t)series->origin->pool->type, 0, 0,
			 sizeof(double));
}

/* Seen from an attach, a full cache that replaces its old blocks one by one seems to grow. */
static bool is_turnover(struct trial *trial, const struct series *series, uint64_t growth_ns)
{
	const struct turnover *turnover =
		keyed__find(&trial->signs->turnovers, (uintptr_t)series->origin->pool->type, 0, 0);
	double frees = turnover ? (double)turnover->frees : 0;
	double blocks = series->survivors.tally.blocks;

	return turnover && turnover->last_ns + growth_ns / 4 >= series->survivors.end_ns &&
	       frees >= 0.75 * blocks &&
	       (frees <= blocks / 0.75 || frees >= 0.75 * *surviving_blocks(trial, series));
}

/* Blocks that live long but not for ever pile up at first, as a leak's do. */
static bool frees_old_blocks(const struct series *series, uint64_t growth_ns)
{
	double old_frees = 0;

	for (size_t i = life_class(growth_ns / 5); i < LIFE_CLASSES; i++)
		old_frees += series->lives[i];
	return old_frees > 2 && old_frees >= series->survivors.tally.blocks / 2;
}

static void judge_growth(struct trial *trial, const struct series *series,
			 const struct trend *trend)
{
	struct suspect *suspect = &trial->suspects[series->index];
	char bytes[BYTES_TEXT_SIZE];
	const char *ending = "and was still growing at the end";

	suspect->verdict = VERDICT_LEAK;
	if (is_turnover(trial, series, trend->duration_ns)) {
		suspect->verdict = VERDICT_CACHE;
		ending =
			"but about as many blocks from before the trace were freed; trace for longer";
	} else if (trend->duration_ns < MIN_LEAK_NS) {
		suspect->verdict = VERDICT_WARM_UP;
		ending = "too briefly to tell a leak from a warm-up; trace for 10 s or more";
	} else if (frees_old_blocks(series, trend->duration_ns)) {
		suspect->verdict = VERDICT_CACHE;
		ending = "but its old blocks do get freed; trace for longer";
	}
	suspect->is_growing = true;
	snprintf(suspect->evidence, EVIDENCE_SIZE, "grew steadily by %s over %.1f s, %s",
		 format_bytes(bytes, trend->bytes), seconds(trend->duration_ns), ending);
}

static void judge_level(struct trial *trial, const struct series *series, const struct trend *trend)
{
	struct suspect *suspect = &trial->suspects[series->index];
	uint64_t covered_ns = series->survivors.end_ns - trial->process->start_ns;
	char bytes[BYTES_TEXT_SIZE];

	suspect->verdict =
		trend->duration_ns <= covered_ns / 6 || trend->duration_ns < NS_PER_SECOND ?
			VERDICT_WARM_UP :
			VERDICT_CACHE;
	snprintf(suspect->evidence, EVIDENCE_SIZE,
		 "came close to %s in %.1f s, and did not grow steadily in the %.1f s since",
		 format_bytes(bytes, trend->bytes), seconds(trend->duration_ns),
		 seconds(series->survivors.end_ns - series->curve.start_ns - trend->duration_ns));
}

/* Leaves the suspect without a pool if the blocks are merely in use. */
static void judge(struct trial *trial, struct series *series)
{
	uint64_t end_ns = series->survivors.end_ns, busy_ns = trial->last_allocation_ns;
	uint64_t oldest_ns = end_ns - series->survivors.first_start_ns;
	struct trend trend;

	/* A short lull of the whole process, as when its load stops first, is no levelling off. */
	if (busy_ns < end_ns && end_ns - busy_ns <= (busy_ns - series->curve.start_ns) / 4)
		end_ns = busy_ns;
	trend = curve__trend(&series->curve, end_ns);
	if (trend.has_emptied && oldest_ns <= series->longest_life_ns)
		return;
	trial->suspects[series->index] = (struct suspect){
		.pool = series->origin->pool,
		.stack = series->origin->stack,
		.owner = series->has_many_owners ? NULL : series->origin->owner,
		.unknown_bytes = series->unknown_bytes,
		.bytes_per_second =
			trend.duration_ns ? (double)trend.bytes / seconds(trend.duration_ns) : 0,
		.oldest_ns = oldest_ns,
		.newest_ns = series->survivors.end_ns - series->survivors.last_start_ns,
	};
	if (trend.is_steady)
		judge_growth(trial, series, &trend);
	else
		judge_level(trial, series, &trend);
}

static int compare_verdicts(const struct suspect *a, const struct suspect *b)
{
	if (a->verdict <= VERDICT_FRAGMENTATION || b->verdict <= VERDICT_FRAGMENTATION)
		return ORDER(a->verdict, b->verdict);
	return ORDER(b->is_growing, a->is_growing);
}

static void merge(struct keyed *all, const struct suspect *suspect, const struct tally *left,
		  double age_sum)
{
	struct merged *merged =
		keyed__at(all, 2 * suspect->pool->id + (suspect->verdict == VERDICT_FRAGMENTATION),
			  (uintptr_t)suspect->stack, suspect->stack ? 0 : (uintptr_t)suspect->owner,
			  sizeof(*merged));
	struct suspect *into = &merged->suspect, before = *into;
	int order = before.pool ? compare_verdicts(suspect, &before) : -1;

	tally__merge(&merged->left, left);
	merged->age_sum += age_sum;
	if (order < 0)
		*into = *suspect;
	if (!before.pool)
		return;
	if (!order)
		into->bytes_per_second += suspect->bytes_per_second;
	into->owner = before.owner == suspect->owner ? before.owner : NULL;
	into->unknown_bytes = before.unknown_bytes + suspect->unknown_bytes;
	into->oldest_ns =
		before.oldest_ns > suspect->oldest_ns ? before.oldest_ns : suspect->oldest_ns;
	into->newest_ns =
		before.newest_ns < suspect->newest_ns ? before.newest_ns : suspect->newest_ns;
}

static bool has_leak_in(const struct trial *trial, const struct pool *pool)
{
	for (size_t i = 0; i < trial->count; i++)
		if (trial->suspects[i].pool == pool && trial->suspects[i].verdict == VERDICT_LEAK)
			return true;
	return false;
}

/* A pool's growth, at @rate, shows again in the driver's blocks under it, which are not the cause.
 */
static void excuse_segments(struct trial *trial, const struct pool *pool, double rate)
{
	for (struct suspect *suspect = trial->suspects; suspect < trial->suspects + trial->count;
	     suspect++) {
		if (!suspect->pool || suspect->verdict != VERDICT_LEAK || suspect->pool == pool ||
		    suspect->pool->type->role != ROLE_DRIVER ||
		    suspect->pool->device != pool->device ||
		    suspect->bytes_per_second < 0.75 * rate ||
		    suspect->bytes_per_second > rate / 0.75)
			continue;
		suspect->verdict = VERDICT_CACHE;
		snprintf(suspect->evidence, EVIDENCE_SIZE,
			 "grows as fast as a pool on this device reserves: these are likely its "
			 "segments, and the cause is listed under the pool");
	}
}

static void judge_reserve(struct trial *trial, struct reserve reserve)
{
	struct trend trend = curve__trend(&reserve.reserved, trial->end_ns);
	uint64_t since_ns = trial->end_ns - trend.duration_ns / 8 * 7;
	uint64_t reserved = reserve.reserved.value, used_growth, reserved_growth;
	struct suspect suspect = { VERDICT_FRAGMENTATION, .is_growing = true,
				   .pool = reserve.pool };
	char text[2][BYTES_TEXT_SIZE];
	bool is_fragmented;

	if (!trend.is_steady || trend.duration_ns < MIN_LEAK_NS)
		return;
	curve__set(&reserve.most_used, trial->end_ns, reserve.most_used.value);
	used_growth = reserve.most_used.value - curve__floor(&reserve.most_used, since_ns);
	reserved_growth = reserved - curve__floor(&reserve.reserved, since_ns);
	suspect.bytes_per_second = (double)trend.bytes / seconds(trend.duration_ns);
	is_fragmented = used_growth <= reserved_growth / 4 && reserved > reserve.used;
	if (is_fragmented || has_leak_in(trial, reserve.pool))
		excuse_segments(trial, reserve.pool, suspect.bytes_per_second);
	if (!is_fragmented)
		return;
	snprintf(suspect.evidence, EVIDENCE_SIZE,
		 "over %.1f s the pool reserved %s more, while the most in use grew by %s",
		 seconds(trial->end_ns - since_ns), format_bytes(text[0], reserved_growth),
		 format_bytes(text[1], used_growth));
	merge(trial->merged, &suspect, &(struct tally){ .bytes = reserved - reserve.used }, 0);
}

/* Works on copies, so the process may go on. */
static void judge_process(struct suspects *suspects, const struct process *process,
			  struct keyed *merged)
{
	struct trial trial = { process, signs_of(suspects, process),
			       process->end_ns ?: suspects->stream->now_ns,
			       growth__of(&suspects->growth, process)->last_allocation_ns,
			       .merged = merged };

	trial.series = growth__as_ended(&suspects->growth, process, &trial.count);
	trial.suspects = xcalloc(trial.count, sizeof(*trial.suspects));
	for (size_t i = 0; i < trial.count; i++)
		*surviving_blocks(&trial, &trial.series[i]) +=
			trial.series[i].survivors.tally.blocks;
	for (size_t i = 0; i < trial.count; i++)
		if (trial.series[i].survivors.tally.bytes)
			judge(&trial, &trial.series[i]);
	for_each_item(const struct reserve, reserve, &trial.signs->reserves)
		judge_reserve(&trial, *reserve);
	for (size_t i = 0; i < trial.count; i++)
		if (trial.suspects[i].pool)
			merge(merged, &trial.suspects[i], &trial.series[i].survivors.tally,
			      trial.series[i].survivors.age_sum);
	keyed__clear(&trial.surviving_blocks);
	free(trial.suspects);
	free(trial.series);
}

static void clear_signs(struct signs *signs)
{
	keyed__clear(&signs->reserves);
	keyed__clear(&signs->turnovers);
}

/* An exited process gets its verdicts now, so that its series can go. */
static void process_ended(struct listener *listener, const struct process *process)
{
	struct suspects *suspects = (struct suspects *)listener;

	if (!process->has_exited)
		return;
	judge_process(suspects, process, &suspects->exited);
	clear_signs(signs_of(suspects, process));
}

struct suspects *suspects__new(struct stream *stream)
{
	struct suspects *suspects = xcalloc(1, sizeof(*suspects));

	suspects->listener = (struct listener){ .event = on_event, .process_ended = process_ended };
	suspects->stream = stream;
	stream__listen(stream, &suspects->listener);
	growth__listen(&suspects->growth, stream);
	return suspects;
}

void suspects__free(struct suspects *suspects)
{
	stream__unlisten(suspects->stream, &suspects->listener);
	growth__clear(&suspects->growth);
	for (size_t i = 0; i < suspects->signs.count; i++)
		clear_signs((struct signs *)suspects->signs.items + i);
	by_id__clear(&suspects->signs);
	keyed__clear(&suspects->exited);
	free(suspects->ranked);
	free(suspects);
}

const struct growth *suspects__growth(const struct suspects *suspects)
{
	return &suspects->growth;
}

static int compare_merged(const void *left, const void *right)
{
	const struct merged *a = *(void *const *)left, *b = *(void *const *)right;
	int order = compare_verdicts(&a->suspect, &b->suspect);

	if (!order && a->suspect.is_growing)
		order = ORDER(b->suspect.bytes_per_second, a->suspect.bytes_per_second);
	return order ?: ORDER(b->left.bytes, a->left.bytes);
}

static const struct suspect *rank(struct suspects *suspects, const struct process *only,
				  size_t *count)
{
	struct keyed all = { 0 };

	for_each_item(const struct merged, merged, &suspects->exited)
		if (!only)
			merge(&all, &merged->suspect, &merged->left, merged->age_sum);
	for_each_process(process, suspects->stream)
		if (!process->has_exited && (!only || process == only))
			judge_process(suspects, process, &all);
	keyed__sort(&all, compare_merged);
	suspects->ranked = xreallocarray(suspects->ranked, all.count, sizeof(*suspects->ranked));
	*count = 0;
	for_each_item(const struct merged, merged, &all) {
		struct suspect *suspect = &suspects->ranked[(*count)++];

		*suspect = merged->suspect;
		suspect->what = "blocks";
		suspect->type = suspect->pool->type->name;
		suspect->device = suspect->pool->device;
		suspect->caller = suspect->stack ? stack__caller(suspect->stack) : NULL;
		suspect->bytes = merged->left.bytes;
		suspect->blocks = tally__blocks(&merged->left);
		suspect->error_bytes = margin_of_error(merged->left.variance);
		if (suspect->blocks)
			suspect->mean_age_ns = to_whole(merged->age_sum / merged->left.blocks);
	}
	keyed__clear(&all);
	return suspects->ranked;
}

const struct suspect *suspects__rank(struct suspects *suspects, size_t *count)
{
	return rank(suspects, NULL, count);
}

const struct conclusion *suspects__conclude(struct suspects *suspects,
					    const struct process *process)
{
	struct conclusion *conclusion = &suspects->conclusion;
	bool has_leak;

	conclusion->suspects = rank(suspects, process, &conclusion->count);
	has_leak = conclusion->count && conclusion->suspects->verdict == VERDICT_LEAK;
	conclusion->result = has_leak ? RESULT_LEAK : RESULT_INCONCLUSIVE;
	conclusion->text = has_leak ? conclusion->suspects->evidence : "No stack grew steadily.";
	return conclusion;
}

void suspects__bound(struct suspects *suspects, uint64_t window_ns, size_t max_series)
{
	suspects->growth.window_ns = window_ns;
	suspects->growth.max_series = max_series;
}

const char *result__name(enum result result)
{
	static const char *const names[] = { "no-leak", "inconclusive", "leak" };

	return names[result];
}
