/* Pids, addresses, ids and directories change from run to run, so rows are matched by text. */
#include "analysis/comparison.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/sequences.h"
#include "util/hash.h"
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

/* The rows of stacks that differ in nothing but their lines and offsets. */
struct kin {
	struct row **rows;
	size_t count;
};

static const struct frame *frame_at(const struct stack *stack, uint32_t index)
{
	return index < stack->python_count ? stack->python[index] :
					     stack->native[index - stack->python_count];
}

static int compare_lines(const void *left, const void *right)
{
	const struct stack *a = (*(struct row *const *)left)->origin->stack;
	const struct stack *b = (*(struct row *const *)right)->origin->stack;
	int order =
		ORDER(a->python_count, b->python_count) ?: ORDER(a->native_count, b->native_count);

	for (uint32_t i = 0; !order && i < a->python_count + a->native_count; i++)
		order = ORDER(frame_at(a, i)->line ?: frame_at(a, i)->offset,
			      frame_at(b, i)->line ?: frame_at(b, i)->offset);
	return order;
}

/* An edit moves lines but keeps their order. So if the sides have equally many of these stacks, the
 * first of one is the first of the other, and so on. With @only_single, matched rows stay as they
 * are.
 */
static bool pair_in_order(const struct kin *kin, bool only_single)
{
	struct row **bases = xcalloc(kin->count, sizeof(void *));
	struct row **compares = xcalloc(kin->count, sizeof(void *));
	struct sums *moved = xcalloc(kin->count, sizeof(*moved));
	size_t base_count = 0, count = 0;

	for_each_in(struct row, row, kin->rows, kin->count) {
		bool in_base = row->sides[SIDE_BASE].allocated.samples,
		     in_compare = row->sides[SIDE_COMPARE].allocated.samples;

		if (in_base && !(only_single && in_compare))
			bases[base_count++] = row;
		if (in_compare && !(only_single && in_base))
			compares[count++] = row;
	}
	for (size_t i = 0; base_count == count && i < count; i++) {
		moved[i] = compares[i]->sides[SIDE_COMPARE];
		compares[i]->sides[SIDE_COMPARE] = (struct sums){ 0 };
	}
	for (size_t i = 0; base_count == count && i < count; i++)
		bases[i]->sides[SIDE_COMPARE] = moved[i];
	free(bases);
	free(compares);
	free(moved);
	return base_count == count;
}

static void follow_moved_lines(struct keyed *rows)
{
	struct keyed kins = { 0 };

	for_each_item(struct row, row, rows) {
		const struct stack *stack = row->origin->stack;
		uint64_t hash = hash_text(HASH_BASIS, row->origin->pool->type->name);
		struct kin *kin;

		if (!stack)
			continue;
		for (uint32_t i = 0; i < stack->python_count + stack->native_count; i++)
			hash = hash_number(hash ^ hash >> 32,
					   frame__hash_loosely(frame_at(stack, i)));
		kin = keyed__at(&kins, hash, 0, 0, sizeof(*kin));
		kin->rows = array_grow(kin->rows, kin->count, sizeof(void *));
		kin->rows[kin->count++] = row;
	}
	for_each_item(struct kin, kin, &kins) {
		qsort(kin->rows, kin->count, sizeof(void *), compare_lines);
		if (!pair_in_order(kin, false))
			pair_in_order(kin, true);
		free(kin->rows);
	}
	keyed__clear(&kins);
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

void comparison__show_losses(const struct comparison *comparison, struct view *view)
{
	const struct stream *base = comparison->sides[SIDE_BASE].stream;
	const struct stream *compare = comparison->sides[SIDE_COMPARE].stream;

	view__caveat(view, "base_lost", CELL_COUNT, base->lost);
	view__caveat(view, "compare_lost", CELL_COUNT, compare->lost);
	view__caveat(view, "cut_short", CELL_FLAG, base->is_cut_short || compare->is_cut_short);
}

void comparison__show(struct comparison *comparison, struct view *view)
{
	static const char *const keys[] = { "pools", "stacks", "owners" };
	static const char *const titles[] = { "Pools", "Stacks that differ", "Owners that differ" };

	if (comparison->sides[SIDE_BASE].stream != comparison->sides[SIDE_COMPARE].stream)
		follow_moved_lines(&comparison->rows[BY_STACK]);
	for (enum grouping by = 0; by < GROUPING_COUNT; by++) {
		struct keyed *rows = &comparison->rows[by];

		keyed__sort(rows, compare_rows);
		(by == BY_POOL ? view__whole_table : view__table)(view, keys[by], titles[by]);
		for (size_t i = 0; i < rows->count; i++)
			show_row(rows->items[i], by, view);
	}
	sequences__show(&comparison->sequences, view);
}
