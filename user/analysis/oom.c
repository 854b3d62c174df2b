/* Failed allocations, and the records that were written about running out of memory. */
#include "analysis/analysis.h"

#include <string.h>

#include "analysis/oom_holders.h"
#include "trace/device_parts.h"
#include "util/log.h"
#include "util/mem.h"

/* A process that retries can write them without end, and the first ones tell the cause. */
#define MAX_RECORDS 10000

struct failures {
	const struct process *process;
	const struct pool *pool;
	const struct stack *stack;
	uint64_t count, largest, first_ns;
};

struct oom {
	struct analysis analysis;
	struct keyed failures;
	struct kept_events records; /* the tag of each is the number of its trigger */
	struct by_id last_trigger;  /* by process */
	struct oom_holders holders;
	uint64_t triggers, dropped;
};

static void note_failure(struct oom *oom, const struct event *event)
{
	const struct pool *pool = stream__pool(oom->analysis.stream, event->type, event->device);
	struct failures *failures = keyed__at(&oom->failures, event->process->id, pool->id,
					      (uintptr_t)event->stack, sizeof(*failures));
	uint64_t size;

	if (!failures->count)
		*failures = (struct failures){ .process = event->process,
					       .pool = pool,
					       .stack = event->stack,
					       .first_ns = event->time_ns };
	failures->count++;
	if (attr_list__number(&event->attrs, "size", &size) && size > failures->largest)
		failures->largest = size;
}

static bool is_trigger(const struct event *event)
{
	return event->type == TYPE(OOM_TRIGGER);
}

static bool is_snapshot(const struct event *event)
{
	return event->kind == EVENT_SNAPSHOT && event->name && !strcmp(event->name, OOM_SNAPSHOT);
}

static void on_event(struct listener *listener, const struct event *event)
{
	struct oom *oom = (struct oom *)listener;
	uint64_t *last;

	if (event->kind == EVENT_MALLOC_FAILED)
		note_failure(oom, event);
	if (event->kind != EVENT_OOM_DETAIL && !is_snapshot(event))
		return;
	/* These have a table of their own. */
	if (!strcmp(event->type->name, OOM_DEVICE_USER))
		return;
	last = by_id__at(&oom->last_trigger, event->process->id, sizeof(*last));
	if (is_trigger(event)) {
		*last = ++oom->triggers;
		oom_holders__add(&oom->holders, event, *last);
	}
	if (oom->records.count < MAX_RECORDS)
		kept_events__add(&oom->records, event)->tag = *last;
	else
		oom->dropped++;
}

static void show_failures(const struct oom *oom, struct view *view)
{
	view__table(view, "failed_allocations", "Failed allocations");
	for_each_item(const struct failures, failures, &oom->failures) {

		if (!view__row(view))
			continue;
		show_pid(view, failures->process);
		view__pool(view, failures->pool);
		view__number(view, "count", CELL_COUNT, failures->count);
		view__number(view, "largest_bytes", CELL_BYTES, failures->largest);
		view__number(view, "first_ns", CELL_TIME, failures->first_ns);
		view__stack(view, failures->stack);
	}
}

/* The number of the trigger that a kept record belongs to, or 0. */
static uint64_t oom_of(const struct event *event)
{
	return ((const struct kept_event *)event)->tag;
}

static void show_place(const struct event *event, struct view *view)
{
	view__number(view, "time_ns", CELL_TIME, event->time_ns);
	show_pid(view, event->process);
	view__device(view, event->device);
}

static void show_trigger(const struct event *event, struct view *view)
{
	view__number(view, "oom", CELL_COUNT, oom_of(event));
	show_place(event, view);
	view__text(view, "function", attr_list__text(&event->attrs, "func"));
	show_attr(view, "requested_bytes", CELL_BYTES, &event->attrs, "req_size");
	show_attr(view, "code", CELL_COUNT, &event->attrs, "code");
	show_attr(view, "suppressed", CELL_COUNT, &event->attrs, "suppressed");
	view__stack(view, event->stack);
}

static void show_snapshot(const struct event *event, struct view *view)
{
	show_place(event, view);
	view__text(view, "pool", attr_list__text(&event->attrs, "pool"));
	show_attr(view, "allocated_bytes", CELL_BYTES, &event->attrs, "allocated");
	show_attr(view, "reserved_bytes", CELL_BYTES, &event->attrs, "reserved");
	show_attr(view, "traced_bytes", CELL_BYTES, &event->attrs, "traced");
	show_attr(view, "free_bytes", CELL_BYTES, &event->attrs, "free");
	show_attr(view, "total_bytes", CELL_BYTES, &event->attrs, "total");
	show_attr(view, "rss_bytes", CELL_BYTES, &event->attrs, "rss");
}

static bool is_detail(const struct event *event)
{
	return !is_trigger(event) && !is_snapshot(event);
}

static void show_detail(const struct event *event, struct view *view)
{
	uint64_t address = event->address;

	attr_list__number(&event->attrs, "ptr", &address);
	view__maybe(view, "oom", CELL_COUNT, oom_of(event), oom_of(event));
	view__text(view, "record", event->type->name);
	view__text(view, "pool", attr_list__text(&event->attrs, "pool"));
	show_attr(view, "bytes", CELL_BYTES, &event->attrs, "size");
	show_attr(view, "blocks", CELL_COUNT, &event->attrs, "blocks");
	view__maybe(view, "addr", CELL_ADDRESS, address, address);
	show_attr(view, "start_ns", CELL_TIME, &event->attrs, "timestamp");
	view__stack(view, event->stack);
}

static void show(struct analysis *analysis, struct view *view)
{
	static const struct {
		const char *key, *title;
		bool (*selects)(const struct event *event);
		void (*show)(const struct event *event, struct view *view);
	} tables[] = {
		{ "ooms", "Out of memory", is_trigger, show_trigger },
		{ "oom_snapshots", "Memory when it ran out", is_snapshot, show_snapshot },
		{ "oom_details", "Blocks and holders when it ran out", is_detail, show_detail },
	};
	const struct oom *oom = (struct oom *)analysis;

	if (oom->dropped)
		log_line("warning: only the first %d out-of-memory records are shown; --from gives "
			 "later ones",
			 MAX_RECORDS);
	show_failures(oom, view);
	for (size_t table = 0; table < ARRAY_SIZE(tables); table++) {
		const struct type *type = NULL;

		view__table(view, tables[table].key, tables[table].title);
		for (size_t i = 0; i < oom->records.count; i++) {
			const struct event *event = &oom->records.items[i]->event;

			if (!tables[table].selects(event))
				continue;
			if (event->type != type && oom_of(event) <= 1)
				view__next_group(view);
			type = event->type;
			if (view__row(view))
				tables[table].show(event, view);
		}
	}
	oom_holders__show(&oom->holders, view);
}

static void clear(struct analysis *analysis)
{
	struct oom *oom = (struct oom *)analysis;

	keyed__clear(&oom->failures);
	kept_events__clear(&oom->records);
	by_id__clear(&oom->last_trigger);
	oom_holders__clear(&oom->holders);
}

struct analysis *oom__new(struct stream *stream, const struct question *question)
{
	const struct analysis model = { .listener.rare_event = on_event,
					.show = show,
					.clear = clear };
	struct oom *oom = (struct oom *)analysis__new(model, sizeof(*oom), stream, question);

	oom_holders__listen(&oom->holders, stream);
	return &oom->analysis;
}
