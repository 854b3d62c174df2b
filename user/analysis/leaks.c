/* msMemScope's leaks: between steps, between marks, and at exit. */
#include "analysis/analysis.h"

#include <inttypes.h>
#include <string.h>

#include "util/log.h"
#include "util/mem.h"

#define MARKS_NEEDED 3

struct progress {
	uint64_t ended_step, marks;
	struct table between_marks; /* the live blocks from between the first two, by id */
};

struct leaks {
	struct analysis analysis;
	struct by_id processes;
	struct keyed by_step, by_mark, at_end;
	uint64_t most_marks;
};

static struct progress *progress_of(struct listener *listener, const struct process *saved)
{
	return by_id__at(&((struct leaks *)listener)->processes, saved->id,
			 sizeof(struct progress));
}

static void block_opened(struct listener *listener, const struct block *block)
{
	struct leaks *leaks = (struct leaks *)listener;
	struct progress *process = progress_of(listener, block->origin->process);

	if (process->marks == leaks->analysis.question->mark_index + 1)
		table__put(&process->between_marks, block->id, (void *)block);
}

static void add_if_step_leak(struct leaks *leaks, struct keyed *findings, const struct block *block)
{
	const struct origin *origin = block->origin;

	if (block->step >= FIRST_JUDGED_STEP && origin->pool->type->role != ROLE_WORKSPACE &&
	    block->step < progress_of(&leaks->analysis.listener, origin->process)->ended_step)
		findings__add(findings, block, block->step);
}

static void block_ended(struct listener *listener, const struct block *block,
			enum block_state state, uint64_t time_ns)
{
	struct leaks *leaks = (struct leaks *)listener;

	(void)time_ns;
	table__take(&progress_of(listener, block->origin->process)->between_marks, block->id);
	if (!is_never_freed(state))
		return;
	findings__add(&leaks->at_end, block, 0);
	add_if_step_leak(leaks, &leaks->by_step, block);
}

static void step_ended(struct listener *listener, const struct process *saved, uint64_t time_ns)
{
	(void)time_ns;
	progress_of(listener, saved)->ended_step = saved->step;
}

static void on_mark(struct leaks *leaks, struct progress *process)
{
	const struct block *block;
	size_t cursor = 0;

	if (++process->marks > leaks->most_marks)
		leaks->most_marks = process->marks;
	if (process->marks != leaks->analysis.question->mark_index + MARKS_NEEDED)
		return;
	while ((block = table__next(&process->between_marks, &cursor)))
		findings__add(&leaks->by_mark, block, 0);
	table__clear(&process->between_marks, NULL);
}

static void on_event(struct listener *listener, const struct event *event)
{
	struct leaks *leaks = (struct leaks *)listener;
	const char *mark = leaks->analysis.question->mark;

	if (mark && event->name && event->type == TYPE(MARK) && !strcmp(event->name, mark))
		on_mark(leaks, progress_of(listener, event->process));
}

struct step_leaks {
	struct leaks *leaks;
	struct keyed findings;
};

static void add_open_block(void *context, const struct block *block)
{
	struct step_leaks *now = context;

	add_if_step_leak(now->leaks, &now->findings, block);
}

/* Those of the blocks that have ended, and of the open ones if they ended now. */
static struct keyed find_step_leaks(struct leaks *leaks)
{
	struct step_leaks now = { .leaks = leaks };

	for_each_item(const struct finding, finding, &leaks->by_step)
		*(struct finding *)keyed__at(&now.findings, finding->origin->id, finding->tag, 0,
					     sizeof(*finding)) = *finding;
	for_each_process(process, leaks->analysis.stream)
		process__visit_blocks(process, add_open_block, &now);
	findings__sort(&now.findings);
	return now.findings;
}

/* A block that one step keeps may be a lazy start. A stack that keeps some in most steps leaks. */
static bool leaks_in_most_steps(struct leaks *leaks, const struct keyed *by_step)
{
	struct keyed counts = { 0 };
	bool does = false;

	for_each_item(const struct finding, finding, by_step) {
		uint64_t judged = progress_of(&leaks->analysis.listener, finding->origin->process)
					  ->ended_step -
				  FIRST_JUDGED_STEP;
		uint64_t *count = keyed__at(&counts, finding->origin->id, 0, 0, sizeof(*count));

		does |= ++*count >= 2 && *count > judged / 2;
	}
	keyed__clear(&counts);
	return does;
}

static void show(struct analysis *analysis, struct view *view)
{
	struct leaks *leaks = (struct leaks *)analysis;
	const struct question *question = analysis->question;
	struct keyed by_step = find_step_leaks(leaks);

	findings__sort(&leaks->by_mark);
	findings__sort(&leaks->at_end);
	analysis->has_found_leak = leaks->by_mark.count || leaks_in_most_steps(leaks, &by_step);
	if (question->mark && leaks->most_marks < question->mark_index + MARKS_NEEDED)
		log_line("warning: --mark needs %" PRIu64
			 " marks '%s' in one process, and found %" PRIu64,
			 question->mark_index + MARKS_NEEDED, question->mark, leaks->most_marks);

	view__table(view, "step_leaks",
		    "Leaks between steps: outlived the next step, and never freed");
	for_each_item(const struct finding, finding, &by_step) {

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
	for_each_item(const struct finding, finding, &leaks->at_end)
		if (finding->origin->process->has_exited && view__row(view))
			finding__show(finding, view);
	keyed__clear(&by_step);
}

static void clear(struct analysis *analysis)
{
	struct leaks *leaks = (struct leaks *)analysis;

	for (size_t i = 0; i < leaks->processes.count; i++)
		table__clear(&((struct progress *)leaks->processes.items)[i].between_marks, NULL);
	by_id__clear(&leaks->processes);

	keyed__clear(&leaks->by_step);
	keyed__clear(&leaks->by_mark);
	keyed__clear(&leaks->at_end);
}

struct analysis *leaks__new(struct stream *stream, const struct question *question)
{
	const struct analysis model = { .listener = { .rare_event = on_event,
						      .block_opened = block_opened,
						      .block_ended = block_ended,
						      .step_ended = step_ended },
					.show = show,
					.clear = clear };

	return analysis__new(model, sizeof(struct leaks), stream, question);
}
