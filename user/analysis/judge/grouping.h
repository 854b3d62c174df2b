/* One cause is one suspect: clues with one holder or one line are put together. */
#pragma once

#include "analysis/judge/trial.h"

/* All zeroes is empty. */
struct lineup {
	struct suspect *suspects; /* worst first */
	size_t count;
	struct suspect *parts;
	pid_t *pids;
};

/* Replaces what it had. It keeps nothing of @clues. */
void lineup__fill(struct lineup *lineup, const struct clues *clues);
void lineup__clear(struct lineup *lineup);
/* For qsort() over pointers to clues: the worst first. */
int compare_clues(const void *left, const void *right);
