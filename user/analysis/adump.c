/* From the task that a device error names to its operator, its tensors and their allocations. */
#include "analysis/analysis.h"

#include <string.h>

#include "util/log.h"
#include "util/mem.h"

struct adump {
	struct analysis analysis;
	struct kept_events records;
};

static bool has_value(const struct saved_event *event, const char *key, uint64_t wanted)
{
	uint64_t value;

	return saved_attrs__number(&event->attrs, key, &value) && value == wanted;
}

static void on_event(struct listener *listener, const struct saved_event *event)
{
	struct adump *adump = (struct adump *)listener;
	const struct question *question = adump->analysis.question;

	if (question->has_task && !strcmp(event->event, "ADUMP") &&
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
		const struct saved_event *event = &records->items[i]->event;
		const struct saved_block *block = event->block;

		view__row(view);
		view__number(view, "time_ns", CELL_TIME, event->time_ns);
		show_pid(view, event->process);
		view__device(view, event->device);
		show_attr(view, "stream", CELL_COUNT, &event->attrs, "stream_id");
		view__text(view, "record", event->type);
		view__text(view, "name", event->name);
		view__text(view, "op_type", saved_attrs__text(&event->attrs, "op_type"));
		show_attr(view, "index", CELL_COUNT, &event->attrs, "index");
		view__maybe(view, "addr", CELL_ADDRESS, event->address, event->address);
		show_attr(view, "bytes", CELL_BYTES, &event->attrs, "size");
		view__text(view, "dtype", saved_attrs__text(&event->attrs, "dtype"));
		view__text(view, "shape", saved_attrs__text(&event->attrs, "shape"));
		view__maybe(view, "block_addr", CELL_ADDRESS, block ? block->address : 0, block);
		view__maybe(view, "block_size", CELL_BYTES, block ? block->size : 0, block);
		view__stack(view, block ? block->site->stack : event->stack);
	}
}

static void clear(struct analysis *analysis)
{
	kept_events__clear(&((struct adump *)analysis)->records);
}

struct analysis *adump__new(void)
{
	struct adump *adump = xcalloc(1, sizeof(*adump));

	adump->analysis =
		(struct analysis){ .listener.rare_event = on_event, .show = show, .clear = clear };
	return &adump->analysis;
}
