/* msMemScope's three wasteful patterns. Time goes in ticks, counted for each process and family of
 * operators: one for each operator, and one for each memory event outside an operator.
 */
#include "analysis/analysis.h"

#include <string.h>

#include "util/mem.h"

enum pattern {
	EARLY_ALLOCATION,
	LATE_DEALLOCATION,
	TEMPORARY_IDLENESS
};

enum family {
	FAMILY_ATEN,
	FAMILY_ATB,
	FAMILY_NONE
};

struct clock {
	uint64_t tick;
	uint64_t last_malloc, last_free; /* the last finished ticks that held one */
	bool is_in_operator, has_malloc, has_free;
};

/* Ticks count from 1, so 0 is never. */
struct history {
	uint64_t allocated, first_access, last_access;
	unsigned int patterns;
};

struct inefficiency {
	struct analysis analysis;
	struct by_id clocks, histories;
	struct keyed findings;
};

static struct clock *clock_of(struct inefficiency *self, const struct saved_event *event,
			      enum family family)
{
	return by_id__at(&self->clocks, event->process->id * FAMILY_NONE + family,
			 sizeof(struct clock));
}

static void finish_tick(struct clock *clock)
{
	if (clock->has_malloc)
		clock->last_malloc = clock->tick;
	if (clock->has_free)
		clock->last_free = clock->tick;
	clock->has_malloc = clock->has_free = false;
}

static void on_operator(struct inefficiency *self, const struct saved_event *event)
{
	bool is_aten = !strncmp(event->type, "ATEN_", strlen("ATEN_"));
	struct clock *clock = clock_of(self, event, is_aten ? FAMILY_ATEN : FAMILY_ATB);

	clock->is_in_operator = strstr(event->type, "_START");
	if (clock->is_in_operator)
		clock->tick++;
	else
		finish_tick(clock);
}

static void flag(struct inefficiency *self, const struct saved_block *block,
		 struct history *history, enum pattern pattern)
{
	if (!(history->patterns & 1U << pattern))
		findings__add(&self->findings, block, pattern);
	history->patterns |= 1U << pattern;
}

static void judge(struct inefficiency *self, const struct saved_block *block,
		  const struct clock *clock, bool is_malloc, bool is_free)
{
	struct history *history = by_id__at(&self->histories, block->slot, sizeof(*history));
	uint64_t previous = history->last_access;

	if (is_malloc) {
		*history = (struct history){ .allocated = clock->tick };
	} else if (is_free) {
		if (previous && previous < clock->last_malloc && clock->last_malloc < clock->tick)
			flag(self, block, history, LATE_DEALLOCATION);
	} else {
		history->last_access = clock->tick;
		if (!history->first_access && clock->tick != history->allocated)
			history->first_access = clock->tick;
		if (previous && clock->tick - previous > self->analysis.question->idle_ticks)
			flag(self, block, history, TEMPORARY_IDLENESS);
		if (history->allocated < clock->last_free &&
		    clock->last_free < history->first_access)
			flag(self, block, history, EARLY_ALLOCATION);
	}
}

static enum family family_of(const struct saved_event *event, bool is_access)
{
	const char *type = event->block ? event->block->site->pool->type :
			   is_access	? saved_attrs__text(&event->attrs, "type") :
					  event->type;

	if (!type || is_tensor_pool(type))
		return FAMILY_ATEN;
	return strcmp(type, "ATB") ? FAMILY_NONE : FAMILY_ATB;
}

static void on_event(struct listener *listener, const struct saved_event *event)
{
	struct inefficiency *self = (struct inefficiency *)listener;
	bool is_malloc = !strcmp(event->event, "MALLOC"), is_free = !strcmp(event->event, "FREE");
	bool is_access = !is_malloc && !is_free && !strcmp(event->event, "ACCESS");
	enum family family;
	struct clock *clock;

	if (!is_malloc && !is_free && !is_access) {
		if (!strcmp(event->event, "OP_LAUNCH"))
			on_operator(self, event);
		return;
	}
	family = family_of(event, is_access);
	if (family == FAMILY_NONE)
		return;
	clock = clock_of(self, event, family);
	clock->has_malloc |= is_malloc;
	clock->has_free |= is_free;
	if (!clock->is_in_operator) {
		clock->tick++;
		finish_tick(clock);
	}
	if (event->block)
		judge(self, event->block, clock, is_malloc, is_free);
}

static void show(struct analysis *analysis, struct view *view)
{
	static const char *const names[] = { "early_allocation", "late_deallocation",
					     "temporary_idleness" };
	struct keyed *findings = &((struct inefficiency *)analysis)->findings;

	findings__sort(findings);
	view__table(view, "inefficient", "Held for longer than needed");
	for (size_t i = 0; i < findings->count; i++) {
		const struct finding *finding = findings->items[i];

		if (!view__row(view))
			continue;
		view__text(view, "pattern", names[finding->tag]);
		finding__show(finding, view);
	}
}

static void clear(struct analysis *analysis)
{
	struct inefficiency *self = (struct inefficiency *)analysis;

	by_id__clear(&self->clocks);
	by_id__clear(&self->histories);
	keyed__clear(&self->findings);
}

struct analysis *inefficiency__new(void)
{
	struct inefficiency *self = xcalloc(1, sizeof(*self));

	self->analysis =
		(struct analysis){ .listener.event = on_event, .show = show, .clear = clear };
	return &self->analysis;
}
