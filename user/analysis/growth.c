#include "analysis/growth.h"

#include <stdlib.h>
#include <sys/param.h>

#include "util/clock.h"
#include "util/mem.h"

/* A shorter stretch shows no trend, and a budget cuts off thousands. */
#define MIN_STRETCH_NS (5 * NS_PER_SECOND)

static size_t life_class(uint64_t life_ns)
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

static void clear_series(struct keyed *all)
{
	for_each_item(struct series, series, all)
		free(series->before_loss);
	keyed__clear(all);
}

static void drop_empty_series(struct process_growth *process)
{
	struct keyed old = process->series;

	process->series = (struct keyed){ 0 };
	for_each_item(struct series, series, &old) {
		struct series *moved;

		if (series->blocks < 0.5 && !series->curve.value)
			continue;
		moved = series_of(process, series->origin, true);
		*moved = *series;
		moved->index = process->series.count - 1;
		series->before_loss = NULL;
	}
	clear_series(&old);
}

static struct series *series_for(struct growth *growth, const struct block *block)
{
	struct process_growth *process =
		table__make(&growth->processes, block->origin->process->id, sizeof(*process));
	struct series *series = series_of(process, block->origin, false);
	size_t limit = growth->max_series ?: SIZE_MAX;

	/* If it has survivors, an exec took them with it. */
	if (series && !series->survivors.end_ns)
		return series;
	if (!series && process->series.count >= limit && block->id >= process->next_sweep_id) {
		drop_empty_series(process);
		process->next_sweep_id = block->id + limit / 4;
	}
	if (!series && process->series.count >= limit)
		return NULL;
	series = series_of(process, block->origin, true);
	free(series->before_loss);
	*series = (struct series){ block->origin,
				   series->origin ? series->index : process->series.count - 1,
				   .curve.window_ns = growth->window_ns,
				   .first_block_id = block->id };
	return series;
}

void lives__merge(struct lives *lives, const struct lives *other)
{
	lives->longest_ns = MAX(lives->longest_ns, other->longest_ns);
	for (size_t i = 0; other->longest_ns >> SHORTEST_LIFE_BITS && i < LIFE_CLASSES; i++)
		lives->classes[i] += other->classes[i];
}

static void block_opened(struct listener *listener, const struct block *block)
{
	struct growth *growth = (struct growth *)listener;
	struct series *series = series_for(growth, block);

	growth->blocks_left_out += !series;
	if (!series)
		return;
	lives__merge(&series->lives, &series->latest_lives);
	if (series->latest_lives.longest_ns >> SHORTEST_LIFE_BITS)
		series->latest_lives = (struct lives){ 0 };
	series->has_many_owners |= block->origin != series->origin;
	series->is_sampled |= block->kind->sample_bytes != 0;
	series->blocks += block__count(block);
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
}

static void note_free(struct series *series, const struct block *block, uint64_t life_ns)
{
	series->latest_lives.longest_ns = MAX(series->latest_lives.longest_ns, life_ns);
	if (life_ns >> SHORTEST_LIFE_BITS)
		series->latest_lives.classes[life_class(life_ns)] += (float)block__count(block);
	if (block->is_restated)
		series->variance += variance_of(block);
}

static void note_doubt(struct series *series, const struct block *block)
{
	series->unknown_bytes += block__bytes(block);
	if (block->is_restated)
		series->curve.base -= block__bytes(block);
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

	if (!series || block->id < series->first_block_id)
		return;
	if (is_never_freed(state)) {
		add_survivor(series, block, time_ns);
		series->is_left_behind = state == BLOCK_LEFT;
		return;
	}
	series->blocks -= block__count(block);
	curve__set(&series->curve, time_ns, series->curve.value - block__bytes(block));
	if (!block->is_restated)
		series->variance -= variance_of(block);
	if (state == BLOCK_FREED)
		note_free(series, block, time_ns - block->start_ns);
	else
		note_doubt(series, block);
}

static void keep_stretch(struct series *series, uint64_t now_ns)
{
	const struct curve *kept = series->before_loss;
	uint64_t length_ns = now_ns - series->curve.start_ns;

	if (!series->curve.value || series->estimate.windows > 1 || length_ns < MIN_STRETCH_NS ||
	    (kept && length_ns <= series->before_loss_end_ns - kept->start_ns))
		return;
	series->before_loss = series->before_loss ?: xcalloc(1, sizeof(*kept));
	*series->before_loss = series->curve;
	series->before_loss_end_ns = now_ns;
}

static void on_loss(struct listener *listener, const struct loss *loss)
{
	struct growth *growth = (struct growth *)listener;

	for_each_process(process, growth->stream) {
		if (!loss->casts_doubt || (loss->process && loss->process != process))
			continue;
		for_each_item(struct series, series, &growth__of(growth, process)->series)
			if (!loss->type || loss->type == series->origin->pool->type)
				keep_stretch(series, loss->time_ns);
	}
}

static void on_reading(struct listener *listener, const struct reading *reading)
{
	struct growth *growth = (struct growth *)listener;
	const struct pool *pool;
	struct series *series;
	uint64_t open_bytes;

	if (reading->kind != READING_SURVIVORS)
		return;
	pool = keyed__find(&growth->stream->pools, (uintptr_t)reading->type,
			   (uint64_t)reading->device, 0);
	series = pool ? keyed__find(&growth__of(growth, reading->process)->series, pool->id,
				    (uintptr_t)reading->stack, 0) :
			NULL;
	if (!series)
		return;
	open_bytes = series->curve.value - series->estimate.bytes;
	series->estimate = (struct estimate){ reading__number(reading, "bytes"),
					      reading__number(reading, "blocks"),
					      reading__number(reading, "windows") };
	curve__set(&series->curve, reading->time_ns, open_bytes + series->estimate.bytes);
}

static void free_process(void *value)
{
	struct process_growth *process = value;

	if (process)
		clear_series(&process->series);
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
					      .loss = on_loss,
					      .reading = on_reading,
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

	if (series && block->id >= series->first_block_id)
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
