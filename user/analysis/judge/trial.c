#include "analysis/judge/trial.h"

#include <stdarg.h>
#include <stdlib.h>
#include <sys/param.h>

#include "util/mem.h"

void say(char *text, size_t size, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, size, format, arguments);
	va_end(arguments);
}

static enum verdict verdict_of(const struct trend *trend, const struct work *work)
{
	uint64_t covered_ns = work->end_ns - work->start_ns;
	bool is_quick = trend->duration_ns <= covered_ns / 6 || trend->duration_ns < NS_PER_SECOND;

	if (trend->shape == SHAPE_STEADY)
		return VERDICT_LEAK;
	/* An exit ends the question for what was taken in one go, but not for what kept coming. */
	if (trend->shape > SHAPE_LEVELLED &&
	    !(work->has_exited && is_quick && trend->shape < SHAPE_UNEVEN))
		return VERDICT_UNDECIDED;
	return is_quick ? VERDICT_WARM_UP : VERDICT_CACHE;
}

void clue__rule(struct clue *clue, enum verdict verdict)
{
	clue->suspect.verdict = verdict;
	clue->suspect.matters =
		verdict < VERDICT_UNDECIDED ||
		(verdict == VERDICT_UNDECIDED &&
		 (clue->trend.grown >= MIN_BYTES || clue->trend.shape >= SHAPE_BRIEF));
}

struct clue *trial__add(struct trial *trial, enum source source, const struct type *type,
			int device, const struct trend *trend, uint64_t min_bytes)
{
	const struct total *total = totals__of(trial->totals, trial->process, device);
	struct clue *clue = xcalloc(1, sizeof(*clue));

	*clue = (struct clue){
		.suspect = { .is_growing = trend->is_growing,
			     .type = type ? type->name : NULL,
			     .device = device,
			     .comm = catalog__text(&trial->stream->catalog, trial->process->comm),
			     .bytes = trend->level },
		.pid = trial->process->pid,
		.run = trial->process->run,
		.source = source,
		.type = type,
		.trend = *trend,
	};
	if (total && total->used && total->limit > total->used && !trial->work.has_exited)
		clue->room = total->limit - total->used;
	clue__rule(clue, verdict_of(trend, &trial->work));
	if (trend->grown < min_bytes && clue->suspect.verdict <= VERDICT_UNDECIDED) {
		clue->suspect.verdict = VERDICT_UNDECIDED;
		clue->suspect.matters = false;
		SAY(clue->suspect.remark,
		    "that is too little to tell from the creep of a healthy heap");
	}
	clues__add(&trial->clues, clue);
	return clue;
}

struct trend trial__trend(const struct trial *trial, const struct curve *curve)
{
	const struct history history = history__of_curves(&curve, 1, trial->work.end_ns);

	return history__trend(&history, &trial->work);
}

const struct total *trial__total(struct trial *trial, int device)
{
	const struct total *total = totals__of(trial->totals, trial->process, device);
	const struct curve *resident = &trial->signs->resident;
	struct course *course = &trial->host_total.course;
	uint64_t length_ns = trial->work.end_ns - resident->start_ns;

	if (!total || device != NO_DEVICE || !resident->width_ns || trial->growth->window_ns ||
	    total->course.points[0].time_ns <= resident->start_ns + length_ns / 8)
		return total;
	trial->host_total = *total;
	course->count = COURSE_POINTS / 2;
	for (size_t i = 0; i < course->count; i++) {
		uint64_t time_ns = resident->start_ns + length_ns / (course->count - 1) * i;

		course->points[i] =
			(struct course_point){ time_ns, curve__floor(resident, time_ns) };
	}
	return &trial->host_total;
}

void clue__absorb(struct clue *clue, struct clue *echo)
{
	echo->is_echo = true;
	echo->echoed = clue;
	echo->suspect.verdict = clue->suspect.verdict;
	echo->suspect.matters = clue->suspect.matters;
	clue->suspect.stack = clue->suspect.stack ?: echo->suspect.stack;
	clue->suspect.pool = clue->suspect.pool ?: echo->suspect.pool;
}

static bool wants_confirming(const struct clue *clue, int device)
{
	return clue->suspect.device == device && clue->suspect.verdict == VERDICT_UNDECIDED &&
	       !clue->is_echo && !clue->suspect.remark[0] && clue->trend.shape != SHAPE_BRIEF &&
	       (clue->source == FROM_HOLDER ? clue->is_seldom_seen : clue->is_partial);
}

void trial__confirm(struct trial *trial, int device, const struct trend *outer)
{
	uint64_t open = 0, decided = 0;

	for_each_clue(clue, &trial->clues) {
		if (wants_confirming(clue, device))
			open += clue->trend.grown;
		else if (!clue->is_echo && clue->suspect.device == device && !clue->is_segments &&
			 (clue->suspect.verdict < VERDICT_UNDECIDED || clue->suspect.is_growing))
			decided += clue->trend.grown;
	}
	if (outer->shape != SHAPE_STEADY || open < MIN_BYTES || open < outer->grown / 3 ||
	    decided > outer->grown / 2)
		return;
	for_each_clue(clue, &trial->clues) {
		uint64_t grown = clue->trend.grown, end_ns = outer->since_ns + outer->duration_ns;
		uint64_t since_ns = clue->source == FROM_HOLDER ?
					    MAX(clue->trend.since_ns, outer->since_ns) :
					    outer->since_ns;

		if (!wants_confirming(clue, device) || grown < open / 5)
			continue;
		clue->trend = *outer;
		clue->trend.grown = grown;
		/* A holder's growth is known only from its first inspection on. */
		if (since_ns + NS_PER_SECOND < end_ns)
			clue->trend.duration_ns = end_ns - since_ns;
		clue->suspect.is_growing = outer->is_growing;
		clue__rule(clue, VERDICT_LEAK);
		for_each_clue(echo, &trial->clues)
			if (echo->echoed == clue)
				clue__absorb(clue, echo);
	}
}

void clues__add(struct clues *clues, struct clue *clue)
{
	clues->items = array_grow(clues->items, clues->count, sizeof(void *));
	clues->items[clues->count++] = clue;
}

void clues__clear(struct clues *clues)
{
	for_each_clue(clue, clues)
		free(clue);
	free(clues->items);
	*clues = (struct clues){ 0 };
}
