#include "analysis/report.h"

#include <stdlib.h>

#include "analysis/holders.h"
#include "analysis/hosts.h"
#include "analysis/usage.h"
#include "util/log.h"
#include "util/mem.h"

#define REPORT_FORMAT 1

/* In the order of their tables. The suspects and the holders come after the books. */
enum {
	COVERAGE,
	USAGE,
	BOOKS
};

static struct analysis *(*const makers[])(struct stream *, const struct question *) = {
	coverage__new,	  usage__new,	     driver_books__new, oom__new,   leaks__new,
	fluctuation__new, inefficiency__new, queues__new,	adump__new, watch__new,
};

struct report {
	struct analysis *analyses[ARRAY_SIZE(makers)];
	struct suspects *suspects;
	struct holders holders;
};

struct report *report__new(struct stream *stream, const struct question *question)
{
	struct report *report = xcalloc(1, sizeof(*report));

	for (size_t i = 0; i < ARRAY_SIZE(makers); i++)
		report->analyses[i] = makers[i](stream, question);
	report->suspects = suspects__new(stream);
	holders__listen(&report->holders, stream);
	return report;
}

void report__free(struct report *report)
{
	for (size_t i = 0; i < ARRAY_SIZE(makers); i++)
		analysis__free(report->analyses[i]);
	suspects__free(report->suspects);
	holders__clear(&report->holders);
	free(report);
}

struct suspects *report__suspects(struct report *report)
{
	return report->suspects;
}

static void show_totals(const struct analysis *any, struct view *view)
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
	view__number(view, "lost", CELL_COUNT, stream->lost);
	view__caveat(view, "short_stacks", CELL_COUNT, stream->short_stacks);
	view__caveat(view, "sampled", CELL_FLAG, stream->is_sampled);
	view__caveat(view, "cut_short", CELL_FLAG, stream->is_cut_short);
	if (at->is_set && (at_ns < stream->start_ns || at_ns > stream->now_ns))
		log_line("warning: --at lies outside the trace; give seconds from its start");
	if (!stream->events && !stream->readings)
		log_line("warning: no events to report on; check the filters, and what was traced");
}

static bool show_suspects(struct report *report, struct view *view)
{
	size_t count;
	const struct suspect *suspects = suspects__rank(report->suspects, &count);

	view__table(view, "suspects", "Suspects, worst first");
	for (const struct suspect *suspect = suspects; suspect < suspects + count; suspect++) {
		if (!view__row(view))
			continue;
		view__text(view, "verdict", verdict__name(suspect->verdict));
		view__pool(view, suspect->pool);
		view__number(view, "bytes", CELL_BYTES, suspect->bytes);
		view__caveat(view, "error_bytes", CELL_BYTES, suspect->error_bytes);
		view__number(view, "blocks", CELL_COUNT, suspect->blocks);
		view__caveat(view, "bytes_per_second", CELL_BYTES,
			     to_whole(suspect->bytes_per_second));
		view__caveat(view, "growing", CELL_FLAG, suspect->is_growing);
		view__maybe(view, "oldest_ns", CELL_DURATION, suspect->oldest_ns, suspect->blocks);
		view__maybe(view, "mean_age_ns", CELL_DURATION, suspect->mean_age_ns,
			    suspect->blocks);
		view__maybe(view, "newest_ns", CELL_DURATION, suspect->newest_ns, suspect->blocks);
		view__caveat(view, "unknown_bytes", CELL_BYTES, suspect->unknown_bytes);
		view__caveat(view, "lost", CELL_COUNT,
			     stream__lost_in(report->analyses[USAGE]->stream, suspect->pool));
		view__text(view, "owner", suspect->owner);
		view__note(view, "evidence", suspect->evidence);
		view__stack(view, suspect->stack);
	}
	return count && suspects[0].verdict == VERDICT_LEAK;
}

bool report__show(struct report *report, struct view *view)
{
	bool has_leak = false;

	show_totals(report->analyses[COVERAGE], view);
	for (size_t i = 0; i < ARRAY_SIZE(makers); i++) {
		report->analyses[i]->show(report->analyses[i], view);
		has_leak |= report->analyses[i]->has_found_leak;
		if (i == BOOKS) {
			has_leak |= show_suspects(report, view);
			holders__show(&report->holders, view);
			usage__show_holders(report->analyses[USAGE], view);
			hosts__show(suspects__growth(report->suspects), view);
		}
	}
	return has_leak;
}
