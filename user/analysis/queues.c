/* How long each stage of the queues took. */
#include "analysis/analysis.h"

#include <string.h>

#include "util/mem.h"

/* Durations are counted by their first three digits, which bounds the memory. */
#define DIGITS_LIMIT 1000

struct bin {
	uint64_t duration_ns, count;
};

struct stage {
	const struct process *process;
	const char *name;
	int device;
	bool has_queue;
	uint64_t queue, count, max_ns;
	double sum_ns;
	struct keyed bins;
};

struct queues {
	struct analysis analysis;
	struct keyed stages;
};

static uint64_t round_down(uint64_t value)
{
	uint64_t scale = 1;

	while (value / scale >= DIGITS_LIMIT)
		scale *= 10;
	return value / scale * scale;
}

static void on_event(struct listener *listener, const struct event *event)
{
	struct queues *queues = (struct queues *)listener;
	uint64_t duration_ns, queue = UINT64_MAX;
	struct stage *stage;
	const char *name;
	struct bin *bin;
	bool has_queue;

	if (event->kind != EVENT_QUEUE ||
	    !attr_list__number(&event->attrs, "duration_ns", &duration_ns))
		return;
	name = catalog__text(&queues->analysis.stream->catalog, event->name);
	has_queue = attr_list__number(&event->attrs, "queue", &queue);
	stage = keyed__at(&queues->stages, event->process->id << 32 | (uint32_t)event->device,
			  (uintptr_t)name, queue, sizeof(*stage));
	if (!stage->count)
		*stage = (struct stage){ .process = event->process,
					 .name = name,
					 .device = event->device,
					 .has_queue = has_queue,
					 .queue = queue };
	stage->count++;
	stage->sum_ns += (double)duration_ns;
	if (duration_ns > stage->max_ns)
		stage->max_ns = duration_ns;
	bin = keyed__at(&stage->bins, round_down(duration_ns), 0, 0, sizeof(*bin));
	*bin = (struct bin){ round_down(duration_ns), bin->count + 1 };
}

static int compare_bins(const void *left, const void *right)
{
	const struct bin *a = *(void *const *)left, *b = *(void *const *)right;

	return ORDER(a->duration_ns, b->duration_ns);
}

static uint64_t percentile(const struct stage *stage, unsigned int percent)
{
	const struct bin *bin = stage->bins.items[0];

	for (uint64_t i = 1, seen = bin->count; seen * 100 < stage->count * percent; i++) {
		bin = stage->bins.items[i];
		seen += bin->count;
	}
	return bin->duration_ns;
}

static void show(struct analysis *analysis, struct view *view)
{
	const struct keyed *stages = &((struct queues *)analysis)->stages;

	view__whole_table(view, "queues", "Queue latency");
	for (size_t i = 0; i < stages->count; i++) {
		struct stage *stage = stages->items[i];

		keyed__sort(&stage->bins, compare_bins);
		view__row(view);
		show_pid(view, stage->process);
		view__device(view, stage->device);
		view__maybe(view, "queue", CELL_COUNT, stage->queue, stage->has_queue);
		view__text(view, "stage", stage->name);
		view__number(view, "count", CELL_COUNT, stage->count);
		view__number(view, "mean_ns", CELL_DURATION,
			     to_whole(stage->sum_ns / (double)stage->count));
		view__number(view, "p50_ns", CELL_DURATION, percentile(stage, 50));
		view__number(view, "p99_ns", CELL_DURATION, percentile(stage, 99));
		view__number(view, "max_ns", CELL_DURATION, stage->max_ns);
	}
}

static void clear(struct analysis *analysis)
{
	struct queues *queues = (struct queues *)analysis;

	for (size_t i = 0; i < queues->stages.count; i++)
		keyed__clear(&((struct stage *)queues->stages.items[i])->bins);
	keyed__clear(&queues->stages);
}

struct analysis *queues__new(struct stream *stream, const struct question *question)
{
	const struct analysis model = { .listener.rare_event = on_event,
					.show = show,
					.clear = clear };

	return analysis__new(model, sizeof(struct queues), stream, question);
}
