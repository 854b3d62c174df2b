/* What a person watching a trace sees on stderr. */
#pragma once

#include <stdio.h>

#include "analysis/suspects.h"

void show_status(const struct stream *stream, size_t processes, uint64_t elapsed_ns);
/* @coverage is the share of the time that every probe was on. */
void show_closing_summary(FILE *out, const struct stream *stream,
			  const struct conclusion *conclusion, double coverage, bool whole_stacks);
