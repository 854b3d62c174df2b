/* What the tracer said that it could not see. */
#pragma once

#include "analysis/view.h"

struct warning {
	const struct process *process;
	char *topic; /* SILENT_PROBES, or NULL */
	char *text;  /* a sentence that begins with the pid; untrusted */
	uint64_t time_ns;
};

/* All zeroes, and then warnings__listen(). */
struct warnings {
	struct listener listener;
	struct stream *stream;
	struct warning *items; /* oldest first; of ended processes only if the stream keeps those */
	size_t count;
};

void warnings__listen(struct warnings *warnings, struct stream *stream);
void warnings__clear(struct warnings *warnings);
/* The table `warnings`. */
void warnings__show(const struct warnings *warnings, struct view *view);
