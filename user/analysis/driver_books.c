/* The driver's total beside what was traced, from each process's last snapshot. */
#include "analysis/analysis.h"

#include <string.h>

#include "analysis/device_facts.h"
#include "util/mem.h"

static const struct {
	const char *attr, *key;
	enum cell_kind kind;
} figures[] = {
	{ "baseline", "baseline_bytes", CELL_BYTES },
	{ "traced", "traced_bytes", CELL_BYTES },
	{ "unexplained", "unexplained_bytes", CELL_CHANGE },
	{ "driver_total", "driver_total_bytes", CELL_BYTES },
	{ "rss", "rss_bytes", CELL_BYTES },
};

struct comparison {
	const struct process *process;
	int device;
	uint64_t time_ns;
	struct attr attrs[ARRAY_SIZE(figures)];
};

struct driver_books {
	struct analysis analysis;
	struct device_facts *facts;
	struct keyed readings;
	struct by_id has_device; /* by process */
};

static bool *has_device(struct driver_books *books, const struct process *process)
{
	return by_id__at(&books->has_device, process->id, sizeof(bool));
}

static void on_event(struct listener *listener, const struct event *event)
{
	struct driver_books *books = (struct driver_books *)listener;
	const struct moment *at = &books->analysis.question->at;
	struct comparison *reading;

	if (event->kind != EVENT_SNAPSHOT ||
	    !attr_list__find(&event->attrs, event->device == NO_DEVICE ? "rss" : "traced") ||
	    (at->is_set && event->time_ns > moment__ns(at, books->analysis.stream)))
		return;
	reading = keyed__at(&books->readings, event->process->id, (uint64_t)event->device, 0,
			    sizeof(*reading));
	*reading = (struct comparison){ event->process, event->device, event->time_ns, { { 0 } } };
	*has_device(books, event->process) |= event->device != NO_DEVICE;
	for (size_t i = 0; i < ARRAY_SIZE(figures); i++) {
		const struct attr *attr = attr_list__find(&event->attrs, figures[i].attr);

		if (attr && attr->type != ATTR_TEXT)
			reading->attrs[i] = *attr;
		reading->attrs[i].key = figures[i].attr;
	}
}

static void show(struct analysis *analysis, struct view *view)
{
	struct driver_books *books = (struct driver_books *)analysis;

	view__table(view, "books", "Books: baseline + traced + unexplained = the driver's total");
	for_each_item(const struct comparison, reading, &books->readings) {
		const struct attr_list attrs = { reading->attrs, ARRAY_SIZE(figures) };

		if ((reading->device == NO_DEVICE && *has_device(books, reading->process)) ||
		    !view__row(view))
			continue;
		show_pid(view, reading->process);
		view__device(view, reading->device);
		view__number(view, "time_ns", CELL_TIME, reading->time_ns);
		for (size_t j = 0; j < ARRAY_SIZE(figures); j++)
			show_attr(view, figures[j].key, figures[j].kind, &attrs, figures[j].attr);
	}
	device_facts__show(books->facts, view);
}

static void clear(struct analysis *analysis)
{
	device_facts__free(((struct driver_books *)analysis)->facts);
	keyed__clear(&((struct driver_books *)analysis)->readings);
	by_id__clear(&((struct driver_books *)analysis)->has_device);
}

struct analysis *driver_books__new(struct stream *stream, const struct question *question)
{
	const struct analysis model = { .listener.rare_event = on_event,
					.show = show,
					.clear = clear };
	struct analysis *analysis =
		analysis__new(model, sizeof(struct driver_books), stream, question);

	((struct driver_books *)analysis)->facts = device_facts__new(stream);
	return analysis;
}
