/* Devices are summed, and stacks are matched by their identity. What an exited process left has
 * been given back, so it is no growth.
 */
#include "analysis/hosts.h"

#include <math.h>
#include <stdlib.h>

#include "util/mem.h"

/* A host differs if it is off the median by all of: the median, this, and three standard errors. */
#define MIN_DIFFERENCE (1 << 20)

struct gain {
	double bytes, variance;
};

struct host {
	const char *name;
	size_t number; /* from 1 */
};

struct fleet_stack {
	const struct origin *origin; /* any one of its origins */
	size_t number;
	struct by_id by_host;
	struct gain total;
	double median;
	uint64_t growing_hosts;
};

struct outlier {
	const struct fleet_stack *stack;
	const struct host *host;
	struct gain gain;
};

struct fleet {
	struct keyed hosts, stacks, outliers;
};

static struct gain *gain_at(struct fleet_stack *stack, const struct host *host)
{
	return by_id__at(&stack->by_host, host->number, sizeof(struct gain));
}

static void add_process(struct fleet *fleet, const struct growth *growth,
			const struct process *process)
{
	struct host *host =
		keyed__at(&fleet->hosts, (uintptr_t)process->run->host, 0, 0, sizeof(*host));

	if (!host->number)
		*host = (struct host){ process->run->host, fleet->hosts.count };
	for_each_item(const struct series, series, &growth__of(growth, process)->series) {
		const struct origin *origin = series->origin;
		struct fleet_stack *stack =
			keyed__at(&fleet->stacks, (uintptr_t)origin->pool->type,
				  origin->stack ? origin->stack->identity : 0, 0, sizeof(*stack));

		if (!stack->origin)
			*stack = (struct fleet_stack){ origin, .number = fleet->stacks.count };
		gain_at(stack, host)->bytes += (double)series__gain(series, growth->stream->now_ns);
		gain_at(stack, host)->variance += series->variance;
	}
}

static int compare_doubles(const void *left, const void *right)
{
	return ORDER(*(const double *)left, *(const double *)right);
}

static void judge(struct fleet *fleet, struct fleet_stack *stack)
{
	double *sorted = xcalloc(fleet->hosts.count, sizeof(*sorted));

	for_each_item(const struct host, host, &fleet->hosts) {
		const struct gain *gain = gain_at(stack, host);

		sorted[host->number - 1] = gain->bytes;
		stack->total.bytes += gain->bytes;
		stack->total.variance += gain->variance;
		stack->growing_hosts += gain->bytes > 0;
	}
	qsort(sorted, fleet->hosts.count, sizeof(*sorted), compare_doubles);
	stack->median = sorted[(fleet->hosts.count - 1) / 2];
	free(sorted);
	for_each_item(const struct host, host, &fleet->hosts) {
		const struct outlier outlier = { stack, host, *gain_at(stack, host) };
		double distance = fabs(outlier.gain.bytes - stack->median);

		if (distance >= fabs(stack->median) && distance >= MIN_DIFFERENCE &&
		    distance >= 3 * sqrt(fmax(outlier.gain.variance, 0)))
			*(struct outlier *)keyed__at(&fleet->outliers, stack->number, host->number,
						     0, sizeof(outlier)) = outlier;
	}
}

static int compare_stacks(const void *left, const void *right)
{
	const struct fleet_stack *a = *(void *const *)left, *b = *(void *const *)right;

	return ORDER(b->total.bytes, a->total.bytes) ?: ORDER(a->number, b->number);
}

static int compare_outliers(const void *left, const void *right)
{
	const struct outlier *a = *(void *const *)left, *b = *(void *const *)right;
	double first = a->gain.bytes - a->stack->median, second = b->gain.bytes - b->stack->median;

	return ORDER(second, first) ?: ORDER(a->host->number, b->host->number);
}

static void show_gain(struct view *view, const struct fleet_stack *stack, struct gain gain)
{
	view__text(view, "event_type", stack->origin->pool->type->name);
	view__number(view, "growth_bytes", CELL_CHANGE, (uint64_t)llround(gain.bytes));
	view__caveat(view, "error_bytes", CELL_BYTES, margin_of_error(gain.variance));
	view__number(view, "median_bytes", CELL_CHANGE, (uint64_t)llround(stack->median));
	view__stack(view, stack->origin->stack);
}

static void show(struct fleet *fleet, struct view *view)
{
	for_each_item(struct fleet_stack, stack, &fleet->stacks)
		judge(fleet, stack);
	keyed__sort(&fleet->stacks, compare_stacks);
	keyed__sort(&fleet->outliers, compare_outliers);
	view__table(view, "fleet_stacks", "Stacks that grew across the fleet");
	for_each_item(const struct fleet_stack, stack, &fleet->stacks) {
		if (stack->total.bytes <= 0 || !view__row(view))
			continue;
		view__number(view, "growing_hosts", CELL_COUNT, stack->growing_hosts);
		view__number(view, "hosts", CELL_COUNT, fleet->hosts.count);
		show_gain(view, stack, stack->total);
	}
	view__table(view, "differing_hosts", "Hosts that differ from the median");
	for_each_item(const struct outlier, outlier, &fleet->outliers) {
		if (!view__row(view))
			continue;
		view__text(view, "host", outlier->host->name);
		show_gain(view, outlier->stack, outlier->gain);
	}
}

bool hosts__show(const struct growth *growth, struct view *view)
{
	struct fleet fleet = { 0 };
	bool has_many;

	for_each_process(process, growth->stream)
		add_process(&fleet, growth, process);
	has_many = fleet.hosts.count > 1;
	if (has_many)
		show(&fleet, view);
	for_each_item(struct fleet_stack, stack, &fleet.stacks)
		by_id__clear(&stack->by_host);
	keyed__clear(&fleet.hosts);
	keyed__clear(&fleet.stacks);
	keyed__clear(&fleet.outliers);
	return has_many;
}
