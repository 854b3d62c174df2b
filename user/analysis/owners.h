/* The tree of owners, whose levels are joined by @. */
#pragma once

#include "analysis/analysis.h"

struct share {
	const struct saved_site *site;
	struct tally tally;
};

/* One tree for each pool, parents first and the largest child first. */
void owners__show(const struct share *shares, size_t count, struct view *view);
