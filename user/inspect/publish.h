/* Tells a stream what a look has found, as readings. */
#pragma once

#include "inspect/inspector.h"
#include "providers/call_reader.h"

/* The calls that @process made before the look ended must have reached the stream. @reader is NULL
 * without probes. */
void look__publish(struct look *look, struct stream *stream, struct process *process,
		   struct call_reader *reader);

/* What its parts share. */
struct publication {
	const struct look *look;
	const struct inspection *inspection;
	struct stream *stream;
	struct process *process;
	struct call_reader *reader;
};

void publication__tell(const struct publication *to, struct reading reading,
		       const struct attrs *attrs);

/* Says which stacks the buffers came from, where the process's blocks show it. */
void publish_join(const struct publication *to);
