/* A probe knows which line made a block, and an inspection knows what keeps a buffer. Where the two
 * have one address, they are the same memory.
 */
#include <stdlib.h>

#include "inspect/publish.h"

/* A driver rounds up less than this. More, and the buffer is only the first tenant of a segment. */
#define DRIVER_SLACK 512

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
};

static int compare_address(const void *address, const void *buffer)
{
	return ORDER(*(const uint64_t *)address, ((const struct held_buffer *)buffer)->address);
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

static void join_block(void *context, const struct block *block)
{
	struct join *join = context;
	const struct inspection *inspection = join->to->inspection;
	const struct held_buffer *buffer =
		bsearch(&block->address, inspection->buffers, inspection->buffer_count,
			sizeof(*buffer), compare_address);
	const struct pool *pool = block->origin->pool;
	const struct held_row *row;
	struct share *share;

	if (!buffer || block->size < buffer->bytes || !is_settled(join->to, block))
		return;
	row = &inspection->rows[buffer->row];
	if ((pool->device == NO_DEVICE) != (row->device.type == HELD_ON_HOST) ||
	    (pool->type->role == ROLE_DRIVER && block->size - buffer->bytes >= DRIVER_SLACK))
		return;
	share = keyed__at(&join->shares, block->origin->id, buffer->row, 0, sizeof(*share));
	*share = (struct share){ block->origin, row, share->bytes + block__bytes(block),
				 share->blocks + block__count(block) };
}

void publish_join(const struct publication *to)
{
	struct join join = { .to = to };

	if (to->inspection->buffer_count)
		process__visit_blocks(to->process, join_block, &join);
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
	keyed__clear(&join.shares);
}
