#include "trace/steps.h"

#include <string.h>

#include "util/numbers.h"

static struct step_change start_range(struct steps *steps, const struct event *event)
{
	struct step_change change = { .ends = steps->is_open ? steps->current : 0 };

	/* msMemScope writes no id here, but numbers ranges from 1. */
	steps->range_count++;
	if (!event->name || strcmp(event->name, STEP_RANGE) != 0)
		return (struct step_change){ 0 };
	if (!attr_list__number(&event->attrs, "range_id", &steps->step_range))
		steps->step_range = steps->range_count;
	if (!attr_list__number(&event->attrs, "step", &steps->current))
		steps->current++;
	steps->by_range = steps->is_open = true;
	change.begins = steps->current;
	return change;
}

static struct step_change end_range(struct steps *steps, const struct event *event)
{
	const size_t prefix = strlen(RANGE_END_PREFIX);
	uint64_t id;
	bool has_id = attr_list__number(&event->attrs, "range_id", &id) ||
		      (event->name && !strncmp(event->name, RANGE_END_PREFIX, prefix) &&
		       parse_number(event->name + prefix, &id));

	if (!steps->is_open || !has_id || id != steps->step_range)
		return (struct step_change){ 0 };
	steps->is_open = false;
	return (struct step_change){ .ends = steps->current };
}

struct step_change steps__take(struct steps *steps, const struct event *event)
{
	uint64_t ended;

	if (!steps->by_call && event->type == TYPE(RANGE_START))
		return start_range(steps, event);
	if (!steps->by_call && event->type == TYPE(RANGE_END))
		return end_range(steps, event);
	if (steps->by_range || event->type != TYPE(STEP))
		return (struct step_change){ 0 };
	if (!event->name || !parse_number(event->name, &ended))
		ended = steps->current ? steps->current : 1;
	steps->by_call = true;
	steps->current = ended + 1;
	return (struct step_change){ ended, steps->current };
}
