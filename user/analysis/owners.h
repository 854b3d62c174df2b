/* The tree of owners, whose levels are joined by @. */
#pragma once

#include "analysis/analysis.h"

struct share {
	const struct origin *origin; /* the first of those that it stands for */
	struct tally tally;
};

/* One tree for each pool, parents first and the largest child first. */
void owners__show(const struct keyed *shares, struct view *view);
