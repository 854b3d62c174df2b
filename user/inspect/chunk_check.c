#include "inspect/chunk_check.h"

/* As in glibc's malloc/malloc.c. The word before a block holds its chunk's size, and these. */
#define PREV_INUSE 1
#define IS_MMAPPED 2
#define SIZE_BITS 7ULL
#define WORD 8
/* Alignment, and a remainder that was too small to split off. */
#define CHUNK_SLACK 64
/* The largest page, and as much again for alignment. */
#define MAPPING_SLACK (128 * 1024ULL)

enum sighting chunk__check(struct memory *memory, uint64_t address, uint64_t size)
{
	uint64_t header, next, chunk;

	if (!memory__region(memory, address))
		return SIGHTING_GONE;
	if (!memory__read(memory, address - WORD, &header, WORD))
		return SIGHTING_NONE;
	chunk = header & ~SIZE_BITS;
	if (chunk < size + WORD ||
	    chunk - size > (header & IS_MMAPPED ? MAPPING_SLACK : CHUNK_SLACK))
		return SIGHTING_MISSING;
	if (header & IS_MMAPPED)
		return SIGHTING_FOUND;
	if (!memory__read(memory, address - WORD + chunk, &next, WORD))
		return SIGHTING_NONE;
	return next & PREV_INUSE ? SIGHTING_FOUND : SIGHTING_MISSING;
}
