/* How a pool's use swings within a step, and whether steps end where they began. */
#include "analysis/analysis.h"

#include "util/mem.h"

#define MILLION 1e6

struct gap {
	uint64_t step, least;
	double ratio; /* of the least in use to the most */
};

struct swing {
	const struct process *process;
	const struct holding *holding;
	struct swing *next; /* of the same process */
	uint64_t at_start, least, most;
	bool has_changed, has_doubts; /* in this step */
	uint64_t steps, grew, shrank, net;
	struct gap min_gap, max_gap;
};

struct fluctuation {
	struct analysis analysis;
	struct keyed swings;
	struct by_id first_swing; /* by process */
};

static struct swing **first_swing(struct listener *listener, const struct process *process)
{
	return by_id__at(&((struct fluctuation *)listener)->first_swing, process->id,
			 sizeof(void *));
}

static struct swing *change(struct listener *listener, const struct block *block)
{
	const struct origin *origin = block->origin;
	uint64_t used = origin->holding->sums.held.bytes;
	struct swing *swing = keyed__at(&((struct fluctuation *)listener)->swings,
					(uintptr_t)origin->holding, 0, 0, sizeof(*swing));

	if (!swing->holding) {
		*swing = (struct swing){ .process = origin->process,
					 .holding = origin->holding,
					 .next = *first_swing(listener, origin->process) };
		*first_swing(listener, origin->process) = swing;
	}
	if (!swing->has_changed || used < swing->least)
		swing->least = used;
	if (!swing->has_changed || used > swing->most)
		swing->most = used;
	swing->has_changed = true;
	return swing;
}

static void block_opened(struct listener *listener, const struct block *block)
{
	change(listener, block);
}

static void block_ended(struct listener *listener, const struct block *block,
			enum block_state state, uint64_t time_ns)
{
	(void)time_ns;
	change(listener, block)->has_doubts |= state != BLOCK_FREED;
}

static void step_began(struct listener *listener, const struct process *process, uint64_t time_ns)
{
	(void)time_ns;
	for (struct swing *swing = *first_swing(listener, process); swing; swing = swing->next) {
		swing->at_start = swing->holding->sums.held.bytes;
		swing->has_changed = swing->has_doubts = false;
	}
}

static void judge(struct swing *swing, uint64_t step)
{
	const struct gap gap = { step, swing->least, (double)swing->least / (double)swing->most };
	uint64_t used = swing->holding->sums.held.bytes;

	if (!swing->steps || gap.ratio < swing->min_gap.ratio)
		swing->min_gap = gap;
	if (!swing->steps || gap.ratio > swing->max_gap.ratio)
		swing->max_gap = gap;
	swing->steps++;
	swing->grew += used > swing->at_start;
	swing->shrank += used < swing->at_start;
	swing->net += used - swing->at_start;
}

static void step_ended(struct listener *listener, const struct process *process, uint64_t time_ns)
{
	(void)time_ns;
	for (struct swing *swing = *first_swing(listener, process); swing; swing = swing->next)
		if (process->step >= FIRST_JUDGED_STEP && swing->has_changed && swing->most &&
		    !swing->has_doubts)
			judge(swing, process->step);
}

static void show_gap(const struct swing *swing, const char *name, const struct gap *gap,
		     struct view *view)
{
	if (!swing->steps || !view__row(view))
		return;
	show_pid(view, swing->process);
	view__pool(view, swing->holding->pool);
	view__text(view, "gap", name);
	view__number(view, "step", CELL_COUNT, gap->step);
	view__number(view, "ratio_percent", CELL_PERCENT, to_whole(gap->ratio * MILLION));
	view__number(view, "least_bytes", CELL_BYTES, gap->least);
}

static void show(struct analysis *analysis, struct view *view)
{
	const struct keyed *swings = &((struct fluctuation *)analysis)->swings;

	view__table(view, "step_balance", "Balance of the steps after the first");
	for_each_item(const struct swing, swing, swings) {

		if (!swing->steps || !view__row(view))
			continue;
		show_pid(view, swing->process);
		view__pool(view, swing->holding->pool);
		view__number(view, "steps", CELL_COUNT, swing->steps);
		view__number(view, "grew", CELL_COUNT, swing->grew);
		view__number(view, "shrank", CELL_COUNT, swing->shrank);
		view__number(view, "net_bytes", CELL_CHANGE, swing->net);
	}
	view__table(view, "fluctuation", "Fluctuation: a step's least use as a share of its most");
	for_each_item(const struct swing, swing, swings) {

		show_gap(swing, "MinGap", &swing->min_gap, view);
		show_gap(swing, "MaxGap", &swing->max_gap, view);
	}
}

static void clear(struct analysis *analysis)
{
	keyed__clear(&((struct fluctuation *)analysis)->swings);
	by_id__clear(&((struct fluctuation *)analysis)->first_swing);
}

struct analysis *fluctuation__new(struct stream *stream, const struct question *question)
{
	const struct analysis model = { .listener = { .block_opened = block_opened,
						      .block_ended = block_ended,
						      .step_began = step_began,
						      .step_ended = step_ended },
					.show = show,
					.clear = clear };

	return analysis__new(model, sizeof(struct fluctuation), stream, question);
}
