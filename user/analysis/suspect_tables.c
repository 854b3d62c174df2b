#include "analysis/suspect_tables.h"

#include <stdlib.h>

#include "util/mem.h"

void suspect__show_caller(const struct suspect *suspect, struct view *view)
{
	const struct frame *caller = suspect->caller ?: &(const struct frame){ 0 };

	view__text(view, "function", caller->function);
	view__text(view, "file", caller->file);
	view__maybe(view, "line", CELL_COUNT, caller->line, caller->line);
}

static void show_for_programs(const struct suspect *suspect, struct view *view)
{
	view__number(view, "growing", CELL_FLAG, suspect->is_growing);
	view__maybe(view, "oldest_ns", CELL_DURATION, suspect->oldest_ns, suspect->oldest_ns);
	view__maybe(view, "mean_age_ns", CELL_DURATION, suspect->mean_age_ns, suspect->oldest_ns);
	view__maybe(view, "newest_ns", CELL_DURATION, suspect->newest_ns, suspect->oldest_ns);
	view__maybe(view, "full_in_ns", CELL_DURATION, suspect->full_in_ns, suspect->full_in_ns);
	view__text(view, "held_by", suspect->held_by);
	view__text(view, "advice", suspect->advice[0] ? suspect->advice : NULL);
	suspect__show_caller(suspect, view);
}

static void show_row(const struct suspect *suspect, const struct stream *stream, bool advises,
		     struct view *view)
{
	char *holder = suspect->held_by ? xasprintf("held by %s", suspect->held_by) : NULL;
	/* An inspection's figures do not suffer from a loss. */
	bool has_losses = suspect->pool && (view->is_for_programs || !suspect->held_by);

	view__text(view, "verdict", verdict__name(suspect->verdict));
	view__pids(view, "pids", suspect->pids, suspect->pid_count);
	view__number(view, "device", CELL_DEVICE, (uint64_t)suspect->device);
	view__text(view, "event_type", suspect->type);
	view__number(view, "bytes", CELL_BYTES, suspect->bytes);
	view__caveat(view, "error_bytes", CELL_BYTES, suspect->error_bytes);
	view__caveat(view, "blocks", CELL_COUNT, suspect->blocks);
	view__caveat(view, "grown_bytes", CELL_BYTES, suspect->grown_bytes);
	view__caveat(view, "bytes_per_second", CELL_BYTES, to_whole(suspect->bytes_per_second));
	view__caveat(view, "unknown_bytes", CELL_BYTES, suspect->unknown_bytes);
	view__caveat(view, "lost", CELL_COUNT,
		     has_losses ? stream__lost_in(stream, suspect->pool) : 0);
	view__text(view, "what", suspect->what);
	view__text(view, "owner",
		   view->is_for_programs || suspect->owner != suspect->type ? suspect->owner :
									      NULL);
	if (view->is_for_programs)
		show_for_programs(suspect, view);
	else
		view__note(view, "held_by", holder);
	view__note(view, "evidence", suspect->evidence);
	if (!view->is_for_programs && advises && suspect->matters && suspect->advice[0])
		view__note(view, "advice", suspect->advice);
	if (suspect->stack || suspect->pool || !view->is_for_programs)
		view__stack(view, suspect->stack);
	else
		view__text(view, "stack", NULL);
	free(holder);
}

void conclusion__show_suspects(const struct conclusion *conclusion, const struct stream *stream,
			       struct view *view)
{
	const struct suspect *all = conclusion->suspects;
	/* Where nothing can be said, the largest holdings are the best there is to show. */
	bool shows_all =
		view->is_for_programs || !view->top ||
		(conclusion->result == RESULT_INCONCLUSIVE && conclusion->count && !all->matters);

	view__table(view, "suspects", "Suspects, worst first");
	for (size_t i = 0; i < conclusion->count; i++)
		if ((shows_all || all[i].matters) && view__row(view))
			show_row(&all[i], stream, i > 0, view);
}

void conclusion__show_parts(const struct conclusion *conclusion, const struct stream *stream,
			    struct view *view)
{
	view__table(view, "suspect_parts", "The parts of each suspect");
	for (size_t i = 0; i < conclusion->count; i++) {
		const struct suspect *whole = &conclusion->suspects[i];

		view__next_group(view);
		for (size_t k = 0;
		     (view->is_for_programs || whole->matters) && k < whole->part_count; k++) {
			if (!view__row(view))
				continue;
			view__number(view, "suspect", CELL_COUNT, i + 1);
			view__caveat(view, "counted_twice", CELL_FLAG,
				     whole->parts[k].is_counted_twice);
			show_row(&whole->parts[k], stream, false, view);
		}
	}
}
