/* Where the lines of a trace go: a file or stdout, a recording, a front's own output, or nowhere.
 */
#pragma once

#include "agent/recorder.h"
#include "cli/runtime.h"

/* All zeroes is nowhere. */
struct destination {
	struct listener listener; /* counts OOMs for the recorder */
	struct runtime *runtime;
	struct output *output;
	struct writer *writer;
	struct recorder *recorder;
	bool is_borrowed; /* the output is a front's */
	bool is_terminal; /* stdout was passed over for being one */
	uint64_t ooms;
	uint64_t checked_ns, warned_within_ns;
};

/* @front_output, which may be NULL, stands in for stdout if @has_front. Logs one line on failure.
 */
int destination__open(struct destination *to, struct runtime *runtime, bool has_front,
		      struct output *front_output);
bool destination__is_stdout(const struct destination *to);
/* Once the stream exists. Nothing is written before the first flush. */
void destination__begin(struct destination *to);
/* Call between batches of lines. True while no more should be made. */
bool destination__is_backlogged(struct destination *to);
void destination__wait(struct destination *to);
/* Returns false if tracing is no use any more. */
bool destination__flush(struct destination *to, uint64_t now);
void destination__write_summary(struct destination *to);
/* Before the stream goes. Logs one line if anything failed. */
int destination__close(struct destination *to);
