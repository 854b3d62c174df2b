#include "analysis/growth.h"

#include <stdlib.h>

#include "util/mem.h"

size_t life_class(uint64_t life_ns)
{
	size_t bits = 63 - (size_t)__builtin_clzll(life_ns >> SHORTEST_LIFE_BITS | 1);

	return bits < LIFE_CLASSES ? bits : LIFE_CLASSES - 1;
}

const struct process_growth *growth__of(const struct growth *growth, const struct process *process)
{
	static const struct process_growth empty;

	return table__get(&growth->processes, process->id) ?: &empty;
}

/* NULL if there is none, unless @may_add. */
static struct series *series_of(struct process_growth *process, const struct origin *origin,
				bool may_add)
{
	uint64_t pool = origin->pool->id, stack = (uintptr_t)origin->stack;
	uint64_t owner = stack ? 0 : (uintptr_t)origin->owner;

	return may_add ? keyed__at(&process->series, pool, stack, owner, sizeof(struct series)) :
			 keyed__find(&process->series, pool, stack, owner);
}

static double variance_of(const struct block *block)
{
	struct tally tally = { 0 };

	tally__add(&tally, block);
	return tally.variance;
}

static void block_opened(struct listener *listener, const struct block *block)
{
	struct growth *growth = (struct growth *)listener;
	const struct origin *origin = block->origin;
	struct process_growth *process =
		table__make(&growth->processes, origin->process->id, sizeof(*process));
	struct series *series;

	process->last_allocation_ns = block->start_ns;
	series = series_of(process, origin,
			   !growth->max_series || process->series.count < growth->max_series);
	growth->blocks_left_out += !series;
	if (!series)
		return;
	/* If it has survivors, an exec took them with it. */
	if (!series->origin || series->survivors.end_ns)
		*series =
			(struct series){ origin,
					 series->origin ? series->index : process->series.count - 1,
					 .curve.window_ns = growth->window_ns };
	for (size_t i = 0; series->has_latest_lives && i < LIFE_CLASSES; i++) {
		series->lives[i] += series->latest_lives[i];
		series->latest_lives[i] = 0;
	}
	series->has_latest_lives = false;
	series->has_many_owners |= origin != series->origin;
	curve__set(&series->curve, block->start_ns, series->curve.value + block__bytes(block));
	if (block->is_restated)
		series->curve.base += block__bytes(block);
	else
		series->variance += variance_of(block);
}

static void add_survivor(struct series *series, const struct block *block, uint64_t end_ns)
{
	struct survivors *survivors = &series->survivors;

	if (!survivors->end_ns || block->start_ns < survivors->first_start_ns)
		survivors->first_start_ns = block->start_ns;
	if (block->start_ns > survivors->last_start_ns)
		survivors->last_start_ns = block->start_ns;
	survivors->end_ns = end_ns;
	survivors->age_sum += (double)(end_ns - block->start_ns) * block__count(block);
	tally__add(&survivors->tally, block);
	curve__note_survivor(&series->curve, block->start_ns);
}

static void note_free(struct series *series, const struct block *block, uint64_t life_ns)
{
	if (life_ns > series->longest_life_ns)
		series->longest_life_ns = life_ns;
	if (life_ns >> SHORTEST_LIFE_BITS) {
		series->latest_lives[life_class(life_ns)] += (float)block__count(block);
		series->has_latest_lives = true;
	}
	if (block->is_restated)
		series->variance += variance_of(block);
}

static void note_doubt(struct series *series, const struct block *block)
{
	series->unknown_bytes += block__bytes(block);
	if (block->is_restated)
		series->curve.base -= block__bytes(block);
	/* Only what comes after a loss is evidence. */
	if (!series->curve.value)
		series->curve =
			(struct curve){ .window_ns = series->curve.window_ns,
					.base = series->curve.window_ns ? 0 : series->curve.base };
}

static void block_ended(struct listener *listener, const struct block *block,
			enum block_state state, uint64_t time_ns)
{
	struct growth *growth = (struct growth *)listener;
	struct series *series = series_of(
		table__get(&growth->processes, block->origin->process->id), block->origin, false);

	if (!series)
		return;
	if (is_never_freed(state)) {
		add_survivor(series, block, time_ns);
		series->is_left_behind = state == BLOCK_LEFT;
		return;
	}
	curve__set(&series->curve, time_ns, series->curve.value - block__bytes(block));
	if (!block->is_restated)
		series->variance -= variance_of(block);
	if (state == BLOCK_FREED)
		note_free(series, block, time_ns - block->start_ns);
	else
		note_doubt(series, block);
}

static void free_process(void *value)
{
	struct process_growth *process = value;

	if (process)
		keyed__clear(&process->series);
	free(process);
}

static void process_ended(struct listener *listener, const struct process *process)
{
	struct growth *growth = (struct growth *)listener;

	if (process->has_exited || !growth->stream->keeps_history)
		free_process(table__take(&growth->processes, process->id));
}

void growth__listen(struct growth *growth, struct stream *stream)
{
	growth->listener = (struct listener){ .block_opened = block_opened,
					      .block_ended = block_ended,
					      .process_ended = process_ended };
	growth->stream = stream;
	stream__listen(stream, &growth->listener);
}

void growth__clear(struct growth *growth)
{
	stream__unlisten(growth->stream, &growth->listener);
	table__clear(&growth->processes, free_process);
}

struct ending {
	struct process_growth *process;
	struct series *copies;
	uint64_t now_ns;
};

static void end_in_copy(void *context, const struct block *block)
{
	const struct ending *ending = context;
	const struct series *series = series_of(ending->process, block->origin, false);

	if (series)
		add_survivor(&ending->copies[series->index], block, ending->now_ns);
}

struct series *growth__as_ended(const struct growth *growth, const struct process *process,
				size_t *count)
{
	struct ending ending = { (struct process_growth *)growth__of(growth, process), NULL,
				 growth->stream->now_ns };

	*count = ending.process->series.count;
	ending.copies = xcalloc(*count, sizeof(*ending.copies));
	for_each_item(const struct series, series, &ending.process->series)
		ending.copies[series->index] = *series;
	process__visit_blocks(process, end_in_copy, &ending);
	return ending.copies;
}

int64_t series__gain(const struct series *series, uint64_t now_ns)
{
	struct curve curve = series->curve;

	curve__set(&curve, now_ns, curve.value);
	return series->is_left_behind ? 0 : (int64_t)(curve.value - curve.base);
}
