/* A set of a process's pages, at a bit each. All zeroes is an empty set. */
#pragma once

#include "inspect/memory.h"

struct page_set {
	struct page_span {
		uint64_t start, end;
		uint64_t *bits;
	} * spans; /* by address */
	size_t count;
};

/* Makes room for a range of pages, which must lie above all earlier ones. */
void page_set__extend(struct page_set *set, uint64_t start, uint64_t end);
/* @copy must be empty. */
void page_set__copy(struct page_set *copy, const struct page_set *set);
void page_set__clear(struct page_set *set);

bool page_set__has(const struct page_set *set, uint64_t address);
/* These take every page that the range touches, as far as there is room for it. */
void page_set__add(struct page_set *set, uint64_t start, uint64_t end);
void page_set__remove(struct page_set *set, uint64_t start, uint64_t end);
/* How many bytes of the range lie in the set's pages. */
uint64_t page_set__bytes(const struct page_set *set, uint64_t start, uint64_t end);
/* The first of its pages that starts in the range, or else @end. */
uint64_t page_set__next(const struct page_set *set, uint64_t start, uint64_t end);

static inline uint64_t page_start(uint64_t address)
{
	return address & ~(uint64_t)(MEMORY_PAGE - 1);
}
