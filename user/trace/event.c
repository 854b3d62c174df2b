#include "trace/event.h"

void event__set_kind(struct event *event, struct catalog *catalog, const char *name)
{
	event->kind = event_kind__parse(name);
	event->other_kind = event->kind == EVENT_OTHER ? catalog__text(catalog, name) : NULL;
}

int event__device(struct catalog *catalog, const struct event *event)
{
	const struct type *type = event->type;

	if (event->device >= 0)
		return event->device;
	if (!opens_or_ends(event->kind) && event->kind != EVENT_MALLOC_FAILED) {
		const char *pool = attr_list__text(&event->attrs, "pool");

		if (!pool)
			return NO_DEVICE;
		type = catalog__type(catalog, pool);
	}
	return memory_device(NO_DEVICE, type, attr_list__text(&event->attrs, "space"));
}
