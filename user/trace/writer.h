/* Writes a trace as JSON lines, format 1; see docs/trace-format.md. */
#pragma once

#include "trace/output.h"
#include "trace/stream.h"
#include "util/json.h"

enum emit_flag {
	EMIT_EVENT = 1 << 0,
	EMIT_BLOCK = 1 << 1,
	EMIT_ALLOCATION = 1 << 2,
	EMIT_PYTHON_TRACE = 1 << 3
};

/* Bit i of an emit mask is emit_names[i]. NULL-terminated. */
extern const char *const emit_names[];

struct trace_header {
	const char *const *probes; /* NULL-terminated */
	bool native_stacks, python_stacks;
	unsigned int emit;
	uint64_t ring_size;
	uint64_t sample_bytes; /* 0 if exact */
	const char *session;   /* what the parts of one recording share; or NULL */
	uint64_t part;
};

struct writer;

/* Listens to @stream until it is freed. Nothing reaches @output before the first writer__flush(),
 * because scripts take the header as the sign that the probes are live.
 */
struct writer *writer__new(struct stream *stream, struct output *output,
			   const struct trace_header *header);
void writer__free(struct writer *writer);

struct listener *writer__listener(struct writer *writer);
void writer__flush(struct writer *writer);
/* The last line. @add_members puts in what only the source knows. */
void writer__summary(struct writer *writer, void (*add_members)(const void *, struct json *),
		     const void *context);

/* Into an open object, with the keys of a trace's stack line. */
void stack__write_members(const struct stack *stack, struct json *json);
