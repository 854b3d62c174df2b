/* The low-water marks of a quantity over time, in constant space, and the shape of their growth.
 * Memory in use comes and goes; what never goes back raises the floor.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define CURVE_BUCKETS 64

/* All zeroes is a curve that starts at its first value. */
struct curve {
	uint64_t window_ns; /* if set, it forgets its older half each time that it gets this long */
	uint64_t start_ns;
	uint64_t value;
	uint64_t base, middle; /* the values before its first bucket, and before its second half */
	uint64_t width_ns;     /* of a bucket; without a window, it doubles as time goes by */
	unsigned int last;
	uint64_t floors[CURVE_BUCKETS];
	uint64_t survivors; /* a bit for each bucket that began a block which is live at the end */
};

struct trend {
	bool is_steady; /* up to the end; or else these give its level, and the time to 90% of it */
	uint64_t bytes, duration_ns;
	bool has_emptied; /* shortly before the end */
};

/* Times must not go back. */
void curve__set(struct curve *curve, uint64_t time_ns, uint64_t value);
void curve__note_survivor(struct curve *curve, uint64_t start_ns);
/* The floor at a time no later than the last one set. */
uint64_t curve__floor(const struct curve *curve, uint64_t time_ns);
/* What follows @end_ns is ignored. A curve with survivors must owe its growth to old ones. */
struct trend curve__trend(struct curve *curve, uint64_t end_ns);
