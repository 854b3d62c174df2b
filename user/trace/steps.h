/* Follows one process's steps, by whichever of msMemScope's two ways comes first: ranges named
 * `step start`, or STEP events. All zeroes is before the first.
 */
#pragma once

#include "trace/event.h"

struct steps {
	uint64_t current;
	uint64_t range_count, step_range;
	bool is_open, by_range, by_call;
};

/* Step numbers, or 0. */
struct step_change {
	uint64_t ends, begins;
};

struct step_change steps__take(struct steps *steps, const struct event *event);
