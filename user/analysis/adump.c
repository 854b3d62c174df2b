/* From the task that a device error names to its operator, its tensors and their allocations. */
#include "analysis/analysis.h"

#include <string.h>

#include "util/log.h"
#include "util/mem.h"

struct adump {
	struct analysis analysis;
	struct kept_events records;
};

static bool has_value(const struct event *event, const char *key, uint64_t wanted)
{
	uint64_t value;

	return attr_list__number(&event->attrs, key, &value) && value == wanted;
}

static void on_event(struct listener *listener, const struct event *event)
{
	struct adump *adump = (struct adump *)listener;
	const struct question *question = adump->analysis.question;

	if (question->has_task && event->kind == EVENT_ADUMP &&
	    has_value(event, "task_id", question->task) &&
	    (!question->has_stream || has_value(event, "stream_id", question->stream)))
		kept_events__add(&adump->records, event);
}

static void show(struct analysis *analysis, struct view *view)
{
	const struct kept_events *records = &((struct adump *)analysis)->records;

	if (analysis->question->has_task && !records->count)
		log_line(
			"warning: no ADUMP record has that task; was it traced with --probes adump?");
	view__whole_table(view, "task", "The task, with the stacks that allocated its tensors");
	for (size_t i = 0; i < records->count; i++) {
		const struct event *event = &records->items[i]->event;
		const struct block *block = event->block;

		view__row(view);
		view__number(view, "time_ns", CELL_TIME, event->time_ns);
		show_pid(view, event->process);
		view__device(view, event->device);
		show_attr(view, "stream", CELL_COUNT, &event->attrs, "stream_id");
		view__text(view, "record", event->type->name);
		view__text(view, "name", event->name);
		view__text(view, "op_type", attr_list__text(&event->attrs, "op_type"));
		show_attr(view, "index", CELL_COUNT, &event->attrs, "index");
		view__maybe(view, "addr", CELL_ADDRESS, event->address, event->address);
		show_attr(view, "bytes", CELL_BYTES, &event->attrs, "size");
		view__text(view, "dtype", attr_list__text(&event->attrs, "dtype"));
		view__text(view, "shape", attr_list__text(&event->attrs, "shape"));
		view__maybe(view, "block_addr", CELL_ADDRESS, block ? block->address : 0, block);
		view__maybe(view, "block_size", CELL_BYTES, block ? block->size : 0, block);
		view__stack(view, block ? block->origin->stack : event->stack);
	}
}

static void clear(struct analysis *analysis)
{
	kept_events__clear(&((struct adump *)analysis)->records);
}

struct analysis *adump__new(struct stream *stream, const struct question *question)
{
	const struct analysis model = { .listener.rare_event = on_event,
					.show = show,
					.clear = clear };

	return analysis__new(model, sizeof(struct adump), stream, question);
}
