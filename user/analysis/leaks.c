/* msMemScope's leaks: between steps, between marks, and at exit. */
#include "analysis/analysis.h"

#include <inttypes.h>
#include <string.h>

#include "util/log.h"
#include "util/mem.h"

#define MARKS_NEEDED 3

struct process {
	uint64_t ended_step, marks, launches;
	struct table between_marks; /* the live blocks from between the first two, by id */
};

struct leaks {
	struct analysis analysis;
	struct by_id processes, launches_by_slot;
	struct keyed by_step, by_mark, at_end;
	uint64_t most_marks;
};

static struct process *process_of(struct listener *listener, const struct saved_process *saved)
{
	return by_id__at(&((struct leaks *)listener)->processes, saved->id, sizeof(struct process));
}

static uint64_t *launches_before(struct leaks *leaks, const struct saved_block *block)
{
	return by_id__at(&leaks->launches_by_slot, block->slot, sizeof(uint64_t));
}

static void block_opened(struct listener *listener, const struct saved_block *block)
{
	struct leaks *leaks = (struct leaks *)listener;
	struct process *process = process_of(listener, block->process);

	*launches_before(leaks, block) = process->launches;
	if (process->marks == leaks->analysis.question->mark_index + 1)
		table__put(&process->between_marks, block->id, (void *)block);
}

static void block_ended(struct listener *listener, const struct saved_block *block,
			enum block_state state, uint64_t time_ns)
{
	struct leaks *leaks = (struct leaks *)listener;
	struct process *process = process_of(listener, block->process);
	struct finding *finding;

	(void)time_ns;
	table__take(&process->between_marks, block->id);
	if (state != BLOCK_LIVE)
		return;
	findings__add(&leaks->at_end, block, 0);
	if (block->step < FIRST_JUDGED_STEP || block->step >= process->ended_step ||
	    !strcmp(block->site->pool->type, "PTA_WORKSPACE"))
		return;
	finding = findings__add(&leaks->by_step, block, block->step);
	if (finding->address == block->address)
		finding->kernel_index = *launches_before(leaks, block);
}

static void step_ended(struct listener *listener, const struct saved_process *saved,
		       uint64_t time_ns)
{
	(void)time_ns;
	process_of(listener, saved)->ended_step = saved->step;
}

static void on_mark(struct leaks *leaks, struct process *process)
{
	const struct saved_block *block;
	size_t cursor = 0;

	if (++process->marks > leaks->most_marks)
		leaks->most_marks = process->marks;
	if (process->marks != leaks->analysis.question->mark_index + MARKS_NEEDED)
		return;
	while ((block = table__next(&process->between_marks, &cursor)))
		findings__add(&leaks->by_mark, block, 0);
	table__clear(&process->between_marks, NULL);
}

static void on_event(struct listener *listener, const struct saved_event *event)
{
	struct leaks *leaks = (struct leaks *)listener;
	const char *mark = leaks->analysis.question->mark;

	if (!strcmp(event->type, "KERNEL_LAUNCH"))
		process_of(listener, event->process)->launches++;
	else if (mark && event->name && !strcmp(event->type, "Mark") && !strcmp(event->name, mark))
		on_mark(leaks, process_of(listener, event->process));
}

/* A block that one step keeps may be a lazy start. A stack that keeps some in most steps leaks. */
static bool leaks_in_most_steps(struct leaks *leaks)
{
	struct keyed counts = { 0 };
	bool does = false;

	for (size_t i = 0; i < leaks->by_step.count; i++) {
		const struct finding *finding = leaks->by_step.items[i];
		uint64_t judged =
			process_of(&leaks->analysis.listener, finding->process)->ended_step -
			FIRST_JUDGED_STEP;
		uint64_t *count = keyed__at(&counts, finding->process->id, finding->site->id, 0,
					    sizeof(*count));

		does |= ++*count >= 2 && *count > judged / 2;
	}
	keyed__clear(&counts);
	return does;
}

static void show(struct analysis *analysis, struct view *view)
{
	struct leaks *leaks = (struct leaks *)analysis;
	const struct question *question = analysis->question;

	findings__sort(&leaks->by_step);
	findings__sort(&leaks->by_mark);
	findings__sort(&leaks->at_end);
	analysis->has_found_leak = leaks->by_mark.count || leaks_in_most_steps(leaks);
	if (question->mark && leaks->most_marks < question->mark_index + MARKS_NEEDED)
		log_line("warning: --mark needs %" PRIu64
			 " marks '%s' in one process, and found %" PRIu64,
			 question->mark_index + MARKS_NEEDED, question->mark, leaks->most_marks);

	view__table(view, "step_leaks",
		    "Leaks between steps: outlived the next step, and never freed");
	for (size_t i = 0; i < leaks->by_step.count; i++) {
		const struct finding *finding = leaks->by_step.items[i];

		if (!view__row(view))
			continue;
		view__number(view, "step", CELL_COUNT, finding->tag);
		view__caveat(view, "kernel_index", CELL_COUNT, finding->kernel_index);
		finding__show(finding, view);
	}
	view__table(view, "mark_leaks",
		    "Leaks between marks: from the first two, live at the third");
	for (size_t i = 0; i < leaks->by_mark.count; i++)
		if (view__row(view))
			finding__show(leaks->by_mark.items[i], view);
	view__table(view, "exit_leaks", "Not freed at exit");
	for (size_t i = 0; i < leaks->at_end.count; i++) {
		const struct finding *finding = leaks->at_end.items[i];

		if (finding->process->has_exited && view__row(view))
			finding__show(finding, view);
	}
}

static void clear(struct analysis *analysis)
{
	struct leaks *leaks = (struct leaks *)analysis;

	for (size_t i = 0; i < leaks->processes.count; i++)
		table__clear(&((struct process *)leaks->processes.items)[i].between_marks, NULL);
	by_id__clear(&leaks->processes);
	by_id__clear(&leaks->launches_by_slot);
	keyed__clear(&leaks->by_step);
	keyed__clear(&leaks->by_mark);
	keyed__clear(&leaks->at_end);
}

struct analysis *leaks__new(void)
{
	struct leaks *leaks = xcalloc(1, sizeof(*leaks));

	leaks->analysis = (struct analysis){ .listener = { .rare_event = on_event,
							   .block_opened = block_opened,
							   .block_ended = block_ended,
							   .step_ended = step_ended },
					     .show = show,
					     .clear = clear };
	return &leaks->analysis;
}
