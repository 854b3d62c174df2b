/* The native heap's chunks, counted by C++ type or, where they have none, by size. */
#pragma once

#include "inspect/memory.h"
#include "util/table.h"

#define MAX_CHUNK_GROUPS 8

/* All zeroes is empty. */
struct census {
	struct table by_size, by_vtable;
};

/* As a reading of the kind `chunks` has it. */
struct chunk_group {
	char *type; /* may be NULL */
	uint64_t min_request, max_request;
	uint64_t bytes, count;
	int64_t grown_bytes, grown_count;
};

struct chunk_groups {
	struct chunk_group items[MAX_CHUNK_GROUPS];
	size_t count;
};

/* Counts one of glibc's chunks. */
void census__add(struct census *census, struct memory *memory, uint64_t chunk, uint64_t size,
		 bool is_mapped);
void census__clear(struct census *census);

/* The groups that have grown most since @first, or the largest if that is NULL. */
void census__compare(const struct census *census, const struct census *first, struct memory *memory,
		     struct chunk_groups *groups);
void chunk_groups__clear(struct chunk_groups *groups);
