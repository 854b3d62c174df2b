/* Turns one line of our JSON lines into an item. */
#pragma once

#include "trace/catalog.h"
#include "trace/read/json_stream.h"

#define TRACE_KEY_SLOTS 128

struct trace_decoder {
	struct catalog *catalog;
	struct table stacks; /* by the file's ids */
	struct attr attrs[MAX_SAVED_ATTRS];
	uint8_t key_slots[TRACE_KEY_SLOTS];
	bool wants_whole_blocks;
	char problem[160];
};

struct trace_line {
	/* A block line gives a ITEM_BLOCK_END, whose time is 0 if the line has none; or, with
	 * wants_whole_blocks, a made-up MALLOC with the block's number, state and end_ns.
	 */
	struct item item;
	const struct json_node *header; /* if that is what the line is */
	bool is_summary;
};

void trace_decoder__init(struct trace_decoder *decoder, struct catalog *catalog);
void trace_decoder__clear(struct trace_decoder *decoder);
/* Returns NULL, or what is wrong with the line. */
const char *trace_decoder__decode(struct trace_decoder *decoder, const struct parsed_line *parsed,
				  struct trace_line *line);
