/* Two traces, or two steps, side by side. */
#pragma once

#include "analysis/sequences.h"

struct comparison;

struct comparison *comparison__new(enum alignment alignment);
void comparison__free(struct comparison *comparison);
/* Takes the side @name from @stream, which must outlive the comparison: all of it, or one @step. */
void comparison__listen(struct comparison *comparison, enum side_name name, struct stream *stream,
			uint64_t step);
/* After reading. Logs one line if a step was not found. */
int comparison__check(const struct comparison *comparison);
/* The cells about the whole, before any table. */
void comparison__show_losses(const struct comparison *comparison, struct view *view);
/* Once, after reading. */
void comparison__show(struct comparison *comparison, struct view *view);
