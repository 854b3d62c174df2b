/* Each process is judged on its own, when it ends: the blocks that short-lived processes leave to
 * the system must not add up to a leak. The verdicts on one stack are then merged.
 */
#include "analysis/suspects.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/curve.h"
#include "analysis/tally.h"
#include "formats/terminal.h"
#include "util/clock.h"
#include "util/mem.h"

/* Shorter growth cannot be told from a warm-up. A trace of ten seconds has room for this. */
#define MIN_LEAK_NS (7 * NS_PER_SECOND)

/* Lives are counted by powers of two, from half a second. */
#define SHORTEST_LIFE_BITS 29
#define LIFE_CLASSES 20

/* One process's blocks from one stack, or from one owner where there is no stack. */
struct series {
	const struct saved_site *site;
	bool has_many_owners;
	struct curve curve;
	struct tally left;
	uint64_t left_ns; /* when the process ended, or 0 */
	uint64_t unknown_bytes;
	uint64_t longest_life_ns; /* of a freed block */
	/* Frees after the stack's last allocation may be a teardown, and stay apart. */
	float lives[LIFE_CLASSES], latest_lives[LIFE_CLASSES];
	bool has_latest_lives;
	uint64_t first_start_ns, last_start_ns;
	double age_sum;
	struct suspect suspect;
};

/* A pool that tells how much it has taken from the driver. */
struct reserve {
	struct saved_pool pool;
	struct curve reserved, most_used;
	uint64_t used;
	double explained_rate; /* of growth that some verdict already accounts for */
};

/* Frees of blocks older than the trace. */
struct turnover {
	uint64_t frees, last_ns;
	double left_blocks;
};

struct process {
	struct keyed series, reserves, turnovers;
	uint64_t last_allocation_ns;
};

struct merged {
	struct suspect suspect;
	struct tally left;
	double age_sum;
};

struct suspects {
	struct listener listener;
	struct by_id processes, series_by_slot;
	struct keyed merged, pools;
	struct intern types;
	struct suspect *ranked;
};

const char *verdict__name(enum verdict verdict)
{
	static const char *const names[] = { "leak", "fragmentation", "cache", "warm-up" };

	return names[verdict];
}

static double seconds(uint64_t ns)
{
	return (double)ns / NS_PER_SECOND;
}

static struct process *process_of(struct listener *listener, const struct saved_process *saved)
{
	return by_id__at(&((struct suspects *)listener)->processes, saved->id,
			 sizeof(struct process));
}

static struct series **slot_of(struct listener *listener, const struct saved_block *block)
{
	return by_id__at(&((struct suspects *)listener)->series_by_slot, block->slot,
			 sizeof(void *));
}

static void *for_origin(struct keyed *keyed, const struct saved_pool *pool,
			const struct saved_stack *stack, const char *owner, size_t size)
{
	return keyed__at(keyed, (uintptr_t)pool, (uintptr_t)stack, stack ? 0 : (uintptr_t)owner,
			 size);
}

static void block_opened(struct listener *listener, const struct saved_block *block)
{
	struct process *process = process_of(listener, block->process);
	const struct saved_site *site = block->site;
	struct series *series =
		for_origin(&process->series, site->pool, site->stack, site->owner, sizeof(*series));

	/* An exec took the earlier blocks with it. */
	if (!series->site || series->left_ns)
		*series = (struct series){ .site = site };
	for (size_t i = 0; series->has_latest_lives && i < LIFE_CLASSES; i++) {
		series->lives[i] += series->latest_lives[i];
		series->latest_lives[i] = 0;
	}
	series->has_latest_lives = false;
	series->has_many_owners |= site != series->site;
	curve__set(&series->curve, block->start_ns, series->curve.value + block->bytes);
	process->last_allocation_ns = block->start_ns;
	*slot_of(listener, block) = series;
}

static size_t life_class(uint64_t life_ns)
{
	size_t bits = 63 - (size_t)__builtin_clzll(life_ns >> SHORTEST_LIFE_BITS | 1);

	return bits < LIFE_CLASSES ? bits : LIFE_CLASSES - 1;
}

static void note_life(struct series *series, uint64_t life_ns, double weight)
{
	if (life_ns > series->longest_life_ns)
		series->longest_life_ns = life_ns;
	if (life_ns >> SHORTEST_LIFE_BITS) {
		series->latest_lives[life_class(life_ns)] += (float)weight;
		series->has_latest_lives = true;
	}
}

static void block_ended(struct listener *listener, const struct saved_block *block,
			enum block_state state, uint64_t time_ns)
{
	struct series *series = *slot_of(listener, block);
	uint64_t age = time_ns - block->start_ns;

	if (state == BLOCK_LIVE) {
		if (!series->left_ns || block->start_ns < series->first_start_ns)
			series->first_start_ns = block->start_ns;
		if (block->start_ns > series->last_start_ns)
			series->last_start_ns = block->start_ns;
		series->left_ns = time_ns;
		series->age_sum += (double)age * block->weight;
		tally__add(&series->left, block);
		curve__note_survivor(&series->curve, block->start_ns);
		return;
	}
	curve__set(&series->curve, time_ns, series->curve.value - block->bytes);
	if (state == BLOCK_FREED) {
		note_life(series, age, block->weight);
		return;
	}
	series->unknown_bytes += block->bytes;
	/* Only what comes after a loss is evidence. */
	if (!series->curve.value)
		series->curve = (struct curve){ 0 };
}

static struct turnover *turnover_of(struct process *process, const char *type)
{
	return keyed__at(&process->turnovers, (uintptr_t)type, 0, 0, sizeof(struct turnover));
}

static void note_reserve(struct suspects *suspects, const struct saved_event *event,
			 const char *type, const char *reserved_key, const char *used_key)
{
	uint64_t reserved, used;
	struct reserve *reserve;

	if (!type || !saved_attrs__number(&event->attrs, reserved_key, &reserved) ||
	    !saved_attrs__number(&event->attrs, used_key, &used))
		return;
	type = intern__text(&suspects->types, type);
	reserve = keyed__at(&process_of(&suspects->listener, event->process)->reserves,
			    (uintptr_t)type, (uint64_t)event->device, 0, sizeof(*reserve));
	reserve->pool = (struct saved_pool){ .type = type, .device = event->device };
	reserve->used = used;
	curve__set(&reserve->reserved, event->time_ns, reserved);
	curve__set(&reserve->most_used, event->time_ns,
		   used > reserve->most_used.value ? used : reserve->most_used.value);
}

static void on_event(struct listener *listener, const struct saved_event *event)
{
	struct suspects *suspects = (struct suspects *)listener;

	if (event->block) {
		note_reserve(suspects, event, event->type, "total", "used");
	} else if (!strcmp(event->event, "SNAPSHOT")) {
		note_reserve(suspects, event, saved_attrs__text(&event->attrs, "pool"), "reserved",
			     "allocated");
	} else if (!strcmp(event->event, "FREE")) {
		struct turnover *turnover =
			turnover_of(process_of(listener, event->process), event->type);

		turnover->frees++;
		turnover->last_ns = event->time_ns;
	}
}

/* Seen from an attach, a full cache that replaces its old blocks one by one seems to grow. */
static bool is_turnover(struct process *process, const struct series *series, uint64_t growth_ns)
{
	const struct turnover *turnover = turnover_of(process, series->site->pool->type);
	double frees = (double)turnover->frees, blocks = series->left.blocks;

	return turnover->frees && turnover->last_ns + growth_ns / 4 >= series->left_ns &&
	       frees >= 0.75 * blocks &&
	       (frees <= blocks / 0.75 || frees >= 0.75 * turnover->left_blocks);
}

/* Blocks that live long but not for ever pile up at first, as a leak's do. */
static bool frees_old_blocks(const struct series *series, uint64_t growth_ns)
{
	double old_frees = 0;

	for (size_t i = life_class(growth_ns / 5); i < LIFE_CLASSES; i++)
		old_frees += series->lives[i];
	return old_frees > 2 && old_frees >= series->left.blocks / 2;
}

static void judge_growth(struct process *process, struct series *series,
			 const struct growth *growth)
{
	struct suspect *suspect = &series->suspect;
	char bytes[BYTES_TEXT_SIZE];
	const char *ending = "and was still growing at the end";

	suspect->verdict = VERDICT_LEAK;
	if (is_turnover(process, series, growth->duration_ns)) {
		suspect->verdict = VERDICT_CACHE;
		ending =
			"but about as many blocks from before the trace were freed; trace for longer";
	} else if (growth->duration_ns < MIN_LEAK_NS) {
		suspect->verdict = VERDICT_WARM_UP;
		ending = "too briefly to tell a leak from a warm-up; trace for 10 s or more";
	} else if (frees_old_blocks(series, growth->duration_ns)) {
		suspect->verdict = VERDICT_CACHE;
		ending = "but its old blocks do get freed; trace for longer";
	}
	suspect->is_growing = true;
	snprintf(suspect->evidence, EVIDENCE_SIZE, "grew steadily by %s over %.1f s, %s",
		 format_bytes(bytes, growth->bytes), seconds(growth->duration_ns), ending);
}

static void judge_level(struct series *series, const struct growth *growth, uint64_t covered_ns)
{
	struct suspect *suspect = &series->suspect;
	char bytes[BYTES_TEXT_SIZE];

	suspect->verdict =
		growth->duration_ns <= covered_ns / 6 || growth->duration_ns < NS_PER_SECOND ?
			VERDICT_WARM_UP :
			VERDICT_CACHE;
	snprintf(suspect->evidence, EVIDENCE_SIZE,
		 "came close to %s in %.1f s, and did not grow steadily in the %.1f s since",
		 format_bytes(bytes, growth->bytes), seconds(growth->duration_ns),
		 seconds(series->left_ns - series->curve.start_ns - growth->duration_ns));
}

/* Leaves the suspect without a pool if the blocks are merely in use. */
static void judge(struct process *process, const struct saved_process *saved, struct series *series)
{
	uint64_t end_ns = series->left_ns, busy_ns = process->last_allocation_ns;
	uint64_t oldest_ns = end_ns - series->first_start_ns;
	struct growth growth;

	/* A short lull of the whole process, as when its load stops first, is no levelling off. */
	if (busy_ns < end_ns && end_ns - busy_ns <= (busy_ns - series->curve.start_ns) / 4)
		end_ns = busy_ns;
	growth = curve__growth(&series->curve, end_ns);
	if (growth.has_emptied && oldest_ns <= series->longest_life_ns)
		return;
	series->suspect = (struct suspect){
		.pool = series->site->pool,
		.stack = series->site->stack,
		.owner = series->has_many_owners ? NULL : series->site->owner,
		.unknown_bytes = series->unknown_bytes,
		.bytes_per_second =
			growth.duration_ns ? (double)growth.bytes / seconds(growth.duration_ns) : 0,
		.oldest_ns = oldest_ns,
		.newest_ns = series->left_ns - series->last_start_ns,
	};
	if (growth.is_steady)
		judge_growth(process, series, &growth);
	else
		judge_level(series, &growth, series->left_ns - saved->start_ns);
}

static int compare_verdicts(const struct suspect *a, const struct suspect *b)
{
	if (a->verdict <= VERDICT_FRAGMENTATION || b->verdict <= VERDICT_FRAGMENTATION)
		return ORDER(a->verdict, b->verdict);
	return ORDER(b->is_growing, a->is_growing);
}

static void merge(struct suspects *suspects, const struct suspect *suspect,
		  const struct tally *left, double age_sum)
{
	struct merged *merged = for_origin(&suspects->merged, suspect->pool, suspect->stack,
					   suspect->owner, sizeof(*merged));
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

static bool has_leak_in(const struct process *process, const struct saved_pool *pool)
{
	for (size_t i = 0; i < process->series.count; i++) {
		const struct suspect *suspect =
			&((struct series *)process->series.items[i])->suspect;

		if (suspect->pool && suspect->verdict == VERDICT_LEAK &&
		    !compare_pools(suspect->pool, pool))
			return true;
	}
	return false;
}

static void judge_reserve(struct suspects *suspects, struct process *process,
			  struct reserve *reserve, uint64_t end_ns)
{
	struct growth growth = curve__growth(&reserve->reserved, end_ns);
	uint64_t reserved = reserve->reserved.value, since_ns = end_ns - growth.duration_ns / 8 * 7;
	struct suspect suspect = { .verdict = VERDICT_FRAGMENTATION, .is_growing = true };
	char text[2][BYTES_TEXT_SIZE];
	uint64_t used_growth, reserved_growth;
	struct saved_pool *pool;

	if (!growth.is_steady || growth.duration_ns < MIN_LEAK_NS)
		return;
	curve__set(&reserve->most_used, end_ns, reserve->most_used.value);
	used_growth = reserve->most_used.value - curve__floor(&reserve->most_used, since_ns);
	reserved_growth = reserved - curve__floor(&reserve->reserved, since_ns);
	suspect.bytes_per_second = (double)growth.bytes / seconds(growth.duration_ns);
	if (has_leak_in(process, &reserve->pool))
		reserve->explained_rate = suspect.bytes_per_second;
	if (used_growth > reserved_growth / 4 || reserved <= reserve->used)
		return;
	reserve->explained_rate = suspect.bytes_per_second;
	pool = keyed__at(&suspects->pools, (uintptr_t)reserve->pool.type,
			 (uint64_t)reserve->pool.device, 0, sizeof(*pool));
	*pool = reserve->pool;
	suspect.pool = pool;
	snprintf(suspect.evidence, EVIDENCE_SIZE,
		 "over %.1f s the pool reserved %s more, while the most in use grew by %s",
		 seconds(end_ns - since_ns), format_bytes(text[0], reserved_growth),
		 format_bytes(text[1], used_growth));
	merge(suspects, &suspect, &(struct tally){ .bytes = reserved - reserve->used }, 0);
}

/* A pool's growth shows again in the driver's blocks under it, which are not the cause. */
static void excuse_segments(const struct process *process, struct suspect *suspect)
{
	if (suspect->verdict != VERDICT_LEAK ||
	    (strcmp(suspect->pool->type, "HAL") != 0 && strcmp(suspect->pool->type, "CUDA") != 0))
		return;
	for (size_t i = 0; i < process->reserves.count; i++) {
		const struct reserve *reserve = process->reserves.items[i];

		if (reserve->pool.device != suspect->pool->device ||
		    !compare_pools(&reserve->pool, suspect->pool) ||
		    suspect->bytes_per_second < 0.75 * reserve->explained_rate ||
		    suspect->bytes_per_second > reserve->explained_rate / 0.75)
			continue;
		suspect->verdict = VERDICT_CACHE;
		snprintf(suspect->evidence, EVIDENCE_SIZE,
			 "grows as fast as a pool on this device reserves: these are likely its "
			 "segments, and the cause is listed under the pool");
	}
}

static void clear_process(struct process *process)
{
	keyed__clear(&process->series);
	keyed__clear(&process->reserves);
	keyed__clear(&process->turnovers);
}

static void process_ended(struct listener *listener, const struct saved_process *saved,
			  uint64_t time_ns)
{
	struct suspects *suspects = (struct suspects *)listener;
	struct process *process = process_of(listener, saved);
	struct series **all = (struct series **)process->series.items;

	for (size_t i = 0; i < process->series.count; i++)
		turnover_of(process, all[i]->site->pool->type)->left_blocks += all[i]->left.blocks;
	for (size_t i = 0; i < process->series.count; i++)
		if (all[i]->left.bytes)
			judge(process, saved, all[i]);
	for (size_t i = 0; i < process->reserves.count; i++)
		judge_reserve(suspects, process, process->reserves.items[i], time_ns);
	for (size_t i = 0; i < process->series.count; i++) {
		if (!all[i]->suspect.pool)
			continue;
		excuse_segments(process, &all[i]->suspect);
		merge(suspects, &all[i]->suspect, &all[i]->left, all[i]->age_sum);
	}
	clear_process(process);
}

struct suspects *suspects__new(void)
{
	struct suspects *suspects = xcalloc(1, sizeof(*suspects));

	suspects->listener = (struct listener){ .event = on_event,
						.block_opened = block_opened,
						.block_ended = block_ended,
						.process_ended = process_ended };
	return suspects;
}

void suspects__free(struct suspects *suspects)
{
	if (!suspects)
		return;
	for (size_t i = 0; i < suspects->processes.count; i++)
		clear_process((struct process *)suspects->processes.items + i);
	by_id__clear(&suspects->processes);
	by_id__clear(&suspects->series_by_slot);
	keyed__clear(&suspects->merged);
	keyed__clear(&suspects->pools);
	intern__clear(&suspects->types);
	free(suspects->ranked);
	free(suspects);
}

struct listener *suspects__listener(struct suspects *suspects)
{
	return &suspects->listener;
}

static int compare_merged(const void *left, const void *right)
{
	const struct merged *a = *(void *const *)left, *b = *(void *const *)right;
	int order = compare_verdicts(&a->suspect, &b->suspect);

	if (!order && a->suspect.is_growing)
		order = ORDER(b->suspect.bytes_per_second, a->suspect.bytes_per_second);
	return order ?: ORDER(b->left.bytes, a->left.bytes);
}

const struct suspect *suspects__rank(struct suspects *suspects, size_t *count)
{
	*count = suspects->merged.count;
	keyed__sort(&suspects->merged, compare_merged);
	suspects->ranked = xreallocarray(suspects->ranked, *count, sizeof(*suspects->ranked));
	for (size_t i = 0; i < *count; i++) {
		const struct merged *merged = suspects->merged.items[i];
		struct suspect *suspect = &suspects->ranked[i];

		*suspect = merged->suspect;
		suspect->bytes = merged->left.bytes;
		suspect->blocks = tally__blocks(&merged->left);
		suspect->error_bytes = tally__error(&merged->left);
		if (suspect->blocks)
			suspect->mean_age_ns = to_bytes(merged->age_sum / merged->left.blocks);
	}
	return suspects->ranked;
}
