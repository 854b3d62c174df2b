/* glibc's malloc, read from outside. No symbol is needed: its structures are known by their shape,
 * in every version from 2.17 on.
 */
#pragma once

#include "inspect/memory.h"

/* The figures of mallinfo2(), for which a chunk in a thread's cache is in use. */
struct glibc_arena {
	uint64_t top_field; /* the address of its `top` */
	uint64_t system_bytes;
	uint64_t free_bytes; /* after a walk */
	uint64_t unread_bytes;
};

/* A stretch of memory that one arena has cut into chunks. */
struct glibc_segment {
	uint64_t start, end;
	uint64_t first_chunk;
	size_t arena;
	bool has_top;
};

struct glibc_heap {
	struct memory *memory;
	uint64_t top_offset;	    /* in an arena; it tells the versions apart */
	struct glibc_arena *arenas; /* the main one first */
	size_t arena_count;
	struct glibc_segment *segments; /* by arena */
	size_t segment_count;
	uint64_t lost_bytes; /* that the arenas have in segments which were not found */
	/* The chunks that have a mapping to themselves. */
	bool knows_mapped;
	uint64_t mapped_bytes;
};

enum chunk_state {
	CHUNK_IN_USE,
	CHUNK_FREE,
	CHUNK_UNREAD, /* a stretch that was swapped out, or changed under the walk */
};

/* @address is that of the header, and @size includes it. */
typedef void chunk_visitor(void *context, uint64_t address, uint64_t size, enum chunk_state state);

#define CHUNK_HEADER 16

/* False if the process has no such malloc. Clear @heap in either case. */
bool glibc_heap__find(struct glibc_heap *heap, struct memory *memory);
void glibc_heap__clear(struct glibc_heap *heap);
/* Visits each segment's chunks by address. No two overlap, and each lies within its segment. */
void glibc_heap__walk(struct glibc_heap *heap, chunk_visitor *visit, void *context);
/* The length of the mapping if a chunk that has one to itself starts at @page; else 0. */
uint64_t glibc_heap__mapped_chunk(struct memory *memory, uint64_t page);
