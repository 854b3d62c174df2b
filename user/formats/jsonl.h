/* Writes a trace as JSON lines, format 1; see docs/trace-format.md. */
#pragma once

#include "formats/output.h"
#include "model/model.h"

enum emit_flag {
	EMIT_EVENT = 1 << 0,
	EMIT_BLOCK = 1 << 1,
	EMIT_ALLOCATION = 1 << 2,
	EMIT_PYTHON_TRACE = 1 << 3
};

/* Bit i of an emit mask is emit_names[i]. NULL-terminated. */
extern const char *const emit_names[];

struct jsonl_header {
	const char *const *probes; /* NULL-terminated */
	bool native_stacks, python_stacks;
	unsigned int emit;
	uint64_t ring_size;
	uint64_t sample_bytes; /* 0 if exact */
	const char *session;   /* what the parts of one recording share; or NULL */
	uint64_t part;
};

struct jsonl;

/* Nothing reaches @output before the first jsonl__flush(), because scripts take the header as the
 * sign that the probes are live.
 */
struct jsonl *jsonl__new(struct output *output, const struct jsonl_header *header);
void jsonl__free(struct jsonl *jsonl);

struct sink *jsonl__sink(struct jsonl *jsonl);
void jsonl__flush(struct jsonl *jsonl);
void jsonl__summary(struct jsonl *jsonl, const struct model *model);
