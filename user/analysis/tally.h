/* Sums of blocks, and the containers that the analyses keep them in. */
#pragma once

#include "formats/reader.h"
#include "util/intern.h"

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

/* An array by id or slot that grows with zeroes, and so moves. All zeroes is empty. */
struct by_id {
	void *items;
	size_t count;
};

void *by_id__at(struct by_id *array, size_t id, size_t item_size);
void by_id__clear(struct by_id *array);

/* Items that never move, found by up to three words and listed in the order of their making. All
 * zeroes is empty.
 */
struct keyed {
	struct intern set;
	void **items;
	size_t count;
};

/* A new item is all zeroes. */
void *keyed__at(struct keyed *keyed, uint64_t first, uint64_t second, uint64_t third, size_t size);
/* @compare is given two pointers to pointers to items. */
void keyed__sort(struct keyed *keyed, int (*compare)(const void *, const void *));
void keyed__clear(struct keyed *keyed);

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

/* By device, the host last, and then by type. */
int compare_pools(const struct saved_pool *a, const struct saved_pool *b);
