/* Arithmetic on sizes. A target can report any number, and one that wraps would pass for true. */
#pragma once

#include <stdint.h>

/* More than any machine has. No block may take a total past it. */
#define MAX_BYTES (1ULL << 60)

/* All three give UINT64_MAX for a result that does not fit. */
static inline uint64_t size_sum(uint64_t a, uint64_t b)
{
	return a + b < a ? UINT64_MAX : a + b;
}

static inline uint64_t size_product(uint64_t a, uint64_t b)
{
	uint64_t product;

	return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}

/* @granule is a power of two. */
static inline uint64_t size_rounded_up(uint64_t size, uint64_t granule)
{
	return size_sum(size, -size & (granule - 1));
}
