#include "analysis/tally.h"

#include <math.h>
#include <string.h>

#include "model/sizes.h"

/* Horvitz and Thompson's estimate, for a block that was kept with a chance of 1 / weight. */
static double variance_of(const struct saved_block *block)
{
	return (double)block->size * (double)block->size * block->weight * (block->weight - 1);
}

void tally__add(struct tally *tally, const struct saved_block *block)
{
	tally->bytes += block->bytes;
	tally->blocks += block->weight;
	tally->variance += variance_of(block);
}

void tally__remove(struct tally *tally, const struct saved_block *block)
{
	tally->bytes -= block->bytes;
	tally->blocks -= block->weight;
	tally->variance = tally->bytes ? tally->variance - variance_of(block) : 0;
}

void tally__merge(struct tally *tally, const struct tally *other)
{
	/* A pool's reserved bytes are the target's word, and the reader has not checked their sum.
	 */
	tally->bytes = size_sum(tally->bytes, other->bytes);
	tally->blocks += other->blocks;
	tally->variance += other->variance;
}

uint64_t tally__blocks(const struct tally *tally)
{
	return to_bytes(tally->blocks);
}

uint64_t tally__error(const struct tally *tally)
{
	return tally->variance > 0 ? to_bytes(sqrt(tally->variance)) : 0;
}

int compare_pools(const struct saved_pool *a, const struct saved_pool *b)
{
	return ORDER((unsigned int)a->device, (unsigned int)b->device) ?: strcmp(a->type, b->type);
}
