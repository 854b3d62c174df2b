#include "render/html/history.h"

#include <stdlib.h>

#include "util/mem.h"

#define STATES 3
/* A hole up to this share of the peak stays in the map, where it shows fragmentation. */
#define HOLE_DIVISOR 32

struct past_block {
	uint64_t process, address, size, bytes;
	uint64_t origin;
	uint64_t y; /* its place among the used address ranges, laid end to end */
	enum block_state state;
};

struct change {
	uint64_t time_ns;
	size_t block;
};

static void add_change(struct history *history, size_t block, uint64_t time_ns)
{
	history->changes =
		array_grow(history->changes, history->change_count, sizeof(struct change));
	history->changes[history->change_count++] = (struct change){ time_ns, block };
}

size_t history__open(struct history *history, const struct block *block, uint64_t origin)
{
	struct past_block past = { block->origin->process->id, block->address, block->size,
				   block__bytes(block), .origin = origin };

	history->pool = block->origin->pool;
	history->blocks = array_grow(history->blocks, history->block_count, sizeof(past));
	history->blocks[history->block_count] = past;
	add_change(history, history->block_count, block->start_ns);
	if (history->peak_count != history->pool->sums.peak_count)
		history->peak_change = history->change_count - 1;
	history->peak_count = history->pool->sums.peak_count;
	return history->block_count++;
}

void history__close(struct history *history, size_t index, enum block_state state, uint64_t time_ns)
{
	history->blocks[index].state = is_never_freed(state) ? BLOCK_LIVE : state;
	add_change(history, index, time_ns);
}

static int by_place(const void *left, const void *right)
{
	const struct past_block *a = *(const struct past_block *const *)left;
	const struct past_block *b = *(const struct past_block *const *)right;

	if (a->process != b->process)
		return a->process < b->process ? -1 : 1;
	return (a->address > b->address) - (a->address < b->address);
}

/* Gives each block its y, and writes each used range as [y, address]. Returns the total height. */
static uint64_t write_segments(struct history *history, struct json *json)
{
	struct past_block **sorted = xcalloc(history->block_count, sizeof(struct past_block *));
	uint64_t hole = history->pool->sums.peak.bytes / HOLE_DIVISOR, height = 0;
	const struct past_block *first = NULL;

	for (size_t i = 0; i < history->block_count; i++)
		sorted[i] = &history->blocks[i];
	qsort(sorted, history->block_count, sizeof(struct past_block *), by_place);
	json__open(json, "segments", '[');
	for (size_t i = 0; i < history->block_count; i++) {
		struct past_block *block = sorted[i];

		if (first && first->process == block->process &&
		    block->address - first->address <= height - first->y + hole) {
			block->y = first->y + (block->address - first->address);
		} else {
			first = block;
			block->y = height;
			json__open(json, NULL, '[');
			json__unsigned(json, NULL, block->y);
			json__hex(json, NULL, block->address);
			json__close(json, ']');
		}
		/* An empty block takes one byte, so that no two ranges share a y. */
		if (block->y + block->size + !block->size > height)
			height = block->y + block->size + !block->size;
	}
	json__close(json, ']');
	free(sorted);
	return height;
}

/* Allocators align their blocks, and dividing that out makes the page smaller. */
static uint64_t common_unit(const struct history *history)
{
	uint64_t bits = 1ULL << 30;

	for (size_t i = 0; i < history->block_count; i++)
		bits |= history->blocks[i].size | history->blocks[i].y;
	return bits & -bits;
}

/* Each change is the time since the last, then either size, y and origin * STATES + state for a new
 * block, or minus how many blocks back the one that ends is.
 */
static void write_changes(const struct history *history, const struct stream *stream,
			  struct json *json)
{
	uint64_t last = 0, unit = common_unit(history);
	size_t opened = 0;

	json__unsigned(json, "unit", unit);
	json__open(json, "changes", '[');
	for (size_t i = 0; i < history->change_count; i++) {
		const struct change *change = &history->changes[i];
		const struct past_block *block = &history->blocks[change->block];
		uint64_t time = page_time(stream, change->time_ns);
		uint64_t elapsed = time > last ? time - last : 0;

		if (change->block < opened && block->state == BLOCK_LIVE &&
		    change->time_ns >= stream->now_ns)
			continue;
		json__unsigned(json, NULL, elapsed);
		last += elapsed;
		if (change->block < opened) {
			json__signed(json, NULL, -(int64_t)(opened - change->block));
			continue;
		}
		json__unsigned(json, NULL, block->size / unit);
		json__unsigned(json, NULL, block->y / unit);
		json__unsigned(json, NULL, block->origin * STATES + block->state);
		opened++;
	}
	json__close(json, ']');
}

static void write_tally(struct json *json, const char *key, struct tally tally)
{
	json__open(json, key, '{');
	json__unsigned(json, "bytes", tally.bytes);
	json__unsigned(json, "blocks", tally__blocks(&tally));
	json__close(json, '}');
}

void history__write(struct history *history, const struct stream *stream, struct json *json)
{
	json__open(json, NULL, '{');
	json__text(json, "type", history->pool->type->name);
	json__signed(json, "device", history->pool->device);
	json__unsigned(json, "blocks", history->block_count);
	write_tally(json, "allocated", history->pool->sums.allocated);
	write_tally(json, "neverFreed", sums__never_freed(&history->pool->sums));
	write_tally(json, "unknown", history->pool->sums.unknown);
	json__unsigned(json, "peak", history->pool->sums.peak.bytes);
	json__unsigned(json, "peakChange", history->peak_change);
	json__unsigned(json, "height", write_segments(history, json));
	write_changes(history, stream, json);
	if (stream->is_sampled) {
		json__open(json, "bytes", '[');
		for (size_t i = 0; i < history->block_count; i++)
			json__unsigned(json, NULL, history->blocks[i].bytes);
		json__close(json, ']');
	}
	json__close(json, '}');
}

void history__clear(struct history *history)
{
	free(history->blocks);
	free(history->changes);
	*history = (struct history){ 0 };
}
