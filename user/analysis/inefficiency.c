/* msMemScope's three wasteful patterns. Time goes in ticks, counted for each process and family of
 * operators: one for each operator, and one for each memory event outside an operator.
 */
#include "analysis/analysis.h"

#include <stdlib.h>

#include "util/mem.h"

enum pattern {
	EARLY_ALLOCATION,
	LATE_DEALLOCATION,
	TEMPORARY_IDLENESS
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
	struct by_id clocks;
	struct table histories; /* by block */
	struct keyed findings;
};

static struct clock *clock_of(struct inefficiency *self, const struct event *event,
			      enum type_role family)
{
	return by_id__at(&self->clocks, 2 * event->process->id + (family == ROLE_TENSORS),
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

static void on_operator(struct inefficiency *self, const struct event *event)
{
	struct clock *clock = clock_of(self, event, event->type->works_on);

	clock->is_in_operator = event->type->role == ROLE_OPERATOR_START;
	if (clock->is_in_operator)
		clock->tick++;
	else
		finish_tick(clock);
}

static void flag(struct inefficiency *self, const struct block *block, struct history *history,
		 enum pattern pattern)
{
	if (!(history->patterns & 1U << pattern))
		findings__add(&self->findings, block, pattern);
	history->patterns |= 1U << pattern;
}

static void judge(struct inefficiency *self, const struct block *block, const struct clock *clock,
		  bool is_malloc, bool is_free)
{
	struct history *history = table__make(&self->histories, block->id, sizeof(*history));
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

/* The memory that the event is about, which is what tells its family of operators. */
static enum type_role family_of(struct inefficiency *self, const struct event *event)
{
	const char *name = attr_list__text(&event->attrs, "type");

	if (event->block || event->kind != EVENT_ACCESS)
		return (event->block ? event->block->origin->pool->type : event->type)->role;
	return name ? catalog__type(&self->analysis.stream->catalog, name)->role : ROLE_TENSORS;
}

static void on_event(struct listener *listener, const struct event *event)
{
	struct inefficiency *self = (struct inefficiency *)listener;
	bool is_malloc = event->kind == EVENT_MALLOC, is_free = event->kind == EVENT_FREE;
	enum type_role family;
	struct clock *clock;

	if (event->kind == EVENT_OP_LAUNCH)
		on_operator(self, event);
	if (!is_malloc && !is_free && event->kind != EVENT_ACCESS)
		return;
	family = family_of(self, event);
	if (family != ROLE_TENSORS && family != ROLE_BUFFERS)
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

static void block_ended(struct listener *listener, const struct block *block,
			enum block_state state, uint64_t time_ns)
{
	(void)state, (void)time_ns;
	free(table__take(&((struct inefficiency *)listener)->histories, block->id));
}

static void show(struct analysis *analysis, struct view *view)
{
	static const char *const names[] = { "early_allocation", "late_deallocation",
					     "temporary_idleness" };
	struct keyed *findings = &((struct inefficiency *)analysis)->findings;

	findings__sort(findings);
	view__table(view, "inefficient", "Held for longer than needed");
	for_each_item(const struct finding, finding, findings) {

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
	table__clear(&self->histories, free);
	keyed__clear(&self->findings);
}

struct analysis *inefficiency__new(struct stream *stream, const struct question *question)
{
	const struct analysis model = { .listener = { .event = on_event,
						      .block_ended = block_ended },
					.show = show,
					.clear = clear };

	return analysis__new(model, sizeof(struct inefficiency), stream, question);
}
