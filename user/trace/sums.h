/* Sums of blocks. Every figure of bytes or blocks that any view shows is one of these. */
#pragma once

#include "trace/block.h"

/* Exact, unless the blocks were sampled. All zeroes is empty. */
struct tally {
	uint64_t bytes;
	uint64_t samples; /* the blocks that were seen */
	double blocks;	  /* those that they stand for */
	double variance;  /* of `bytes` */
};

void tally__add(struct tally *tally, const struct block *block);
void tally__remove(struct tally *tally, const struct block *block);
void tally__merge(struct tally *tally, const struct tally *other);
uint64_t tally__blocks(const struct tally *tally);

/* Half the width of the 95% interval of an estimate. */
uint64_t margin_of_error(double variance);
/* Rounds an estimate, which a damaged trace can put out of range. */
uint64_t to_whole(double estimate);

/* What has become of some set of blocks. */
struct sums {
	struct tally allocated;
	struct tally held;		  /* open now */
	struct tally kept, left, unknown; /* ended as BLOCK_LIVE, BLOCK_LEFT and BLOCK_UNKNOWN */
	struct tally peak;		  /* of `held` */
	uint64_t peak_ns, peak_count;	  /* when it last rose, and how often it has */
};

void sums__open(struct sums *sums, const struct block *block);
void sums__end(struct sums *sums, const struct block *block, enum block_state state);
/* Leaves the peak alone, since peaks do not add up. */
void sums__merge(struct sums *sums, const struct sums *other);
/* What running processes hold, or held when the trace ended. */
struct tally sums__live(const struct sums *sums);
/* That, and what processes left behind. */
struct tally sums__never_freed(const struct sums *sums);
