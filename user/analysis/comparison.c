/* Pids, addresses, ids and directories change from run to run, so rows are matched by text. */
#include "analysis/comparison.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/sequences.h"
#include "util/log.h"
#include "util/mem.h"

enum grouping {
	BY_POOL,
	BY_STACK,
	BY_OWNER,
	GROUPING_COUNT
};

struct row {
	const struct origin *origin; /* any one of its origins */
	size_t number;
	struct sums sides[SIDE_COUNT];
};

struct origin_rows {
	struct row *rows[GROUPING_COUNT];
};

struct side {
	struct listener listener;
	struct comparison *comparison;
	const struct stream *stream;
	enum side_name name;
	uint64_t step; /* 0 for all */
	bool has_found_step;
	struct by_id origins;
	struct by_id has_left_step; /* by process */
	struct table counted;	    /* the live blocks of the step, by id */
};

struct comparison {
	struct side sides[SIDE_COUNT];
	struct keyed rows[GROUPING_COUNT];
	struct intern shared;
	struct sequences sequences;
};

static struct row **rows_of(struct side *side, const struct origin *origin)
{
	struct comparison *comparison = side->comparison;
	struct origin_rows *found = by_id__at(&side->origins, origin->id, sizeof(*found));
	uint64_t keys[GROUPING_COUNT];

	if (found->rows[BY_POOL])
		return found->rows;
	keys[BY_POOL] = (uint64_t)origin->pool->device;
	keys[BY_STACK] = origin->stack ? origin->stack->identity : 0;
	keys[BY_OWNER] = (uintptr_t)intern__text(&comparison->shared, origin->owner);
	for (size_t by = 0; by < GROUPING_COUNT; by++) {
		struct row *row = keyed__at(
			&comparison->rows[by],
			(uintptr_t)intern__text(&comparison->shared, origin->pool->type->name),
			keys[by], 0, sizeof(*row));

		if (!row->origin)
			*row = (struct row){ .origin = origin,
					     .number = comparison->rows[by].count };
		found->rows[by] = row;
	}
	return found->rows;
}

static bool *has_left_step(struct side *side, const struct process *process)
{
	return by_id__at(&side->has_left_step, process->id, sizeof(bool));
}

static bool is_inside(struct side *side, const struct process *process)
{
	return !side->step || (process->step == side->step && !*has_left_step(side, process));
}

static void block_opened(struct listener *listener, const struct block *block)
{
	struct side *side = (struct side *)listener;
	struct row **rows;

	if (!is_inside(side, block->origin->process))
		return;
	if (side->step)
		table__put(&side->counted, block->id, (void *)block);
	rows = rows_of(side, block->origin);
	for (size_t by = 0; by < GROUPING_COUNT; by++)
		sums__open(&rows[by]->sides[side->name], block);
}

static void block_ended(struct listener *listener, const struct block *block,
			enum block_state state, uint64_t time_ns)
{
	struct side *side = (struct side *)listener;
	struct row **rows;

	(void)time_ns;
	if (side->step && !table__take(&side->counted, block->id))
		return;
	rows = rows_of(side, block->origin);
	for (size_t by = 0; by < GROUPING_COUNT; by++)
		sums__end(&rows[by]->sides[side->name], block, state);
}

static void step_began(struct listener *listener, const struct process *process, uint64_t time_ns)
{
	struct side *side = (struct side *)listener;

	(void)time_ns;
	side->has_found_step |= process->step == side->step;
}

static void step_ended(struct listener *listener, const struct process *process, uint64_t time_ns)
{
	struct side *side = (struct side *)listener;
	size_t count = side->counted.count;
	const struct block **blocks;

	if (process->step != side->step)
		return;
	*has_left_step(side, process) = true;
	blocks = (const struct block **)table__values(&side->counted);
	for (size_t i = 0; i < count; i++)
		if (blocks[i]->origin->process == process)
			block_ended(listener, blocks[i], BLOCK_LIVE, time_ns);
	free(blocks);
}

static void on_event(struct listener *listener, const struct event *event)
{
	struct side *side = (struct side *)listener;

	if (is_inside(side, event->process))
		sequences__take(&side->comparison->sequences, side->name, event);
}

struct comparison *comparison__new(enum alignment alignment)
{
	struct comparison *comparison = xcalloc(1, sizeof(*comparison));

	comparison->sequences.alignment = alignment;
	return comparison;
}

void comparison__free(struct comparison *comparison)
{
	for (size_t i = 0; i < SIDE_COUNT; i++) {
		by_id__clear(&comparison->sides[i].origins);
		by_id__clear(&comparison->sides[i].has_left_step);
		table__clear(&comparison->sides[i].counted, NULL);
	}
	for (size_t by = 0; by < GROUPING_COUNT; by++)
		keyed__clear(&comparison->rows[by]);
	intern__clear(&comparison->shared);
	sequences__clear(&comparison->sequences);
	free(comparison);
}

void comparison__listen(struct comparison *comparison, enum side_name name, struct stream *stream,
			uint64_t step)
{
	struct side *side = &comparison->sides[name];

	*side = (struct side){ .listener = { .event = on_event,
					     .block_opened = block_opened,
					     .block_ended = block_ended,
					     .step_began = step_began,
					     .step_ended = step_ended },
			       .comparison = comparison,
			       .stream = stream,
			       .name = name,
			       .step = step };
	stream__listen(stream, &side->listener);
}

int comparison__check(const struct comparison *comparison)
{
	for (const struct side *side = comparison->sides; side < comparison->sides + SIDE_COUNT;
	     side++) {
		if (side->step && !side->has_found_step) {
			log_line("no step %" PRIu64
				 " begins in the trace; `report` counts its steps",
				 side->step);
			return -ENOENT;
		}
	}
	return 0;
}

static uint64_t distance(uint64_t a, uint64_t b)
{
	return a > b ? a - b : b - a;
}

struct change {
	uint64_t live, peak, allocated;
};

static struct change change_of(const struct row *row)
{
	const struct sums *a = &row->sides[SIDE_BASE], *b = &row->sides[SIDE_COMPARE];

	return (struct change){ distance(sums__never_freed(a).bytes, sums__never_freed(b).bytes),
				distance(a->peak.bytes, b->peak.bytes),
				distance(a->allocated.bytes, b->allocated.bytes) };
}

static int compare_rows(const void *left, const void *right)
{
	const struct row *first = *(void *const *)left, *second = *(void *const *)right;
	struct change a = change_of(first), b = change_of(second);

	return ORDER(b.live, a.live)		       ?:
		       ORDER(b.peak, a.peak)	       ?:
		       ORDER(b.allocated, a.allocated) ?:
							 ORDER(first->number, second->number);
}

static void show_row(const struct row *row, enum grouping by, struct view *view)
{
	const struct sums *a = &row->sides[SIDE_BASE], *b = &row->sides[SIDE_COMPARE];
	const struct tally base = sums__never_freed(a), compare = sums__never_freed(b);
	const struct origin *origin = row->origin;
	struct change change = change_of(row);

	if ((by != BY_POOL && !change.live && !change.peak && !change.allocated) ||
	    (by == BY_STACK && !origin->stack) || (by == BY_OWNER && !origin->owner) ||
	    !view__row(view))
		return;
	if (by == BY_POOL)
		view__device(view, origin->pool->device);
	view__text(view, "event_type", origin->pool->type->name);
	view__number(view, "base_live_bytes", CELL_BYTES, base.bytes);
	view__number(view, "compare_live_bytes", CELL_BYTES, compare.bytes);
	view__number(view, "diff_live_bytes", CELL_CHANGE, compare.bytes - base.bytes);
	view__caveat(view, "error_bytes", CELL_BYTES,
		     margin_of_error(base.variance + compare.variance));
	view__caveat(view, "unknown_bytes", CELL_BYTES, a->unknown.bytes + b->unknown.bytes);
	view__number(view, "base_peak_bytes", CELL_BYTES, a->peak.bytes);
	view__number(view, "diff_peak_bytes", CELL_CHANGE, b->peak.bytes - a->peak.bytes);
	view__number(view, "diff_allocated_bytes", CELL_CHANGE,
		     b->allocated.bytes - a->allocated.bytes);
	if (by == BY_OWNER)
		view__text(view, "owner", origin->owner);
	if (by == BY_STACK)
		view__stack(view, origin->stack);
}

void comparison__show(struct comparison *comparison, struct view *view)
{
	static const char *const keys[] = { "pools", "stacks", "owners" };
	static const char *const titles[] = { "Pools", "Stacks that differ", "Owners that differ" };
	const struct stream *base = comparison->sides[SIDE_BASE].stream;
	const struct stream *compare = comparison->sides[SIDE_COMPARE].stream;

	view__caveat(view, "base_lost", CELL_COUNT, base->lost);
	view__caveat(view, "compare_lost", CELL_COUNT, compare->lost);
	view__caveat(view, "cut_short", CELL_FLAG, base->is_cut_short || compare->is_cut_short);
	for (enum grouping by = 0; by < GROUPING_COUNT; by++) {
		struct keyed *rows = &comparison->rows[by];

		keyed__sort(rows, compare_rows);
		(by == BY_POOL ? view__whole_table : view__table)(view, keys[by], titles[by]);
		for (size_t i = 0; i < rows->count; i++)
			show_row(rows->items[i], by, view);
	}
	sequences__show(&comparison->sequences, view);
}
