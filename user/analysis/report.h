/* All the analyses, in one pass over the input. */
#pragma once

#include "analysis/analysis.h"
#include "analysis/suspects.h"

struct report;

/* Listens to @stream, which must keep its history. Both arguments must outlive the report. */
struct report *report__new(struct stream *stream, const struct question *question);
void report__free(struct report *report);
struct suspects *report__suspects(struct report *report);
/* At any moment: what a report of the stream so far would say. */
enum result report__show(struct report *report, struct view *view);
