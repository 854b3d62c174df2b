/* The low-water marks of a quantity over time, in constant space. Memory in use comes and goes;
 * what never goes back raises the floor.
 */
#pragma once

#include <stdint.h>

#define CURVE_BUCKETS 64

/* All zeroes is a curve that starts at its first value. */
struct curve {
	uint64_t window_ns; /* if set, it forgets its older half each time that it gets this long */
	uint64_t start_ns;
	uint64_t value;
	uint64_t base, middle; /* the values before its first bucket, and before its second half */
	uint64_t width_ns; /* of a bucket; it doubles as time goes by, up to the window's share */
	unsigned int last;
	uint64_t floors[CURVE_BUCKETS];
};

/* Times must not go back. */
void curve__set(struct curve *curve, uint64_t time_ns, uint64_t value);
/* Its floor at any time: its base before it began, and its value after it was last set. */
uint64_t curve__floor(const struct curve *curve, uint64_t time_ns);
/* For a curve that only rises: its value at any time, as if it rose evenly within each bucket. */
double curve__count(const struct curve *curve, uint64_t time_ns);
