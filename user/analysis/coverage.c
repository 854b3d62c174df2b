/* What the trace covers, and what it lost. */
#include "analysis/analysis.h"

#include "util/mem.h"

struct loss_total {
	struct loss first;
	uint64_t count;
	bool casts_doubt;
};

struct coverage {
	struct analysis analysis;
	struct keyed losses;
};

static void on_loss(struct listener *listener, const struct loss *loss)
{
	struct coverage *coverage = (struct coverage *)listener;
	const char *cause = catalog__text(&coverage->analysis.stream->catalog, loss->cause);
	struct loss_total *total = keyed__at(&coverage->losses, (uintptr_t)cause,
					     (uintptr_t)loss->process, 0, sizeof(*total));

	if (!total->first.cause)
		total->first = *loss;
	total->count += loss->count;
	total->casts_doubt |= loss->casts_doubt;
}

static void show(struct analysis *analysis, struct view *view)
{
	struct coverage *coverage = (struct coverage *)analysis;

	view__table(view, "processes", "Processes");
	for_each_process(process, analysis->stream) {
		if (!view__row(view))
			continue;
		show_pid(view, process);
		view__text(view, "comm", process->comm);
		view__text(view, "host", process->run->host);
		view__caveat(view, "steps", CELL_COUNT, process->step);
		view__number(view, "exited", CELL_FLAG, process->has_exited);
		view__text(view, "container_id", process->container_id);
	}
	view__table(view, "losses", "Lost records");
	for_each_item(const struct loss_total, total, &coverage->losses) {
		const struct process *process = total->first.process;

		if (!view__row(view))
			continue;
		view__maybe(view, "pid", CELL_COUNT, process ? (uint64_t)process->pid : 0, process);
		view__text(view, "cause", total->first.cause);
		view__number(view, "count", CELL_COUNT, total->count);
		view__number(view, "first_ns", CELL_TIME, total->first.time_ns);
		view__number(view, "casts_doubt", CELL_FLAG, total->casts_doubt);
	}
}

static void clear(struct analysis *analysis)
{

	keyed__clear(&((struct coverage *)analysis)->losses);
}

struct analysis *coverage__new(struct stream *stream, const struct question *question)
{
	const struct analysis model = { .listener.loss = on_loss, .show = show, .clear = clear };

	return analysis__new(model, sizeof(struct coverage), stream, question);
}
