#include "analysis/holder_changes.h"

#include <string.h>

#include "analysis/sequences.h"
#include "util/log.h"

struct change {
	const struct holder *holder; /* any one of those that it adds up */
	uint64_t bytes[SIDE_COUNT], blocks[SIDE_COUNT];
};

struct changes {
	struct keyed rows;
	struct intern texts;
	bool is_inspected[SIDE_COUNT], is_partial[SIDE_COUNT];
};

static void add_side(struct changes *changes, enum side_name side, const struct holders *holders)
{
	for_each_process(process, holders->stream) {
		const struct process_holders *of = holders__of(holders, process);

		if (!of->count)
			continue;
		changes->is_inspected[side] = true;
		changes->is_partial[side] |= of->is_partial[of->count - 1];
		for_each_item(const struct holder, holder, &of->holders) {
			struct change *change = keyed__at(
				&changes->rows,
				(uintptr_t)intern__text(&changes->texts, holder->path),
				(uintptr_t)intern__text(&changes->texts, holder->type->name),
				(uint64_t)holder->device, sizeof(*change));

			change->holder = holder;
			change->bytes[side] += holder->bytes[of->count - 1];
			change->blocks[side] += holder->blocks[of->count - 1];
		}
	}
}

static uint64_t distance(const struct change *change)
{
	const uint64_t base = change->bytes[SIDE_BASE], compare = change->bytes[SIDE_COMPARE];

	return base > compare ? base - compare : compare - base;
}

static int largest_first(const void *left, const void *right)
{
	const struct change *a = *(void *const *)left, *b = *(void *const *)right;

	return ORDER(distance(b), distance(a))			?:
		       strcmp(a->holder->path, b->holder->path) ?:
		       ORDER(a->holder->device, b->holder->device);
}

static void show_change(const struct change *change, struct view *view)
{
	const uint64_t base = change->bytes[SIDE_BASE], compare = change->bytes[SIDE_COMPARE];

	if (base == compare || !view__row(view))
		return;
	view__device(view, change->holder->device);
	view__text(view, "event_type", change->holder->type->name);
	view__number(view, "base_bytes", CELL_BYTES, base);
	view__number(view, "compare_bytes", CELL_BYTES, compare);
	view__number(view, "diff_bytes", CELL_CHANGE, compare - base);
	view__number(view, "base_blocks", CELL_COUNT, change->blocks[SIDE_BASE]);
	view__number(view, "compare_blocks", CELL_COUNT, change->blocks[SIDE_COMPARE]);
	view__text(view, "kind", change->holder->kind);
	view__text(view, "path", change->holder->path);
}

void holder_changes__show(const struct holders *base, const struct holders *compare,
			  struct view *view)
{
	static const char *const names[] = { [SIDE_BASE] = "first", [SIDE_COMPARE] = "second" };
	struct changes changes = { 0 };
	bool has_both;

	add_side(&changes, SIDE_BASE, base);
	add_side(&changes, SIDE_COMPARE, compare);
	has_both = changes.is_inspected[SIDE_BASE] && changes.is_inspected[SIDE_COMPARE];
	for (enum side_name side = 0; side < SIDE_COUNT; side++) {
		if (!has_both && changes.rows.count && !changes.is_inspected[side])
			log_line(
				"warning: the %s trace has no inspection, so holders are not compared",
				names[side]);
		if (has_both && changes.is_partial[side])
			log_line(
				"warning: the %s trace's inspection left parts out, which count as "
				"0 here; `report` names them",
				names[side]);
	}
	keyed__sort(&changes.rows, largest_first);
	view__table(view, "retained", "Holders that differ");
	for (size_t i = 0; has_both && i < changes.rows.count; i++)
		show_change(changes.rows.items[i], view);
	keyed__clear(&changes.rows);
	intern__clear(&changes.texts);
}
