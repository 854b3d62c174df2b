/* The flight recorder: a trace in rotating, compressed parts under a cap. Each part opens with what
 * is live, so it can be read alone. Trouble with the disk costs a gap in the part numbers, no more.
 */
#pragma once

#include "model/model.h"

struct recorder_options {
	const char *directory;
	uint64_t max_bytes;
	struct trace_header header;
	/* Gives @writer a line for each process and live block. */
	void (*restate)(void *context, struct listener *writer);
	void *context;
};

struct recorder_figures {
	bool is_recording;
	uint64_t disk_bytes, gaps, saves;
};

struct recorder;

/* Logs one line on failure. */
int recorder__new(const struct recorder_options *options, struct recorder **result);
void recorder__free(struct recorder *recorder);

/* Call between batches of lines. It starts, flushes and rotates parts. @ooms is a running count:
 * when it rises, the present part and the one before are set aside.
 */
void recorder__update(struct recorder *recorder, struct model *model, uint64_t now, uint64_t ooms);
/* Ends the trace with @model's summary. The next update starts another. */
void recorder__finish(struct recorder *recorder, struct model *model, uint64_t ooms);
const struct recorder_figures *recorder__figures(const struct recorder *recorder);
