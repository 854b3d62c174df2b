/* Objects in order of a start address that each holds. All zeroes is an empty index. */
#pragma once

#include <stdint.h>

struct address_index {
	void *root;
};

/* Each takes a pointer to the object's own start address, which must be unique and stay put. */
void address_index__add(struct address_index *index, const uint64_t *start);
void address_index__remove(struct address_index *index, const uint64_t *start);
/* The greatest start that is at most @address, or NULL. */
const uint64_t *address_index__floor(const struct address_index *index, uint64_t address);
void address_index__clear(struct address_index *index);
