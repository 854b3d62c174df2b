/* The ways to show an analysis's tables. @stream gives their clock. */
#pragma once

#include <stdio.h>

#include "analysis/view.h"

/* Aligned columns, with at most @top rows in a table, or all if that is 0. */
struct view *text_view__new(FILE *out, const struct stream *stream, size_t top, bool whole_stacks);
/* One object, with an array for each table. */
struct view *json_view__new(FILE *out, const struct stream *stream, size_t top);
