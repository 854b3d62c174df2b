/* Growth is judged on a window of buckets, cut into eight parts. It is steady if the parts' floors
 * climb, the later climb keeps up with the earlier, and it has not stalled at the end. The windows
 * tried are the whole; the whole but for a short warm-up; from where a flat curve took off; and the
 * last half. The more of the curve a window ignores, the more it must show.
 */
#include "analysis/curve.h"

#include <math.h>
#include <string.h>

#include "trace/read/reader.h"
#include "util/mem.h"

#define FIRST_WIDTH_NS 65536
#define HALF (CURVE_BUCKETS / 2)
#define PARTS 8
#define MIN_SURVIVOR_PARTS 5
#define MIN_REGROWTHS 12

struct window {
	const struct curve *curve;
	const double *kept; /* for each bucket, the lowest floor from there on */
	unsigned int first, last;
	unsigned int skipped_parts; /* at its start, as a warm-up */
	unsigned int min_rises;
	double pace;  /* the share of the earlier climb that the later one must reach */
	double slack; /* by how many standard deviations it may fall short; if negative, must exceed
		       */
};

static uint64_t lower(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static uint64_t bucket_at(const struct curve *curve, uint64_t time_ns)
{
	return time_ns > curve->start_ns ? (time_ns - curve->start_ns) / curve->width_ns : 0;
}

static void widen(struct curve *curve)
{
	uint64_t survivors = 0;

	for (unsigned int i = 0; i <= curve->last; i++) {
		curve->floors[i / 2] =
			i % 2 ? lower(curve->floors[i / 2], curve->floors[i]) : curve->floors[i];
		survivors |= (curve->survivors >> i & 1) << i / 2;
	}
	curve->survivors = survivors;
	curve->last /= 2;
	curve->width_ns *= 2;
}

static void slide(struct curve *curve)
{
	memcpy(curve->floors, curve->floors + HALF, HALF * sizeof(*curve->floors));
	curve->survivors >>= HALF;
	curve->last -= HALF;
	curve->start_ns += HALF * curve->width_ns;
	curve->base = curve->middle;
}

void curve__set(struct curve *curve, uint64_t time_ns, uint64_t value)
{
	if (!curve->width_ns) {
		curve->width_ns = curve->window_ns / CURVE_BUCKETS ?: FIRST_WIDTH_NS;
		curve->start_ns = time_ns;
		curve->floors[0] = value;
	}
	while (time_ns >= curve->start_ns &&
	       time_ns - curve->start_ns >= (curve->last + 1) * curve->width_ns) {
		if (curve->last + 1 == CURVE_BUCKETS) {
			(curve->window_ns ? slide : widen)(curve);
			continue;
		}
		curve->floors[++curve->last] = curve->value;
		if (curve->last == HALF)
			curve->middle = curve->value;
	}
	curve->floors[curve->last] = lower(curve->floors[curve->last], value);
	curve->value = value;
}

void curve__note_survivor(struct curve *curve, uint64_t start_ns)
{
	curve->survivors |= 1ULL << lower(bucket_at(curve, start_ns), curve->last);
}

uint64_t curve__floor(const struct curve *curve, uint64_t time_ns)
{
	return curve->floors[lower(bucket_at(curve, time_ns), curve->last)];
}

static unsigned int part_start(const struct window *window, unsigned int part)
{
	return window->first + part * (window->last + 1 - window->first) / PARTS;
}

static double rise_at(const struct window *window, unsigned int bucket)
{
	return window->kept[bucket] - window->kept[bucket - 1];
}

/* How far the climb over @buckets strays by chance. Differences of neighbours leave out a trend. */
static double scatter(const struct window *window, unsigned int buckets)
{
	unsigned int from = part_start(window, 1) + 2;
	double sum = 0;

	for (unsigned int i = from; i < window->last; i++)
		sum += pow(rise_at(window, i) - rise_at(window, i - 1), 2);
	return sqrt(sum / (2.0 * (window->last - from)) * buckets);
}

static bool climbs(const struct window *window, const double floors[PARTS])
{
	double highest = floors[0], climb = floors[PARTS - 1] - floors[0];
	unsigned int rises = 0;

	for (unsigned int part = 1; part < PARTS; part++) {
		if (highest - floors[part] > climb / PARTS)
			return false;
		rises += floors[part] > highest;
		highest = fmax(highest, floors[part]);
	}
	return rises >= window->min_rises;
}

static bool keeps_pace(const struct window *window, const double floors[PARTS])
{
	unsigned int early_span = part_start(window, 4) - part_start(window, window->skipped_parts);
	unsigned int late_span = part_start(window, 7) - part_start(window, 4);
	double early = floors[4] - floors[window->skipped_parts], late = floors[7] - floors[4];

	return early > 0 && late > 0 &&
	       (late + window->slack * scatter(window, late_span)) / late_span >=
		       window->pace * early / early_span;
}

/* The very end is left out of the rate: there, what is merely in use has not had time to go. */
static bool has_stalled(const struct window *window)
{
	unsigned int length = window->last + 1 - window->first, span = length / 6;
	unsigned int end = window->last - length / 16, from = part_start(window, 1);
	double usual = (window->kept[end] - window->kept[from]) / (end - from) * span;
	unsigned int gap = 0, longest_gap = 0;

	for (unsigned int i = window->first + 1; i <= window->last; i++) {
		gap = rise_at(window, i) > 0 ? 0 : gap + 1;
		if (i < window->last && rise_at(window, i + 1) > 0 && gap > longest_gap)
			longest_gap = gap;
	}
	return gap > 2 * longest_gap + 2 ||
	       window->kept[end] - window->kept[end - span] + scatter(window, span) < usual / 2;
}

/* A leak leaves blocks of every age, or else one buffer that is replaced by ever larger ones. */
static bool has_old_memory(const struct window *window)
{
	const struct curve *curve = window->curve;
	unsigned int parts = 0, regrowths = 0;

	for (unsigned int part = 0; part < PARTS; part++) {
		unsigned int start = part_start(window, part);

		parts += !!(curve->survivors >> start &
			    ((1ULL << (part_start(window, part + 1) - start)) - 1));
	}
	if (!curve->survivors || parts >= MIN_SURVIVOR_PARTS)
		return true;
	for (unsigned int i = window->first + 1; i <= window->last; i++) {
		if (curve->floors[i] < curve->floors[i - 1])
			return false;
		regrowths += curve->floors[i] > curve->floors[i - 1];
	}
	return regrowths >= MIN_REGROWTHS;
}

static bool is_steady(const struct window *window)
{
	const uint64_t *buckets = window->curve->floors;
	double floors[PARTS];

	if (window->last + 1 - window->first < PARTS)
		return false;
	for (unsigned int part = 0; part < PARTS; part++) {
		floors[part] = INFINITY;
		for (unsigned int i = part_start(window, part); i < part_start(window, part + 1);
		     i++)
			floors[part] = fmin(floors[part], (double)buckets[i]);
	}
	/* The last tooth of a saw only regains what the one before gave back. */
	for (unsigned int i = 0; i < window->first; i++)
		if ((double)buckets[i] > (floors[0] + floors[PARTS - 1]) / 2)
			return false;
	return climbs(window, floors) && keeps_pace(window, floors) && !has_stalled(window) &&
	       has_old_memory(window);
}

static unsigned int take_off(const double *kept, unsigned int last)
{
	double base = kept[last / PARTS];
	unsigned int bucket = last / PARTS;

	while (bucket < last && kept[bucket + 1] <= base + (kept[last] - base) / 50)
		bucket++;
	return bucket;
}

/* What is merely in use at the end is no part of the level, unless it is most of it. */
static struct trend levelled(const struct curve *curve, const double *kept, unsigned int last)
{
	unsigned int late = last - last / PARTS, reached = 0;
	double level = kept[last] > 2 * kept[late] ? kept[last] : kept[late];

	while ((double)curve->floors[reached] < 0.9 * level)
		reached++;
	return (struct trend){ .bytes = to_whole(level),
			       .duration_ns = reached * curve->width_ns,
			       .has_emptied = kept[late] == 0 };
}

struct trend curve__trend(struct curve *curve, uint64_t end_ns)
{
	double kept[CURVE_BUCKETS] = { 0 }, lowest = (double)curve->value;
	struct window windows[] = {
		{ .min_rises = 4, .pace = 0.6, .slack = 0.75 },
		{ .skipped_parts = 1, .min_rises = 6, .pace = 0.7, .slack = -0.5 },
		{ .min_rises = 5, .pace = 0.7, .slack = -0.25 },
		{ .min_rises = 7, .pace = 0.75, .slack = -1 },
	};
	unsigned int last;

	curve__set(curve, end_ns, curve->value);
	last = (unsigned int)bucket_at(curve, end_ns);
	for (unsigned int i = last + 1; i--;)
		kept[i] = lowest = fmin(lowest, (double)curve->floors[i]);
	windows[2].first = take_off(kept, last);
	windows[3].first = last / 2;
	for (struct window *window = windows; window < windows + ARRAY_SIZE(windows); window++) {
		uint64_t duration_ns;
		unsigned int from, to;

		window->curve = curve;
		window->kept = kept;
		window->last = last;
		if (!is_steady(window))
			continue;
		from = part_start(window, 1);
		to = part_start(window, PARTS - 1);
		duration_ns = end_ns - curve->start_ns - window->first * curve->width_ns;
		return (struct trend){
			.is_steady = true,
			.duration_ns = duration_ns,
			.bytes = to_whole((kept[to] - kept[from]) /
					  ((double)(to - from) * (double)curve->width_ns) *
					  (double)duration_ns),
		};
	}
	return levelled(curve, kept, last);
}
