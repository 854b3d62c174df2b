/* Shares a process's anonymous pages out among the parts, so that each byte is in just one.
 *
 * Buffers and Python's large objects come first, wherever they lie. Then each structure that is
 * recognised takes its pages: stacks, glibc's heaps, Python's pools. The pages that are left over
 * belong to mappings that none of these made.
 */
#pragma once

#include "inspect/heap_census.h"
#include "inspect/heap_glibc.h"
#include "inspect/inspection.h"
#include "inspect/page_set.h"

enum host_part {
	HOST_TENSORS,
	HOST_PYTHON,
	HOST_PYTHON_FREE,
	HOST_HEAP,
	HOST_HOLES,
	HOST_ALLOCATOR,
	HOST_MAPPINGS,
	HOST_SHARED,
	HOST_STACKS,
	HOST_COPIED,
	HOST_FILES,
	HOST_UNEXPLAINED,
	HOST_PART_COUNT
};

/* Fill in the first three members, and leave the rest as zeroes. */
struct host_split {
	struct memory *memory;
	struct page_set unseen;	 /* the anonymous pages that have not been looked at */
	struct page_set untaken; /* those that count, and have not been given to a part */

	uint64_t parts[HOST_PART_COUNT];
	uint64_t stack_count;
	bool has_glibc;
	struct glibc_heap glibc;
	struct census census;
	/* How much of what is left over may be glibc's, and is not known to be a mapping. */
	uint64_t doubtful_bytes;

	struct host_claim *claims; /* by address; no two overlap */
	size_t claim_count;
};

void host_split__read(struct host_split *split, const struct inspection *inspection);
/* Gives what is left of a range of pages to @part. */
void host_split__give(struct host_split *split, uint64_t start, uint64_t end, enum host_part part);
void host_split__clear(struct host_split *split);
