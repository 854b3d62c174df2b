/* Which anonymous pages a process has, in memory or in swap, by its pagemap. Unlike smaps, that
 * locks the address space for only a few hundred pages at a time.
 */
#pragma once

#include "inspect/page_set.h"

/* The pages that a forked process shared with its parent when it was first seen. */
struct inheritance {
	struct page_set shared; /* it still does */
	struct page_set copied; /* one of the two has written to them since */
};

/* Adds the anonymous pages of @memory's regions to the empty @pages. */
int pagemap__survey(pid_t tid, const struct memory *memory, struct page_set *pages);

/* @inheritance must be all zeroes. */
int inheritance__read(struct inheritance *inheritance, pid_t tid, const struct memory *memory);
int inheritance__update(struct inheritance *inheritance, pid_t tid);
/* Takes its pages, shared or copied, out of @pages. */
void inheritance__remove_from(const struct inheritance *inheritance, struct page_set *pages);
void inheritance__clear(struct inheritance *inheritance);
