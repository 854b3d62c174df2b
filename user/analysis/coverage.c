/* What the trace covers, and what it lost. */
#include "analysis/analysis.h"

#include "util/mem.h"

struct loss_total {
	struct saved_loss first;
	uint64_t count;
	bool casts_doubt;
};

struct coverage {
	struct analysis analysis;
	struct keyed processes, losses;
};

static void on_process(struct listener *listener, const struct saved_process *process)
{
	struct coverage *coverage = (struct coverage *)listener;

	*(const void **)keyed__at(&coverage->processes, process->id, 0, 0, sizeof(void *)) =
		process;
}

static void on_loss(struct listener *listener, const struct saved_loss *loss)
{
	struct coverage *coverage = (struct coverage *)listener;
	struct loss_total *total = keyed__at(&coverage->losses, (uintptr_t)loss->cause,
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
	for (size_t i = 0; i < coverage->processes.count; i++) {
		const struct saved_process *process = *(void **)coverage->processes.items[i];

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
	for (size_t i = 0; i < coverage->losses.count; i++) {
		const struct loss_total *total = coverage->losses.items[i];
		const struct saved_process *process = total->first.process;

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
	keyed__clear(&((struct coverage *)analysis)->processes);
	keyed__clear(&((struct coverage *)analysis)->losses);
}

struct analysis *coverage__new(void)
{
	struct coverage *coverage = xcalloc(1, sizeof(*coverage));

	coverage->analysis = (struct analysis){
		.listener = { .process = on_process, .loss = on_loss }, .show = show, .clear = clear
	};
	return &coverage->analysis;
}
