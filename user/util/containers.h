/* Containers that make an item, all zeroes, when it is first asked for. */
#pragma once

#include "util/intern.h"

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

void *keyed__at(struct keyed *keyed, uint64_t first, uint64_t second, uint64_t third, size_t size);
/* @compare is given two pointers to pointers to items. */
void keyed__sort(struct keyed *keyed, int (*compare)(const void *, const void *));
void keyed__clear(struct keyed *keyed);
