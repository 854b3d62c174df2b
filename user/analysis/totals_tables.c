/* The report's tables of totals. */
#include <stdlib.h>
#include <string.h>

#include "analysis/analysis.h"
#include "analysis/totals.h"
#include "util/mem.h"

/* A person is not shown a part whose change is less than this share of the largest. */
#define SMALL_SHARE 100
/* Nor the native heap's details unless it has grown by this much, and a tenth of the total. */
#define NOTABLE_BYTES (1 << 20)

struct listing {
	const struct total **totals; /* those that grew most first */
	size_t count;
	struct view *view;
	bool shows_rest;
};

static uint64_t magnitude(int64_t bytes)
{
	return bytes < 0 ? -(uint64_t)bytes : (uint64_t)bytes;
}

/* What no part accounts for comes last. It includes the change since the parts were last read. */
static void show_changes(const struct total *total, struct view *view)
{
	struct portion *portions = xcalloc(total->part_count + 1, sizeof(*portions));
	uint64_t rest = (uint64_t)course__change(&total->course),
		 largest = magnitude((int64_t)rest);
	size_t count = 0, shown = 0;

	for_each_in(const struct total_part, part, total->parts, total->part_count) {
		const int64_t change = course__change(&part->course);

		if (!strcmp(part->name, PART_UNEXPLAINED))
			continue;
		portions[count++] = (struct portion){ part->name, change };
		rest -= (uint64_t)change;
		largest = magnitude(change) > largest ? magnitude(change) : largest;
	}
	portions[count++] = (struct portion){ PART_UNEXPLAINED, (int64_t)rest };
	for (size_t i = 0; i < count; i++)
		if (magnitude(portions[i].bytes) >
		    (view->is_for_programs ? 0 : largest / SMALL_SHARE))
			portions[shown++] = portions[i];
	view__portions(view, "parts", portions, shown);
	free(portions);
}

static void show_growth(const struct listing *listing)
{
	struct view *view = listing->view;

	view__table(view, "growth", "Growth: what was measured, and where it lies");
	for_each_in(const struct total, total, listing->totals, listing->count) {
		if ((!view->is_for_programs && total->course.count < 2) || !view__row(view))
			continue;
		show_pid(view, total->process);
		view__device(view, total->device);
		view__number(view, "at_attach_bytes", CELL_BYTES, course__first(&total->course));
		view__number(view, "now_bytes", CELL_BYTES, course__last(&total->course));
		view__number(view, "bytes", CELL_CHANGE, (uint64_t)course__change(&total->course));
		view__number(view, "explained_bytes", CELL_CHANGE,
			     (uint64_t)total__explained(total));
		view__number(view, "duration_ns", CELL_DURATION,
			     course__duration_ns(&total->course));
		view__maybe(view, "used_bytes", CELL_BYTES, total->used,
			    total->limit && total->used);
		view__maybe(view, "limit_bytes", CELL_BYTES, total->limit, total->limit);
		show_changes(total, view);
	}
}

/* Each table is shown once: at once if it @matters, and else with the rest. */
static bool is_due(const struct listing *listing, bool matters)
{
	return (listing->view->is_for_programs || matters) != listing->shows_rest;
}

static bool is_one_look(const struct listing *listing)
{
	for_each_in(const struct total, total, listing->totals, listing->count)
		if (total->course.count > 1)
			return false;
	return true;
}

static bool has_grown_in(const struct listing *listing, const char *part)
{
	for_each_in(const struct total, total, listing->totals, listing->count)
		if (total__part_change(total, part) >= NOTABLE_BYTES &&
		    total__part_change(total, part) >= course__change(&total->course) / 10)
			return true;
	return false;
}

static int compare_sizes(const void *left, const void *right)
{
	const struct total_part *a = *(void *const *)left, *b = *(void *const *)right;

	return ORDER(course__last(&b->course), course__last(&a->course)) ?:
									   strcmp(a->name, b->name);
}

static void show_parts_of(const struct total *total, struct view *view)
{
	const struct total_part **parts = xcalloc(total->part_count, sizeof(void *));

	memcpy(parts, total->parts, total->part_count * sizeof(void *));
	qsort(parts, total->part_count, sizeof(void *), compare_sizes);
	for_each_in(const struct total_part, part, parts, total->part_count) {
		if (!course__last(&part->course) || !view__row(view))
			continue;
		show_pid(view, total->process);
		view__device(view, total->device);
		view__number(view, "bytes", CELL_BYTES, course__last(&part->course));
		view__maybe(view, "count", CELL_COUNT, part->count, part->count);
		view__text(view, "part", part->name);
	}
	free(parts);
}

static void show_parts(const struct listing *listing)
{
	view__whole_table(listing->view, "parts", "What the memory is made of");
	for_each_in(const struct total, total, listing->totals, listing->count)
		if (total->part_count)
			show_parts_of(total, listing->view);
}

/* Shows nothing unless @first is the first of its run. */
static void show_tree(const struct listing *listing, size_t first)
{
	const struct run *run = listing->totals[first]->process->run;
	const struct total *tightest = listing->totals[first];
	uint64_t count = 0, pss = 0;
	struct view *view = listing->view;
	bool knows_pss = true;

	for (size_t i = 0; i < listing->count; i++) {
		const struct total *total = listing->totals[i];

		if (total->device != NO_DEVICE || total->process->run != run ||
		    total->process->has_exited)
			continue;
		if (i < first)
			return;
		count++;
		pss += total->pss;
		knows_pss &= total->pss != 0;
		if (total->limit &&
		    (!tightest->limit || (int64_t)(total->limit - total->used) <
						 (int64_t)(tightest->limit - tightest->used)))
			tightest = total;
	}
	if (!(knows_pss || tightest->limit) || !view__row(view))
		return;
	view__text(view, "host", run ? run->host : NULL);
	view__number(view, "processes", CELL_COUNT, count);
	view__maybe(view, "pss_bytes", CELL_BYTES, pss, knows_pss);
	view__maybe(view, "cgroup_used_bytes", CELL_BYTES, tightest->used, tightest->limit);
	view__maybe(view, "cgroup_limit_bytes", CELL_BYTES, tightest->limit, tightest->limit);
}

static bool is_running_on_host(const struct total *total)
{
	return total->device == NO_DEVICE && !total->process->has_exited;
}

static void show_trees(const struct listing *listing)
{
	view__table(listing->view, "trees", "All the processes, with shared pages counted once");
	for (size_t i = 0; i < listing->count; i++)
		if (is_running_on_host(listing->totals[i]))
			show_tree(listing, i);
}

static bool has_tree(const struct listing *listing)
{
	size_t count = 0;

	for_each_in(const struct total, total, listing->totals, listing->count)
		count += is_running_on_host(total);
	return count > 1;
}

static void show_chunks(const struct listing *listing)
{
	struct view *view = listing->view;

	view__table(view, "chunks", "The native heap's chunks, by type or by the size asked for");
	for_each_in(const struct total, total, listing->totals, listing->count) {
		for_each_in(const struct chunk_class, class, total->chunks, total->chunk_count) {
			if ((!view->is_for_programs &&
			     class->grown_bytes < total->chunks[0]->grown_bytes / SMALL_SHARE) ||
			    !view__row(view))
				continue;
			show_pid(view, total->process);
			view__number(view, "min_request_bytes", CELL_BYTES, class->min_request);
			view__number(view, "max_request_bytes", CELL_BYTES, class->max_request);
			view__number(view, "bytes", CELL_BYTES, class->bytes);
			view__number(view, "count", CELL_COUNT, class->count);
			view__caveat(view, "grown_bytes", CELL_CHANGE,
				     (uint64_t) class->grown_bytes);
			view__text(view, "class", class->type);
		}
	}
}

static void show_arenas(const struct listing *listing)
{
	struct view *view = listing->view;

	view__table(view, "arenas", "glibc's arenas, resident or not");
	for_each_in(const struct total, total, listing->totals, listing->count) {
		for (size_t i = 0; i < total->arena_count; i++) {
			const struct total_arena *arena = &total->arenas[i];

			if (!view__row(view))
				continue;
			show_pid(view, total->process);
			view__number(view, "arena", CELL_COUNT, arena->index);
			view__number(view, "in_use_bytes", CELL_BYTES, arena->in_use_bytes);
			view__number(view, "free_bytes", CELL_BYTES, arena->free_bytes);
			view__caveat(view, "mapped_bytes", CELL_BYTES, arena->mapped_bytes);
			view__caveat(view, "unread_bytes", CELL_BYTES, arena->unread_bytes);
		}
	}
}

static int compare_changes(const void *left, const void *right)
{
	const struct total *a = *(void *const *)left, *b = *(void *const *)right;

	return ORDER(course__change(&b->course), course__change(&a->course)) ?:
		       ORDER(a->process->id, b->process->id)		     ?:
		       ORDER(a->device, b->device);
}

static void show(const struct totals *totals, struct view *view, bool shows_rest)
{
	struct listing listing = { .view = view, .shows_rest = shows_rest };
	const struct total *const *all = totals__all(totals, &listing.count);

	listing.totals = xcalloc(listing.count + 1, sizeof(void *));
	for (size_t i = 0; i < listing.count; i++)
		listing.totals[i] = all[i];
	qsort(listing.totals, listing.count, sizeof(void *), compare_changes);
	if (!shows_rest)
		show_growth(&listing);
	if (is_due(&listing, is_one_look(&listing)))
		show_parts(&listing);
	if (is_due(&listing, is_one_look(&listing) || has_tree(&listing)))
		show_trees(&listing);
	if (is_due(&listing, has_grown_in(&listing, PART_HEAP)))
		show_chunks(&listing);
	if (is_due(&listing, has_grown_in(&listing, PART_HOLES)))
		show_arenas(&listing);
	free(listing.totals);
}

void totals__show(const struct totals *totals, struct view *view)
{
	show(totals, view, false);
}

void totals__show_rest(const struct totals *totals, struct view *view)
{
	show(totals, view, true);
}
