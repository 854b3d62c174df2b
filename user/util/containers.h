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
/* NULL if it has not been made. */
void *keyed__find(const struct keyed *keyed, uint64_t first, uint64_t second, uint64_t third);
/* @compare is given two pointers to pointers to items. */
void keyed__sort(struct keyed *keyed, int (*compare)(const void *, const void *));
void keyed__clear(struct keyed *keyed);

/* Declares @name, a pointer to @type, and runs the statement for each pointer in an array. */
// NOLINTBEGIN(bugprone-macro-parentheses): a type and a declared name take none
#define for_each_in(type, name, array, count)                                            \
	for (type * name, **name##_at = (type **)(array);                                \
	     name##_at && name##_at < (type **)(array) + (count) && (name = *name##_at); \
	     name##_at++)
#define for_each_item(type, name, keyed) for_each_in(type, name, (keyed)->items, (keyed)->count)
// NOLINTEND(bugprone-macro-parentheses)

/* For comparison functions: -1, 0 or 1. */
#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))
