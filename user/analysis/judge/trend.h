/* The shape of one figure over time, whichever source it came from. */
#pragma once

#include "analysis/curve.h"
#include "analysis/totals.h"
#include "util/clock.h"

/* Shorter growth cannot be told from a warm-up. A trace of ten seconds has room for this. */
#define MIN_LEAK_NS (7 * NS_PER_SECOND)
#define READINGS_MARGIN 3
#define MAX_HISTORY_POINTS (CURVE_BUCKETS + 2)

struct history {
	struct course_point points[MAX_HISTORY_POINTS]; /* oldest first */
	size_t count;
	/* Where points may include memory that was merely in use, as any reading does: how many
	 * times that memory the growth must be, to be steady. Else 0.
	 */
	double margin;
	uint64_t settling_ns; /* what came in this last stretch may yet be freed */
};

/* What the process did meanwhile. */
struct work {
	const struct curve *done; /* a count that rises with its work; NULL if it did none */
	uint64_t start_ns, end_ns;
	bool has_exited;
};

enum shape {
	SHAPE_FLAT,	/* nothing stays */
	SHAPE_LEVELLED, /* it rose, and then held its level while work went on */
	SHAPE_IDLE,	/* it rose, and no work was seen afterwards */
	SHAPE_RECENT,	/* it rose too lately, or too seldom, to tell */
	SHAPE_UNEVEN,	/* it keeps rising, but more slowly or by fits */
	SHAPE_BRIEF,	/* it rose steadily, but not for long */
	SHAPE_STEADY,
};

struct trend {
	enum shape shape;
	bool is_growing;
	bool has_paused;	   /* steady, but its growth stopped when the work did */
	uint64_t grown, level;	   /* what it added, and what stays in the end */
	uint64_t duration_ns;	   /* of that growth */
	uint64_t since_ns, end_ns; /* when it began, and how far the history reaches */
	uint64_t held_ns;	   /* how long the level has held */
};

void history__add(struct history *history, uint64_t time_ns, uint64_t bytes);
struct history history__of_course(const struct course *course);
/* The sum of @count curves, up to @end_ns. */
struct history history__of_curves(const struct curve *const *curves, size_t count, uint64_t end_ns);
struct trend history__trend(const struct history *history, const struct work *work);
double trend__rate(const struct trend *trend);
