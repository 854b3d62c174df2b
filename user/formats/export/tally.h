/* Keeps one zeroed value for each pair of ids, in the order of first use. All zeroes is empty. */
#pragma once

#include "util/table.h"

struct tally {
	struct table index;
	void **values;
	size_t count;
};

/* The reader's ids count from 1 without gaps, so each fits in 32 bits. */
void *tally__get(struct tally *tally, uint64_t first, uint64_t second, size_t size);
/* @free_value must free the value itself too. */
void tally__clear(struct tally *tally, void (*free_value)(void *));
