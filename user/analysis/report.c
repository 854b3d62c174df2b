#include "analysis/report.h"

#include <stdlib.h>
#include <sys/param.h>

#include "analysis/caching_pools.h"
#include "analysis/hosts.h"
#include "analysis/suspect_tables.h"
#include "analysis/usage.h"
#include "analysis/warnings.h"
#include "util/log.h"
#include "util/mem.h"

#define REPORT_FORMAT 1
#define INSPECTION_ROWS_FACTOR 3

/* In the order of their tables. The suspects and the holders come after the books. */
enum {
	COVERAGE,
	BOOKS,
	USAGE,
	CACHING_POOLS,
	OOM,
	LEAKS,
};

static struct analysis *(*const makers[])(struct stream *, const struct question *) = {
	coverage__new, driver_books__new, usage__new,	    caching_pools__new,
	oom__new,      leaks__new,	  fluctuation__new, inefficiency__new,
	queues__new,   adump__new,	  watch__new,
};

/* When a person gets a table without asking for all. Those not listed come whenever they have rows.
 */
enum occasion {
	ON_GROWTH = 1,	/* anything but `no-leak` */
	ON_DEVICES = 2, /* the same, with a driver's figures */
	ON_NO_CAUSE = 4,
	ON_POOL_TROUBLE = 8,
	ON_MOMENT = 16,
	ON_LOSS = 32,
};

static const struct {
	const char *key;
	unsigned int occasions;
} optional_tables[] = {
	{ "growth", ON_GROWTH },
	{ "parts", ON_GROWTH },
	{ "trees", ON_GROWTH },
	{ "chunks", ON_GROWTH },
	{ "arenas", ON_GROWTH },
	{ "objects", ON_GROWTH },
	{ "step_leaks", ON_GROWTH },
	{ "books", ON_DEVICES | ON_MOMENT },
	{ "driver_modules", ON_DEVICES },
	{ "retained", ON_NO_CAUSE },
	{ "caching_pools", ON_NO_CAUSE | ON_POOL_TROUBLE },
	{ "pools", ON_NO_CAUSE | ON_MOMENT },
	{ "holders", ON_MOMENT },
	{ "owners", ON_MOMENT },
	{ "losses", ON_LOSS },
	{ "processes", 0 },
	{ "suspect_parts", 0 },
	{ "exit_leaks", 0 },
	{ "step_balance", 0 },
	{ "fluctuation", 0 },
	{ "inefficient", 0 },
	{ "queues", 0 },
};

struct report {
	struct analysis *analyses[ARRAY_SIZE(makers)];
	struct suspects *suspects;
	struct warnings warnings;
};

struct report *report__new(struct stream *stream, const struct question *question)
{
	struct report *report = xcalloc(1, sizeof(*report));

	for (size_t i = 0; i < ARRAY_SIZE(makers); i++)
		report->analyses[i] = makers[i](stream, question);
	report->suspects = suspects__new(stream);
	warnings__listen(&report->warnings, stream);
	return report;
}

void report__free(struct report *report)
{
	for (size_t i = 0; i < ARRAY_SIZE(makers); i++)
		analysis__free(report->analyses[i]);
	suspects__free(report->suspects);
	warnings__clear(&report->warnings);
	free(report);
}

struct suspects *report__suspects(struct report *report)
{
	return report->suspects;
}

static void show_totals(const struct analysis *any, uint64_t pauses, struct view *view)
{
	const struct stream *stream = any->stream;
	const struct moment *at = &any->question->at;
	uint64_t at_ns = moment__ns(at, stream);

	if (view->is_for_programs) {
		view__number(view, "format", CELL_COUNT, REPORT_FORMAT);
		view__number(view, "start_ns", CELL_TIME, stream->start_ns);
		view__number(view, "end_ns", CELL_TIME, stream->now_ns);
	}
	view__number(view, "duration_ns", CELL_DURATION, stream->now_ns - stream->start_ns);
	view__maybe(view, "at_ns", CELL_TIME, at_ns, at->is_set);
	view__number(view, "events", CELL_COUNT, stream->events);
	view__number(view, "lost", CELL_COUNT,
		     stream->lost - (view->is_for_programs ? 0 : MIN(pauses, stream->lost)));
	view__caveat(view, "pauses", CELL_COUNT, pauses);
	view__caveat(view, "short_stacks", CELL_COUNT, stream->short_stacks);
	view__caveat(view, "sampled", CELL_FLAG, stream->is_sampled);
	view__caveat(view, "cut_short", CELL_FLAG, stream->is_cut_short);
	if (at->is_set && (at_ns < stream->start_ns || at_ns > stream->now_ns))
		log_line("warning: --at lies outside the trace; give seconds from its start");
	if (!stream->events && !stream->readings)
		log_line("warning: no events to report on; check the filters, and what was traced");
}

static void ignore_table(struct view *view, const char *key, const char *title)
{
	(void)view, (void)key, (void)title;
}

static void ignore_row(struct view *view)
{
	(void)view;
}

static void ignore_cell(struct view *view, const struct cell *cell)
{
	(void)view, (void)cell;
}

/* Steps and marks are the program's own word on what should have been freed. */
static struct conclusion conclusion_of(struct report *report)
{
	struct conclusion conclusion = *suspects__conclude(report->suspects, NULL);
	struct view nowhere = { ignore_table, ignore_row, .cell = ignore_cell };
	struct analysis *leaks = report->analyses[LEAKS];

	leaks->show(leaks, &nowhere);
	if (conclusion.result != RESULT_LEAK && leaks->has_found_leak) {
		conclusion.result = RESULT_LEAK;
		conclusion.text =
			"Leak: blocks outlive the steps, or the marks, that they were allocated between. Their stacks follow.";
	}
	return conclusion;
}

static bool is_one_look(const struct report *report, const struct stream *stream)
{
	for_each_process(process, stream)
		if (holders__of(suspects__holders(report->suspects), process)->count > 1)
			return false;
	return stream->readings && !stream->events;
}

static unsigned int occasions_of(const struct report *report, const struct conclusion *conclusion)
{
	const struct analysis *any = report->analyses[COVERAGE];
	const struct suspect *first =
		conclusion->count && conclusion->suspects->matters ? conclusion->suspects : NULL;
	unsigned int occasions = (any->question->at.is_set ? ON_MOMENT : 0) |
				 (any->stream->lost > conclusion->pauses ? ON_LOSS : 0);
	size_t count;
	const struct total *const *totals = totals__all(suspects__totals(report->suspects), &count);

	if (conclusion->result == RESULT_NO_LEAK)
		return occasions;
	for_each_in(const struct total, total, totals, count)
		occasions |= total->device != NO_DEVICE ? ON_DEVICES : 0;
	if (first && first->verdict != VERDICT_LEAK)
		occasions |= ON_POOL_TROUBLE;
	return occasions | ON_GROWTH |
	       (!first && conclusion->result != RESULT_LEAK ? ON_NO_CAUSE : 0);
}

enum result report__show(struct report *report, struct view *view)
{
	struct analysis *const *analyses = report->analyses;
	const struct stream *stream = analyses[COVERAGE]->stream;
	const struct totals *totals = suspects__totals(report->suspects);
	const struct conclusion conclusion = conclusion_of(report);
	bool shows_all = view->is_for_programs || analyses[COVERAGE]->question->shows_all;
	unsigned int occasions = occasions_of(report, &conclusion);
	const char *hidden[ARRAY_SIZE(optional_tables) + 1] = { 0 };
	size_t top = view->top, hidden_count = 0;

	for (size_t i = 0; !shows_all && i < ARRAY_SIZE(optional_tables); i++)
		if (!(optional_tables[i].occasions & occasions))
			hidden[hidden_count++] = optional_tables[i].key;
	view->hidden_keys = hidden;
	view__conclusion(view, result__name(conclusion.result), conclusion.text);
	show_totals(analyses[COVERAGE], conclusion.pauses, view);
	warnings__show(&report->warnings, view);
	analyses[COVERAGE]->show(analyses[COVERAGE], view);
	totals__show(totals, view);
	analyses[BOOKS]->show(analyses[BOOKS], view);
	conclusion__show_suspects(&conclusion, stream, view);
	conclusion__show_parts(&conclusion, stream, view);
	if (!view->is_for_programs && is_one_look(report, stream))
		view->top *= INSPECTION_ROWS_FACTOR;
	holders__show(suspects__holders(report->suspects), view);
	view->top = top;
	for (size_t i = USAGE; i < ARRAY_SIZE(makers); i++) {
		analyses[i]->show(analyses[i], view);
		if (i == USAGE)
			usage__show_holders(analyses[i], view);
	}
	hosts__show(suspects__growth(report->suspects), view);
	if (shows_all)
		totals__show_rest(totals, view);
	view->hidden_keys = NULL;
	return conclusion.result;
}
