#include "trace/sums.h"

#include <math.h>

#include "util/sizes.h"

#define STANDARD_ERRORS_FOR_95_PERCENT 1.96

/* Horvitz and Thompson's estimate. */
static double variance_of(const struct block *block)
{
	uint64_t bytes = block__bytes(block);

	return bytes == block->size ? 0 : (double)bytes * (double)(bytes - block->size);
}

void tally__add(struct tally *tally, const struct block *block)
{
	tally__merge(tally, &(struct tally){ block__bytes(block), 1, block__count(block),
					     variance_of(block) });
}

void tally__remove(struct tally *tally, const struct block *block)
{
	tally->bytes -= block__bytes(block);
	tally->blocks -= block__count(block);
	tally->variance -= variance_of(block);
	/* Rounding must not leave a trace of what has gone. */
	if (!--tally->samples)
		*tally = (struct tally){ 0 };
}

void tally__merge(struct tally *tally, const struct tally *other)
{
	tally->bytes = size_sum(tally->bytes, other->bytes);
	tally->samples += other->samples;
	tally->blocks += other->blocks;
	tally->variance += other->variance;
}

uint64_t tally__blocks(const struct tally *tally)
{
	return to_whole(tally->blocks);
}

uint64_t margin_of_error(double variance)
{
	return variance > 0 ? to_whole(STANDARD_ERRORS_FOR_95_PERCENT * sqrt(variance)) : 0;
}

uint64_t to_whole(double estimate)
{
	if (estimate >= (double)INT64_MAX)
		return INT64_MAX;
	return estimate > 0 ? (uint64_t)llround(estimate) : 0;
}

void sums__open(struct sums *sums, const struct block *block)
{
	tally__add(&sums->allocated, block);
	tally__add(&sums->held, block);
	if (block->began_in_doubt || (sums->peak_count && sums->held.bytes <= sums->peak.bytes))
		return;
	sums->peak = sums->held;
	sums->peak_ns = block->start_ns;
	sums->peak_count++;
}

void sums__end(struct sums *sums, const struct block *block, enum block_state state)
{
	tally__remove(&sums->held, block);
	if (state == BLOCK_LIVE)
		tally__add(&sums->kept, block);
	else if (state != BLOCK_FREED)
		tally__add(state == BLOCK_LEFT ? &sums->left : &sums->unknown, block);
}

void sums__merge(struct sums *sums, const struct sums *other)
{
	tally__merge(&sums->allocated, &other->allocated);
	tally__merge(&sums->held, &other->held);
	tally__merge(&sums->kept, &other->kept);
	tally__merge(&sums->left, &other->left);
	tally__merge(&sums->unknown, &other->unknown);
}

struct tally sums__live(const struct sums *sums)
{
	struct tally live = sums->held;

	tally__merge(&live, &sums->kept);
	return live;
}

struct tally sums__never_freed(const struct sums *sums)
{
	struct tally all = sums__live(sums);

	tally__merge(&all, &sums->left);
	return all;
}
