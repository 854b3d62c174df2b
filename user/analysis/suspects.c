/* Each process is judged on its own: the blocks that short-lived processes leave to the system must
 * not add up to a leak. The clues of all are then grouped. judge/trial.h has the steps.
 */
#include "analysis/suspects.h"

#include <stdlib.h>

#include "analysis/judge/conclusion.h"
#include "analysis/judge/grouping.h"
#include "util/mem.h"

/* Of processes that have ended, unless the stream keeps its history. */
#define MAX_PAST_CLUES 512
#define MIN_FREES 4
/* The share of a core that is taken for work. An idle server's timers can use a little, so more is
 * asked of a process whose probes should have fired.
 */
#define MIN_BUSY 0.0005
#define MIN_BUSY_UNSEEN 0.02

struct suspects {
	struct listener listener;
	struct stream *stream;
	struct growth growth;
	struct holders holders;
	struct totals *totals;
	struct device_facts *device_facts;
	struct sign_book signs;
	struct clues past_clues;
	struct facts past_facts;
	struct lineup lineup;
	struct conclusion conclusion;
	char *text;
};

const char *verdict__name(enum verdict verdict)
{
	static const char *const names[] = { "leak",	      "fragmentation", "pending",
					     "copy-on-write", "undecided",     "cache",
					     "warm-up" };

	return names[verdict];
}

const char *result__name(enum result result)
{
	static const char *const names[] = { "no-leak", "inconclusive", "leak" };

	return names[result];
}

/* Short-lived blocks are the finer measure, but windows see only some of them. */
static const struct curve *work_done(const struct signs *signs, const struct work *work)
{
	double cpu_ns = curve__count(&signs->cpu_ns, work->end_ns + signs->cpu_ns.width_ns) -
			curve__count(&signs->cpu_ns, work->start_ns);
	double least = signs->has_probes && !signs->has_blocks ? MIN_BUSY_UNSEEN : MIN_BUSY;
	bool is_busy = cpu_ns > least * (double)(work->end_ns - work->start_ns);

	if (signs->frees.value >= MIN_FREES && !(signs->pauses && is_busy))
		return &signs->frees;
	return is_busy ? &signs->cpu_ns : NULL;
}

/* Works on copies, so the process may go on. */
static void judge(struct suspects *suspects, const struct process *process, struct clues *clues,
		  struct facts *facts)
{
	struct trial trial = { suspects->stream,
			       process,
			       &suspects->growth,
			       &suspects->holders,
			       suspects->totals,
			       suspects->device_facts,
			       sign_book__of(&suspects->signs, process),
			       .work = { NULL, process->start_ns,
					 process->end_ns ?: suspects->stream->now_ns,
					 process->has_exited } };
	uint64_t window_ns = suspects->growth.window_ns;

	if (window_ns && trial.work.end_ns - trial.work.start_ns > window_ns)
		trial.work.start_ns = trial.work.end_ns - window_ns;
	trial.work.done = work_done(trial.signs, &trial.work);
	trial__judge_blocks(&trial);
	trial__judge_holders(&trial);
	trial__judge_pools(&trial);
	trial__judge_totals(&trial);
	facts__add(facts, &trial);
	for_each_clue(clue, &trial.clues)
		clues__add(clues, clue);
	free(trial.clues.items);
}

static bool is_past(const struct suspects *suspects, const struct process *process)
{
	return process->has_exited || (process->end_ns && !suspects->stream->keeps_history);
}

/* This listener comes first, so the others still know the process. */
static void process_ended(struct listener *listener, const struct process *process)
{
	struct suspects *suspects = (struct suspects *)listener;
	struct clues *clues = &suspects->past_clues;

	if (!is_past(suspects, process))
		return;
	judge(suspects, process, clues, &suspects->past_facts);
	sign_book__forget(&suspects->signs, process);
	if (suspects->stream->keeps_history || clues->count <= MAX_PAST_CLUES)
		return;
	qsort(clues->items, clues->count, sizeof(void *), compare_clues);
	while (clues->count > MAX_PAST_CLUES)
		free(clues->items[--clues->count]);
}

struct suspects *suspects__new(struct stream *stream)
{
	struct suspects *suspects = xcalloc(1, sizeof(*suspects));

	suspects->listener = (struct listener){ .process_ended = process_ended };
	suspects->stream = stream;
	stream__listen(stream, &suspects->listener);
	growth__listen(&suspects->growth, stream);
	holders__listen(&suspects->holders, stream);
	sign_book__listen(&suspects->signs, stream);
	suspects->totals = totals__new(stream, 0);
	suspects->device_facts = device_facts__new(stream);
	return suspects;
}

void suspects__bound(struct suspects *suspects, uint64_t window_ns, size_t max_series)
{
	suspects->growth.window_ns = suspects->signs.window_ns = window_ns;
	suspects->growth.max_series = max_series;
	totals__free(suspects->totals);
	suspects->totals = totals__new(suspects->stream, window_ns / 2);
}

void suspects__free(struct suspects *suspects)
{
	if (!suspects)
		return;
	stream__unlisten(suspects->stream, &suspects->listener);
	growth__clear(&suspects->growth);
	holders__clear(&suspects->holders);
	sign_book__clear(&suspects->signs);
	totals__free(suspects->totals);
	device_facts__free(suspects->device_facts);
	clues__clear(&suspects->past_clues);
	lineup__clear(&suspects->lineup);
	free(suspects->text);
	free(suspects);
}

const struct growth *suspects__growth(const struct suspects *suspects)
{
	return &suspects->growth;
}

const struct holders *suspects__holders(const struct suspects *suspects)
{
	return &suspects->holders;
}

const struct totals *suspects__totals(const struct suspects *suspects)
{
	return suspects->totals;
}

const struct conclusion *suspects__conclude(struct suspects *suspects,
					    const struct process *process)
{
	struct facts facts = process ? (struct facts){ 0 } : suspects->past_facts;
	struct conclusion *conclusion = &suspects->conclusion;
	struct clues clues = { 0 };
	size_t present;

	for_each_process(each, suspects->stream)
		if (!is_past(suspects, each) && (!process || each == process))
			judge(suspects, each, &clues, &facts);
	present = clues.count;
	for (size_t i = 0; !process && i < suspects->past_clues.count; i++)
		clues__add(&clues, suspects->past_clues.items[i]);
	lineup__fill(&suspects->lineup, &clues);
	clues.count = present;
	clues__clear(&clues);
	conclusion->suspects = suspects->lineup.suspects;
	conclusion->count = suspects->lineup.count;
	free(suspects->text);
	conclusion->text = suspects->text = conclude(conclusion, &facts);
	return conclusion;
}
