/* FNV-1a, for values that must be the same in every run and on every host. */
#pragma once

#include <stdint.h>

#define HASH_BASIS 0xcbf29ce484222325ULL

static inline uint64_t hash_number(uint64_t hash, uint64_t number)
{
	return (hash ^ number) * 0x100000001b3ULL;
}

/* NULL counts as empty. */
static inline uint64_t hash_text(uint64_t hash, const char *text)
{
	for (const char *c = text ?: ""; *c; c++)
		hash = hash_number(hash, (unsigned char)*c);
	return hash_number(hash, 0);
}
