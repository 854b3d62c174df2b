/* A probe knows which line made a block, and an inspection knows what keeps a buffer. Where the two
 * have one address, they are the same memory.
 */
#include <stdlib.h>
#include <string.h>

#include "inspect/chunk_check.h"
#include "inspect/publish.h"
#include "model/matcher.h"
#include "providers/libc.h"

/* A driver rounds up less than this. More, and the buffer is only the first tenant of a segment. */
#define DRIVER_SLACK 512
#define HOST_SLACK 64
/* PyTorch's pools pad and round, and leave a large block whole if less than this would be left. */
#define POOL_SLACK 1024
#define LARGE_BLOCK (1U << 20)

/* The blocks of one origin under one path. */
struct share {
	const struct origin *origin;
	const struct held_row *row;
	uint64_t bytes;
	double blocks;
};

struct join {
	const struct publication *to;
	struct keyed shares;
	struct memory *memory; /* once a chunk has to be looked up */
	bool is_unreadable;
};

static int compare_address(const void *address, const void *buffer)
{
	return ORDER(*(const uint64_t *)address, ((const struct held_buffer *)buffer)->address);
}

static const struct held_buffer *find_buffer(const struct inspection *inspection, uint64_t address)
{
	if (!inspection->buffer_count)
		return NULL;
	return bsearch(&address, inspection->buffers, inspection->buffer_count,
		       sizeof(*inspection->buffers), compare_address);
}

/* By how much its allocator may have rounded the request up. */
static uint64_t slack_in(const struct survivor *survivor)
{
	if (survivor->origin->pool->device == NO_DEVICE)
		return HOST_SLACK;
	return survivor->size > LARGE_BLOCK ? LARGE_BLOCK + POOL_SLACK : POOL_SLACK;
}

/* Whether the address cannot have changed hands unseen. After the stop no free is seen, and then a
 * young block of a stack that also frees may have been a temporary.
 */
static bool is_settled(const struct publication *to, const struct block *block)
{
	const struct sums *sums = &block->origin->sums;
	uint64_t seen_ns = to->stream->now_ns, end_ns = to->look->end_ns;

	return block->start_ns < to->look->start_ns &&
	       (seen_ns >= end_ns || sums->allocated.samples == sums->held.samples ||
		seen_ns - block->start_ns > end_ns - seen_ns);
}

/* The row of the buffer that fills a block of @pool; NULL if there is none. */
static const struct held_row *find_row(const struct inspection *inspection, const struct pool *pool,
				       uint64_t address, uint64_t size)
{
	const struct held_buffer *buffer = find_buffer(inspection, address);
	const struct held_row *row = buffer ? &inspection->rows[buffer->row] : NULL;

	if (!row || size < buffer->bytes ||
	    (pool->device == NO_DEVICE) != (row->device.type == HELD_ON_HOST) ||
	    (pool->type->role == ROLE_DRIVER && size - buffer->bytes >= DRIVER_SLACK))
		return NULL;
	return row;
}

static void add_share(struct join *join, const struct origin *origin, const struct held_row *row,
		      uint64_t bytes, double blocks)
{
	struct share *share =
		keyed__at(&join->shares, origin->id, (uintptr_t)row, 0, sizeof(*share));

	*share = (struct share){ origin, row, share->bytes + bytes, share->blocks + blocks };
}

static void join_block(void *context, const struct block *block)
{
	struct join *join = context;
	const struct held_row *row =
		find_row(join->to->inspection, block->origin->pool, block->address, block->size);

	if (row && is_settled(join->to, block))
		add_share(join, block->origin, row, block__bytes(block), block__count(block));
}

static bool has_missed_tensors(const struct inspection *inspection)
{
	for (size_t i = 0; i < inspection->declined_count; i++)
		if (!strcmp(inspection->declined[i].part, "tensors"))
			return true;
	return false;
}

static enum sighting look_up_chunk(struct join *join, const struct survivor *survivor)
{
	struct memory_source *source;

	if (!join->memory && !join->is_unreadable) {
		join->is_unreadable = process_source__open(join->to->process->pid, &source) != 0;
		join->memory = join->is_unreadable ? NULL : memory__new(source, NULL);
	}
	return join->memory ? chunk__check(join->memory, survivor->address, survivor->size) :
			      SIGHTING_NONE;
}

/* Its address may have changed hands, so the buffer must be as large as the request was, and be
 * there at every inspection. It counts for itself alone: the holder's own bytes are known.
 */
static enum sighting join_survivor(void *context, const struct survivor *survivor)
{
	struct join *join = context;
	const struct inspection *inspection = join->to->inspection;
	const struct held_buffer *buffer = find_buffer(inspection, survivor->address);
	const struct held_row *row =
		find_row(inspection, survivor->origin->pool, survivor->address, survivor->size);

	if (survivor->start_ns >= join->to->look->start_ns)
		return SIGHTING_NONE;
	if (row && survivor->size - buffer->bytes <= slack_in(survivor)) {
		add_share(join, survivor->origin, row, survivor->size, 1);
		return SIGHTING_FOUND;
	}
	if (survivor->origin->pool->type == &libc_type)
		return look_up_chunk(join, survivor);
	return !buffer && has_missed_tensors(inspection) ? SIGHTING_NONE : SIGHTING_MISSING;
}

void publish_join(const struct publication *to)
{
	struct join join = { .to = to };

	if (to->inspection->buffer_count)
		process__visit_blocks(to->process, join_block, &join);
	if (to->reader) {
		struct survival *survival = &matcher__ledger(to->reader->matcher)->survival;

		survival__check(survival, join_survivor, &join);
		survival__publish(survival, to->stream);
	}
	for_each_item(const struct share, share, &join.shares) {
		const struct pool *pool = share->origin->pool;
		struct attrs attrs = { 0 };

		attrs__text(&attrs, "path", share->row->path);
		attrs__text(&attrs, "kind", held_kind__name(share->row->kind));
		attrs__unsigned(&attrs, "bytes", share->bytes);
		attrs__unsigned(&attrs, "blocks", to_whole(share->blocks));
		publication__tell(to,
				  (struct reading){ READING_HELD, .type = pool->type,
						    .device = pool->device,
						    .stack = share->origin->stack },
				  &attrs);
	}
	if (join.memory)
		memory__free(join.memory);
	keyed__clear(&join.shares);
}
