/* A set of addresses that are multiples of 8, at a bit each where they lie close together. All
 * zeroes is an empty set.
 */
#pragma once

#include <stdbool.h>

#include "util/table.h"

struct address_set {
	struct table pages;
};

bool address_set__has(const struct address_set *set, uint64_t address);
/* Returns whether it is new. */
bool address_set__add(struct address_set *set, uint64_t address);
void address_set__remove(struct address_set *set, uint64_t address);
void address_set__clear(struct address_set *set);
