/* What counts is the part of a figure that stays: at each point, the lowest value from there on.
 * Its rises are steady if they are many, and spread evenly over the clock or over the work done.
 * The first part of a history may be passed over as a warm-up, but the rest must then be more even,
 * since any curve looks straight from close by.
 */
#include "analysis/judge/trend.h"

#include <math.h>
#include <sys/param.h>

#include "trace/sums.h"
#include "util/mem.h"

/* The share of the growth that is noise, at either end of it. */
#define NOISE 0.02
/* A level that has held for less than this share of the work may be a limit, or a lull. */
#define MAX_LULL 0.185
/* One that has held for this share is evidence. */
#define MIN_HELD 0.3
/* An exit frees what the program kept. It takes this long at most. */
#define TEARDOWN_NS (5 * NS_PER_SECOND)
/* Growth after the level was reached that is too much to overlook. */
#define MAX_CREEP (1 << 20)

/* How even the rises must be, in a window that leaves out the first @skipped of the history. */
static const struct rule {
	double skipped;
	double min_steps;
	double min_centre; /* 0.5 is even; below that, the growth slows */
	double max_lead;   /* how far it may run ahead of even growth, as a share of all */
} rules[] = {
	{ 0, 3.5, 0.40, 0.30 },
	{ 0.125, 5.5, 0.45, 0.14 },
	{ 0.25, 5.5, 0.46, 0.12 },
	{ 0.5, 5.5, 0.47, 0.10 },
};

struct axes {
	double clock[MAX_HISTORY_POINTS], work[MAX_HISTORY_POINTS];
	double values[MAX_HISTORY_POINTS], kept[MAX_HISTORY_POINTS];
	size_t last; /* that is settled */
	size_t count;
};

/* The rises within a window. One at index i lies between points i - 1 and i. */
struct rises {
	double sizes[MAX_HISTORY_POINTS];
	double sum;
	double steps;	    /* how many of equal size they amount to */
	size_t first, last; /* leaving out noise */
};

void history__add(struct history *history, uint64_t time_ns, uint64_t bytes)
{
	history->points[history->count++] = (struct course_point){ time_ns, bytes };
}

struct history history__of_course(const struct course *course)
{
	struct history history = { .margin = READINGS_MARGIN };

	for (size_t i = 0; i < course->count; i++)
		history__add(&history, course->points[i].time_ns, course->points[i].bytes);
	return history;
}

/* Its points lie on the buckets of the oldest curve, which are the widest. */
struct history history__of_curves(const struct curve *const *curves, size_t count, uint64_t end_ns)
{
	struct curve oldest = *curves[0];
	struct history history = { 0 };
	uint64_t base = 0, value = 0;

	for (size_t i = 0; i < count; i++) {
		if (curves[i]->start_ns < oldest.start_ns)
			oldest = *curves[i];
		base += MIN(curves[i]->base, curves[i]->floors[0]);
		value += curves[i]->value;
	}
	if (!oldest.width_ns)
		return history;
	curve__set(&oldest, end_ns, oldest.value);
	history__add(&history, oldest.start_ns, base);
	for (unsigned int bucket = 0; bucket <= oldest.last; bucket++)
		history__add(&history, oldest.start_ns + bucket * oldest.width_ns, 0);
	for (size_t i = 0; i < count; i++) {
		struct curve curve = *curves[i];

		curve__set(&curve, end_ns, curve.value);
		for (size_t at = 1; at < history.count; at++)
			history.points[at].bytes +=
				curve__floor(&curve, history.points[at].time_ns);
	}
	history__add(&history, MAX(end_ns, history.points[history.count - 1].time_ns), value);
	return history;
}

static size_t before_teardown(const struct history *history, const struct work *work)
{
	size_t highest = history->count - 1;

	for (size_t i = highest;
	     work->has_exited && i > 0 && history->points[i].time_ns + TEARDOWN_NS >= work->end_ns;
	     i--)
		if (history->points[i - 1].bytes > history->points[highest].bytes)
			highest = i - 1;
	return highest + 1;
}

static void lay_out(struct axes *axes, const struct history *history, const struct work *work)
{
	const struct course_point *points = history->points;
	double lowest = INFINITY;

	axes->count = before_teardown(history, work);
	axes->last = axes->count - 1;
	while (axes->last &&
	       points[axes->last].time_ns + history->settling_ns > points[axes->count - 1].time_ns)
		axes->last--;
	for (size_t i = axes->count; i--;) {
		axes->clock[i] = (double)(points[i].time_ns - points[0].time_ns);
		axes->work[i] = work->done ? curve__count(work->done, points[i].time_ns) : 0;
		axes->values[i] = (double)points[i].bytes;
		axes->kept[i] = lowest = fmin(lowest, axes->values[i]);
	}
}

/* With @trims, one rise that dwarfs the others is taken for something else, such as a lazy start.
 */
static struct rises find_rises(const struct axes *axes, size_t from, bool trims)
{
	struct rises rises = { 0 };
	double second = 0, squares = 0, sum = 0;
	size_t largest = 0;

	for (size_t i = from + 1; i <= axes->last; i++) {
		rises.sizes[i] = axes->kept[i] - axes->kept[i - 1];
		second = fmax(second, fmin(rises.sizes[i], rises.sizes[largest]));
		if (rises.sizes[i] > rises.sizes[largest])
			largest = i;
	}
	if (trims && rises.sizes[largest] > 3 * second)
		rises.sizes[largest] = second;
	for (size_t i = from + 1; i <= axes->last; i++) {
		rises.sum += rises.sizes[i];
		squares += rises.sizes[i] * rises.sizes[i];
	}
	for (size_t i = from + 1; i <= axes->last && sum < (1 - NOISE) * rises.sum; i++) {
		sum += rises.sizes[i];
		rises.first = rises.first ?: sum > NOISE * rises.sum / 2 ? i : 0;
		rises.last = i;
	}
	rises.steps = squares ? rises.sum * rises.sum / squares : 0;
	return rises;
}

/* The longest stretch of @axis without a rise to speak of. */
static double longest_gap(const struct rises *rises, const double *axis)
{
	double longest = 0;
	size_t previous = rises->first;

	for (size_t i = rises->first + 1; i <= rises->last; i++) {
		if (rises->sizes[i] < rises->sum / rises->steps / 20)
			continue;
		longest = fmax(longest, axis[i - 1] - axis[previous]);
		previous = i;
	}
	return longest;
}

/* The share of @axis since the growth began that lies after point @at; 0 for a gap like the others.
 */
static double share_after(const struct axes *axes, const struct rises *rises, const double *axis,
			  size_t at)
{
	double tail = axis[axes->last] - axis[at];

	return tail > 1.5 * longest_gap(rises, axis) ?
		       tail / (axis[axes->last] - axis[rises->first - 1]) :
		       0;
}

static bool is_even(const struct axes *axes, const struct rises *rises, const double *axis,
		    const struct rule *rule)
{
	double gap = longest_gap(rises, axis), start = axis[rises->first - 1] - gap / 2;
	double length = axis[rises->last] + gap / 2 - start, centre = 0, sum = 0;

	if (length <= 0 || share_after(axes, rises, axis, rises->last) > MAX_LULL)
		return false;
	for (size_t i = rises->first; i <= rises->last; i++) {
		double share = rises->sizes[i] / rises->sum;
		double place = ((axis[i - 1] + axis[i]) / 2 - start) / length;
		double lead = sum + share / 2 - place;

		if (share && (lead > rule->max_lead || lead < -0.35))
			return false;
		centre += share * place;
		sum += share;
	}
	return centre / sum >= rule->min_centre;
}

/* How much is in use, on average, above what stays. */
static double mean_excess(const struct axes *axes, size_t from)
{
	double sum = 0;

	for (size_t i = from; i <= axes->last; i++)
		sum += axes->values[i] - axes->kept[i];
	return sum / (double)(axes->last + 1 - from);
}

/* The last tooth of a saw only regains what the one before gave back. */
static bool only_regains(const struct axes *axes, const struct rises *rises)
{
	size_t higher = 0;

	for (size_t i = 0; i < rises->first; i++)
		higher += axes->values[i] > axes->kept[axes->last] - rises->sum / 2;
	return higher > 1 && 5 * higher >= rises->first;
}

static void measure(struct trend *trend, const struct axes *axes, const struct rises *rises,
		    size_t from)
{
	const double *clock = axes->clock;
	double gap = longest_gap(rises, clock), tail = clock[axes->last] - clock[rises->last];
	double start = fmax(clock[from], clock[rises->first - 1] - gap), end = clock[axes->last];

	trend->is_growing = tail <= 1.5 * gap + (end - start) / 10;
	if (!trend->is_growing)
		end = clock[rises->last];
	trend->grown = to_whole(rises->sum);
	trend->duration_ns = to_whole(end - start);
	trend->held_ns = to_whole(clock[axes->count - 1] - end);
	trend->since_ns += to_whole(start);
}

static bool find_steady(struct trend *trend, const struct axes *axes, double margin)
{
	for (const struct rule *rule = rules; rule < rules + ARRAY_SIZE(rules); rule++) {
		size_t from = (size_t)ceil(rule->skipped * (double)axes->last);
		struct rises rises = find_rises(axes, from, true);
		bool is_by_clock;

		if (rises.steps < rule->min_steps || only_regains(axes, &rises) ||
		    rises.sum < margin * mean_excess(axes, from))
			continue;
		is_by_clock = is_even(axes, &rises, axes->clock, rule);
		if (!is_by_clock && !is_even(axes, &rises, axes->work, rule))
			continue;
		measure(trend, axes, &rises, from);
		trend->has_paused = !trend->is_growing &&
				    share_after(axes, &rises, axes->work, rises.last) < NOISE * 3;
		trend->shape = trend->duration_ns < MIN_LEAK_NS ? SHAPE_BRIEF : SHAPE_STEADY;
		return true;
	}
	return false;
}

static enum shape other_shape(const struct axes *axes, const struct rises *rises,
			      const struct work *work)
{
	struct rises late = find_rises(axes, axes->last - axes->last / 3, true);
	double all = work->done ? curve__count(work->done, work->end_ns) -
					  curve__count(work->done, work->start_ns) :
				  0;
	size_t near = rises->first;
	double after;

	while (near < rises->last && axes->kept[near] < axes->kept[0] + 0.9 * rises->sum)
		near++;
	after = axes->work[axes->last] - axes->work[near];
	if (late.steps >= 3 && late.sum >= MAX_CREEP)
		return SHAPE_UNEVEN;
	if (after > 0 && after >= all / 10 &&
	    share_after(axes, rises, axes->work, near) >= MIN_HELD)
		return SHAPE_LEVELLED;
	if (after <= all / 100 && near < axes->last)
		return SHAPE_IDLE;
	return rises->steps >= 3 ? SHAPE_UNEVEN : SHAPE_RECENT;
}

struct trend history__trend(const struct history *history, const struct work *work)
{
	struct trend trend = { SHAPE_FLAT };
	struct rises rises;
	struct axes axes;

	if (history->count < 2)
		return trend;
	lay_out(&axes, history, work);
	trend.level = to_whole(axes.kept[axes.last]);
	trend.since_ns = history->points[0].time_ns;
	trend.end_ns = history->points[axes.count - 1].time_ns;
	if (find_steady(&trend, &axes, history->margin))
		return trend;
	/* What only the last reading shows may be in use. */
	axes.last -= history->margin && axes.last >= 5;
	trend.level = to_whole(axes.kept[axes.last]);
	rises = find_rises(&axes, 0, false);
	if (!rises.sum ||
	    (history->margin && (rises.sum < mean_excess(&axes, 0) || only_regains(&axes, &rises))))
		return trend;
	measure(&trend, &axes, &rises, 0);
	trend.shape = other_shape(&axes, &rises, work);
	trend.is_growing &= trend.shape > SHAPE_IDLE;
	return trend;
}

double trend__rate(const struct trend *trend)
{
	return trend->duration_ns ?
		       (double)trend->grown * NS_PER_SECOND / (double)trend->duration_ns :
		       0;
}
