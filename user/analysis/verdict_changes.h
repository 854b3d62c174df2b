/* What became of each suspect between two traces, as after a fix. */
#pragma once

#include "analysis/suspects.h"

/* The `conclusion`, whose result is that of @compare. It must come before any other cell. */
void verdict_changes__conclude(const struct conclusion *base, const struct conclusion *compare,
			       struct view *view);
/* The table `suspects`. */
void verdict_changes__show(const struct conclusion *base, const struct conclusion *compare,
			   struct view *view);
