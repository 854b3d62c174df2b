#include "analysis/curve.h"

#include <string.h>
#include <sys/param.h>

#define FIRST_WIDTH_NS 65536
/* So that a young curve has detail, however long its window is. */
#define WINDOW_DOUBLINGS 10
#define HALF (CURVE_BUCKETS / 2)

static void widen(struct curve *curve)
{
	for (unsigned int i = 0; i <= curve->last; i++)
		curve->floors[i / 2] =
			i % 2 ? MIN(curve->floors[i / 2], curve->floors[i]) : curve->floors[i];
	curve->last /= 2;
	curve->width_ns *= 2;
}

static void slide(struct curve *curve)
{
	memcpy(curve->floors, curve->floors + HALF, HALF * sizeof(*curve->floors));
	curve->last -= HALF;
	curve->start_ns += HALF * curve->width_ns;
	curve->base = curve->middle;
}

void curve__set(struct curve *curve, uint64_t time_ns, uint64_t value)
{
	uint64_t finest_ns = curve->window_ns / CURVE_BUCKETS >> WINDOW_DOUBLINGS;

	if (!curve->width_ns) {
		curve->width_ns = finest_ns ?: FIRST_WIDTH_NS;
		curve->start_ns = time_ns;
		curve->floors[0] = value;
	}
	while (time_ns >= curve->start_ns &&
	       time_ns - curve->start_ns >= (curve->last + 1) * curve->width_ns) {
		if (curve->last + 1 == CURVE_BUCKETS) {
			(curve->width_ns == finest_ns << WINDOW_DOUBLINGS ? slide : widen)(curve);
			continue;
		}
		curve->floors[++curve->last] = curve->value;
		if (curve->last == HALF)
			curve->middle = curve->value;
	}
	curve->floors[curve->last] = MIN(curve->floors[curve->last], value);
	curve->value = value;
}

uint64_t curve__floor(const struct curve *curve, uint64_t time_ns)
{
	uint64_t bucket;

	if (!curve->width_ns || time_ns < curve->start_ns)
		return curve->base;
	bucket = (time_ns - curve->start_ns) / curve->width_ns;
	return bucket > curve->last ? curve->value : curve->floors[bucket];
}

double curve__count(const struct curve *curve, uint64_t time_ns)
{
	double before, after;

	if (!curve->width_ns)
		return 0;
	time_ns = MAX(time_ns, curve->start_ns);
	before = (double)curve__floor(curve, time_ns);
	after = (double)curve__floor(curve, time_ns + curve->width_ns);
	return before + (after - before) * (double)((time_ns - curve->start_ns) % curve->width_ns) /
				(double)curve->width_ns;
}
