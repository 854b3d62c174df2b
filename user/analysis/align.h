/* Lines up two sequences by Myers's greedy algorithm, as msMemScope does. */
#pragma once

#include <stddef.h>

/* The memory needed is the square of this. */
#define MAX_EDITS 4000
#define NO_PARTNER ((size_t)-1)

/* Indexes into the two sequences. */
struct pairing {
	size_t base, compare;
};

/* Items are equal if their addresses are. Returns an array for the caller to free, or NULL if it
 * would take more than MAX_EDITS items without a partner.
 */
struct pairing *align(const char *const *base, size_t base_count, const char *const *compare,
		      size_t compare_count, size_t *count);
