/* Sums of blocks. */
#pragma once

#include "formats/reader.h"
#include "util/containers.h"

/* Exact, unless the blocks were sampled. */
struct tally {
	uint64_t bytes;
	double blocks, variance;
};

void tally__add(struct tally *tally, const struct saved_block *block);
void tally__remove(struct tally *tally, const struct saved_block *block);
void tally__merge(struct tally *tally, const struct tally *other);
uint64_t tally__blocks(const struct tally *tally);
/* One standard error of the bytes. */
uint64_t tally__error(const struct tally *tally);

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

/* By device, the host last, and then by type. */
int compare_pools(const struct saved_pool *a, const struct saved_pool *b);
