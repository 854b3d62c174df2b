/* Over many hosts' traces: which stacks grew across the fleet, and which hosts differ from the
 * rest. Devices are summed, and stacks are matched by their text. What a recording's first part
 * restates was there before, and what an exited process left has been given back: neither is
 * growth.
 */
#include "analysis/analysis.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "util/log.h"
#include "util/mem.h"

/* A host differs if it is off the median by all of: the median, this, and three standard errors. */
#define MIN_DIFFERENCE (1 << 20)

struct growth {
	double bytes, variance;
};

struct fleet_stack {
	const struct saved_site *site; /* any one of its sites */
	size_t number;
	struct by_id by_host;
	double total, variance, median;
	uint64_t growing_hosts;
};

struct host {
	const char *name;
	size_t number; /* from 1 */
};

/* One process's part in one stack. */
struct share {
	const struct saved_process *process;
	const struct saved_site *site;
	struct tally gained, released;
};

struct outlier {
	const struct fleet_stack *stack;
	const struct host *host;
	struct growth growth;
};

struct hosts {
	struct analysis analysis;
	struct keyed hosts, stacks, shares, outliers;
	struct by_id is_restated; /* by slot */
	struct intern shared;
};

static const struct host *host_of(struct hosts *hosts, const struct saved_process *process)
{
	const char *name = intern__text(&hosts->shared, process->run->host);
	struct host *host = keyed__at(&hosts->hosts, (uintptr_t)name, 0, 0, sizeof(*host));

	if (!host->number)
		*host = (struct host){ name, hosts->hosts.count };
	return host;
}

static void on_process(struct listener *listener, const struct saved_process *process)
{
	host_of((struct hosts *)listener, process);
}

static bool *is_restated(struct listener *listener, const struct saved_block *block)
{
	return by_id__at(&((struct hosts *)listener)->is_restated, block->slot, sizeof(bool));
}

static void on_event(struct listener *listener, const struct saved_event *event)
{
	if (event->block && event->name && !strcmp(event->name, RESTATED))
		*is_restated(listener, event->block) = true;
}

static void block_ended(struct listener *listener, const struct saved_block *block,
			enum block_state state, uint64_t time_ns)
{
	bool *flag = is_restated(listener, block), is_old = *flag;
	struct share *share;

	(void)time_ns;
	*flag = false;
	if (state != (is_old ? BLOCK_FREED : BLOCK_LIVE))
		return;
	share = keyed__at(&((struct hosts *)listener)->shares, block->process->id, block->site->id,
			  0, sizeof(*share));
	share->process = block->process;
	share->site = block->site;
	tally__add(is_old ? &share->released : &share->gained, block);
}

static struct growth *growth_at(struct fleet_stack *stack, const struct host *host)
{
	return by_id__at(&stack->by_host, host->number, sizeof(struct growth));
}

static void add_share(struct hosts *hosts, const struct share *share)
{
	const struct saved_site *site = share->site;
	struct fleet_stack *stack =
		keyed__at(&hosts->stacks, text_key(&hosts->shared, site->pool->type),
			  stack_key(&hosts->shared, site->stack), 0, sizeof(*stack));
	struct growth *growth = growth_at(stack, host_of(hosts, share->process));

	if (!stack->site) {
		stack->site = site;
		stack->number = hosts->stacks.count;
	}
	growth->bytes += (double)share->gained.bytes - (double)share->released.bytes;
	growth->variance += share->gained.variance + share->released.variance;
}

static int compare_doubles(const void *left, const void *right)
{
	return ORDER(*(const double *)left, *(const double *)right);
}

static void judge(struct hosts *hosts, struct fleet_stack *stack)
{
	size_t count = hosts->hosts.count;
	double *sorted = xcalloc(count, sizeof(*sorted));

	for (size_t i = 0; i < count; i++) {
		const struct growth *growth = growth_at(stack, hosts->hosts.items[i]);

		sorted[i] = growth->bytes;
		stack->total += growth->bytes;
		stack->variance += growth->variance;
		stack->growing_hosts += growth->bytes > 0;
	}
	qsort(sorted, count, sizeof(*sorted), compare_doubles);
	stack->median = sorted[(count - 1) / 2];
	free(sorted);
	for (size_t i = 0; i < count; i++) {
		const struct host *host = hosts->hosts.items[i];
		const struct growth *growth = growth_at(stack, host);
		double distance = fabs(growth->bytes - stack->median);
		struct outlier *outlier;

		if (distance < fabs(stack->median) || distance < MIN_DIFFERENCE ||
		    distance < 3 * sqrt(growth->variance))
			continue;
		outlier = keyed__at(&hosts->outliers, stack->number, i, 0, sizeof(*outlier));
		*outlier = (struct outlier){ stack, host, *growth };
	}
}

static int compare_stacks(const void *left, const void *right)
{
	const struct fleet_stack *a = *(void *const *)left, *b = *(void *const *)right;

	return ORDER(b->total, a->total) ?: ORDER(a->number, b->number);
}

static int compare_outliers(const void *left, const void *right)
{
	const struct outlier *a = *(void *const *)left, *b = *(void *const *)right;
	double first = a->growth.bytes - a->stack->median;
	double second = b->growth.bytes - b->stack->median;

	return ORDER(second, first) ?: ORDER(a->host->number, b->host->number);
}

static void show_growth(struct view *view, const struct fleet_stack *stack, struct growth growth)
{
	view__text(view, "event_type", stack->site->pool->type);
	view__number(view, "growth_bytes", CELL_CHANGE, (uint64_t)llround(growth.bytes));
	view__caveat(view, "error_bytes", CELL_BYTES, to_bytes(sqrt(growth.variance)));
	view__number(view, "median_bytes", CELL_CHANGE, (uint64_t)llround(stack->median));
	view__stack(view, stack->site->stack);
}

static void show(struct analysis *analysis, struct view *view)
{
	struct hosts *hosts = (struct hosts *)analysis;

	if (hosts->hosts.count < 2) {
		if (analysis->question->wants_hosts)
			log_line(
				"warning: all these traces are from one host; compare two at a time");
		return;
	}
	for (size_t i = 0; i < hosts->shares.count; i++)
		if (!((struct share *)hosts->shares.items[i])->process->has_exited)
			add_share(hosts, hosts->shares.items[i]);
	for (size_t i = 0; i < hosts->stacks.count; i++)
		judge(hosts, hosts->stacks.items[i]);
	keyed__sort(&hosts->stacks, compare_stacks);
	keyed__sort(&hosts->outliers, compare_outliers);

	view__table(view, "fleet_stacks", "Stacks that grew across the fleet");
	for (size_t i = 0; i < hosts->stacks.count; i++) {
		const struct fleet_stack *stack = hosts->stacks.items[i];

		if (stack->total <= 0 || !view__row(view))
			continue;
		view__number(view, "growing_hosts", CELL_COUNT, stack->growing_hosts);
		view__number(view, "hosts", CELL_COUNT, hosts->hosts.count);
		show_growth(view, stack, (struct growth){ stack->total, stack->variance });
	}
	view__table(view, "differing_hosts", "Hosts that differ from the median");
	for (size_t i = 0; i < hosts->outliers.count; i++) {
		const struct outlier *outlier = hosts->outliers.items[i];

		if (!view__row(view))
			continue;
		view__text(view, "host", outlier->host->name);
		show_growth(view, outlier->stack, outlier->growth);
	}
}

static void clear(struct analysis *analysis)
{
	struct hosts *hosts = (struct hosts *)analysis;

	for (size_t i = 0; i < hosts->stacks.count; i++)
		by_id__clear(&((struct fleet_stack *)hosts->stacks.items[i])->by_host);
	keyed__clear(&hosts->hosts);
	keyed__clear(&hosts->stacks);
	keyed__clear(&hosts->shares);
	keyed__clear(&hosts->outliers);
	by_id__clear(&hosts->is_restated);
	intern__clear(&hosts->shared);
}

struct analysis *hosts__new(void)
{
	struct hosts *hosts = xcalloc(1, sizeof(*hosts));

	hosts->analysis = (struct analysis){
		.listener = { .process = on_process,
			      .event = on_event,
			      .block_ended = block_ended },
		.show = show,
		.clear = clear,
	};
	return &hosts->analysis;
}
