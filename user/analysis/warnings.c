#include "analysis/warnings.h"

#include <stdlib.h>
#include <string.h>

#include "analysis/analysis.h"
#include "util/mem.h"

/* A saved trace is untrusted, and may have any number. */
#define MAX_WARNINGS 1000

static bool is_about(const struct warning *warning, const struct process *process,
		     const char *topic)
{
	return warning->process == process &&
	       (!topic || (warning->topic && !strcmp(warning->topic, topic)));
}

/* With a NULL @topic, all of the process's. */
static void forget(struct warnings *warnings, const struct process *process, const char *topic)
{
	size_t count = 0;

	for (size_t i = 0; i < warnings->count; i++) {
		if (is_about(&warnings->items[i], process, topic)) {
			free(warnings->items[i].topic);
			free(warnings->items[i].text);
		} else {
			warnings->items[count++] = warnings->items[i];
		}
	}
	warnings->count = count;
}

static void on_reading(struct listener *listener, const struct reading *reading)
{
	struct warnings *warnings = (struct warnings *)listener;
	const char *topic, *text;

	if (reading->kind != READING_WARNING)
		return;
	topic = attr_list__text(&reading->attrs, "topic");
	text = attr_list__text(&reading->attrs, "text");
	if (topic)
		forget(warnings, reading->process, topic);
	if (!text || warnings->count == MAX_WARNINGS)
		return;
	warnings->items = array_grow(warnings->items, warnings->count, sizeof(struct warning));
	warnings->items[warnings->count++] =
		(struct warning){ reading->process, topic ? xstrdup(topic) : NULL, xstrdup(text),
				  reading->time_ns };
}

static void on_process_ended(struct listener *listener, const struct process *process)
{
	struct warnings *warnings = (struct warnings *)listener;

	if (!warnings->stream->keeps_history)
		forget(warnings, process, NULL);
}

void warnings__listen(struct warnings *warnings, struct stream *stream)
{
	warnings->listener =
		(struct listener){ .reading = on_reading, .process_ended = on_process_ended };
	warnings->stream = stream;
	stream__listen(stream, &warnings->listener);
}

void warnings__clear(struct warnings *warnings)
{
	stream__unlisten(warnings->stream, &warnings->listener);
	for (size_t i = 0; i < warnings->count; i++) {
		free(warnings->items[i].topic);
		free(warnings->items[i].text);
	}
	free(warnings->items);
}

void warnings__show(const struct warnings *warnings, struct view *view)
{
	view__table(view, "warnings", "What the tracer could not see");
	for (size_t i = 0; i < warnings->count; i++) {
		if (!view__row(view))
			continue;
		show_pid(view, warnings->items[i].process);
		view__number(view, "time_ns", CELL_TIME, warnings->items[i].time_ns);
		view__note(view, "text", warnings->items[i].text);
	}
}
