/* Writes the node in Prometheus's text format, version 0.0.4. */
#pragma once

#include <stdio.h>

#include "agent/digest.h"
#include "agent/recorder.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* What the agent knows of itself. */
struct agent_figures {
	uint64_t rss, max_memory, cpu_ns, sample_bytes;
	const struct recorder_figures *recorder; /* NULL without one */
};

void metrics__write(FILE *out, const struct node *node, const struct agent_figures *agent);
