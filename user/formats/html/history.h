/* Every block of one pool, packed for the page; trace.js unpacks it. All zeroes is empty. */
#pragma once

#include "formats/json.h"
#include "formats/reader.h"

struct history {
	const struct saved_pool *pool;
	struct past_block *blocks;
	struct change *changes;
	size_t block_count, change_count;
	uint64_t level, peak;
};

/* @site indexes the page's table of sites. Returns the index to close the block by. */
size_t history__open(struct history *history, const struct saved_block *block, uint64_t site);
void history__close(struct history *history, size_t index, enum block_state state,
		    uint64_t time_ns);
void history__write(struct history *history, const struct read_totals *totals, struct json *json);
void history__clear(struct history *history);

/* The page's time: JavaScript's numbers cannot hold Unix time in nanoseconds. */
static inline uint64_t page_time(const struct read_totals *totals, uint64_t time_ns)
{
	return time_ns > totals->start_ns ? time_ns - totals->start_ns : 0;
}
