/* Tracing with something other than the status line in front of it. */
#pragma once

#include "cli/runtime.h"

/* Embed it as the first member. */
struct front {
	/* Takes the trace if the options name no file; may be NULL. It stays the front's. If it
	 * fails, tracing goes on without it.
	 */
	struct output *output;
	/* Once the stream exists, and before it has any process. Logs one line on failure. */
	int (*begin)(struct front *self);
	/* Many times a second. Returns true to stop. */
	bool (*tick)(struct front *self, struct runtime *runtime, uint64_t now);
	/* If begin() was called: when the probes are on their way out, and before any closing text.
	 */
	void (*end)(struct front *self);
};

/* Returns the exit status. @front may be NULL. */
int trace_behind(struct front *front, const struct options *options);
