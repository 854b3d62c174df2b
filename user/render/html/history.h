/* Every block of one pool, packed for the page; trace.js unpacks it. All zeroes is empty. */
#pragma once

#include "util/json.h"
#include "trace/stream.h"

struct history {
	const struct pool *pool;
	struct past_block *blocks;
	struct change *changes;
	size_t block_count, change_count;
	size_t peak_change; /* the one that took the pool to its peak */
	uint64_t peak_count;
};

/* @origin indexes the page's table of origins. Returns the index to close the block by. */
size_t history__open(struct history *history, const struct block *block, uint64_t origin);
void history__close(struct history *history, size_t index, enum block_state state,
		    uint64_t time_ns);
void history__write(struct history *history, const struct stream *stream, struct json *json);
void history__clear(struct history *history);

/* The page's time: JavaScript's numbers cannot hold Unix time in nanoseconds. */
static inline uint64_t page_time(const struct stream *stream, uint64_t time_ns)
{
	return time_ns > stream->origin_ns ? time_ns - stream->origin_ns : 0;
}
