/* A fix moves lines, so suspects are matched by their holder, or else by their function. */
#include "analysis/verdict_changes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/suspect_tables.h"
#include "util/mem.h"
#include "util/text.h"

static bool is_same_text(const char *a, const char *b)
{
	return !strcmp(a ?: "", b ?: "");
}

static bool is_same_cause(const struct suspect *a, const struct suspect *b)
{
	if (a->held_by && b->held_by)
		return path__container(a->held_by) == path__container(b->held_by);
	if (a->caller && b->caller)
		return frame__hash_loosely(a->caller) == frame__hash_loosely(b->caller);
	/* One side could not name it. Memory of the same sort may well be the same leak. */
	return (a->device == NO_DEVICE) == (b->device == NO_DEVICE) &&
	       (!a->type || !b->type || is_same_text(a->type, b->type));
}

static const struct suspect *counterpart(const struct suspect *suspect,
					 const struct conclusion *other)
{
	for (size_t i = 0; i < other->count && other->suspects[i].matters; i++)
		if (is_same_cause(suspect, &other->suspects[i]))
			return &other->suspects[i];
	return NULL;
}

/* Its absence says something only where the second trace was good enough for a verdict. */
static const char *fate(const struct suspect *suspect, const struct conclusion *compare)
{
	const struct suspect *now = counterpart(suspect, compare);

	if (now)
		return now->verdict == VERDICT_UNDECIDED ? "undecided" : "remains";
	return compare->result == RESULT_INCONCLUSIVE ? "undecided" : "gone";
}

static void put_fate(FILE *out, const struct suspect *was, const struct conclusion *compare)
{
	const struct suspect *now = counterpart(was, compare);
	const char *change = fate(was, compare),
		   *noun = was->verdict == VERDICT_LEAK ? "leak" : "growth";
	char rate[BYTES_TEXT_SIZE];

	if (!strcmp(change, "undecided"))
		fprintf(out, "It cannot be told whether this %s is gone: %s", noun, was->what);
	else
		fprintf(out, "This %s %s: %s", noun, now ? "remains" : "is gone", was->what);
	if (was->held_by)
		fprintf(out, " held by %s", was->held_by);
	if (was->caller && was->caller->function)
		fprintf(out, " from %.120s", was->caller->function);
	fprintf(out, ", which grew at %s/s", format_bytes(rate, to_whole(was->bytes_per_second)));
	if (now)
		fprintf(out, ", and now at %s/s",
			format_bytes(rate, to_whole(now->bytes_per_second)));
	fputs(". ", out);
}

void verdict_changes__conclude(const struct conclusion *base, const struct conclusion *compare,
			       struct view *view)
{
	char *text;
	size_t size;
	FILE *out = xmemstream(&text, &size);

	if (base->count && base->suspects->matters)
		put_fate(out, base->suspects, compare);
	else
		fputs("The first trace has no suspect. ", out);
	if (compare->result != RESULT_INCONCLUSIVE || (base->count && base->suspects->matters) ||
	    (compare->count && compare->suspects->matters))
		fprintf(out, "In the second: %s", compare->text);
	else
		fputs("The second shows too little for a verdict.", out);
	if (fclose(out))
		out_of_memory();
	view__conclusion(view, result__name(compare->result), text);
	free(text);
}

static void show_row(const char *change, const struct suspect *was, const struct suspect *now,
		     struct view *view)
{
	const struct suspect *latest = now ?: was;

	if (!view__row(view))
		return;
	view__text(view, "change", change);
	view__text(view, "base_verdict", was ? verdict__name(was->verdict) : NULL);
	view__text(view, "compare_verdict", now ? verdict__name(now->verdict) : NULL);
	view__maybe(view, "base_bytes_per_second", CELL_BYTES,
		    was ? to_whole(was->bytes_per_second) : 0, was);
	view__maybe(view, "compare_bytes_per_second", CELL_BYTES,
		    now ? to_whole(now->bytes_per_second) : 0, now);
	view__text(view, "what", latest->what);
	view__text(view, "held_by", latest->held_by);
	if (view->is_for_programs)
		suspect__show_caller(latest, view);
	view__stack(view, latest->stack);
}

void verdict_changes__show(const struct conclusion *base, const struct conclusion *compare,
			   struct view *view)
{
	view__table(view, "suspects", "Suspects");
	for (const struct suspect *now = compare->suspects;
	     now < compare->suspects + compare->count && now->matters; now++)
		if (!counterpart(now, base))
			show_row("new", NULL, now, view);
	for (const struct suspect *was = base->suspects;
	     was < base->suspects + base->count && was->matters; was++)
		show_row(fate(was, compare), was, counterpart(was, compare), view);
}
