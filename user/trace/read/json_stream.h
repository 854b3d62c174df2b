/* The lines of a file as JSON objects. Parsing is most of the cost of reading a trace, so other
 * threads parse batches of lines ahead. They do nothing else: all reading stays with the caller.
 */
#pragma once

#include "trace/read/json_line.h"
#include "trace/read/lines.h"

struct parsed_line {
	uint64_t number; /* 0 after the last */
	bool lacks_ending;
	const char *problem; /* or else: */
	struct json_line *parser;
	const struct json_node *root;
};

struct json_stream;

struct json_stream *json_stream__new(struct lines *lines);
void json_stream__free(struct json_stream *stream);
/* From now on, lines for which @is_needless holds may be dropped unparsed. */
void json_stream__skip(struct json_stream *stream,
		       bool (*is_needless)(const char *text, size_t length));
/* Skips blank lines. @line lasts until the next call, which must not follow a problem. Logs one
 * line on failure.
 */
int json_stream__next(struct json_stream *stream, struct parsed_line *line);
