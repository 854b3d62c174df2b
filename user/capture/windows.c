#include "capture/windows.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "util/clock.h"

#define COVERAGE_INTERVAL_NS (10 * NS_PER_SECOND)
/* BPF reads about this many entries of the dynamic loader's list in the time of one trap. */
#define LIBRARIES_PER_TRAP 10

/* The kernel's clocks of another process, as in its include/linux/posix-timers_types.h. The first
 * two count ticks, and differ by the system time.
 */
enum cpu_clock {
	CPUCLOCK_PROF,
	CPUCLOCK_VIRT,
	CPUCLOCK_SCHED
};

static bool read_clock(pid_t pid, enum cpu_clock clock, uint64_t *ns)
{
	struct timespec time;

	if (clock_gettime((clockid_t)(~(unsigned int)pid << 3 | clock), &time))
		return false;
	*ns = (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec;
	return true;
}

static provider_mask limited_in(const struct tracee *tracee)
{
	const struct capture_options *options = &tracee->context->options;
	provider_mask limited = tracee->added;

	if (options->max_overhead <= 0)
		return limited;
	if (!options->spares_exact_providers)
		return UINT32_MAX;
	for (size_t i = 0; i < provider_count; i++)
		limited |= (provider_mask)providers[i]->is_busy << i;
	return limited | 1U << LOADER_PROBE |
	       (provider_mask)!options->programs.python_trace << INTERPRETER_PROBES;
}

static struct budget_terms terms_of(const struct tracee *tracee)
{
	double share = tracee->context->options.max_overhead ?: DEFAULT_OVERHEAD;

	return (struct budget_terms){ fmin(tracee->share ?: share, share), limited_in(tracee),
				      tracee->seen };
}

bool windows__charges(struct tracee *tracee, size_t provider)
{
	struct context *context = tracee->context;

	if (context->options.max_overhead <= 0 && !(tracee->added & 1U << provider))
		return false;
	if (!context->trap_costs.emulated_ns)
		context->trap_costs =
			trap_costs__measure(&context->programs, context->linker, context->modules);
	return true;
}

static bool has_budget(const struct tracee *tracee)
{
	return tracee->context->options.max_overhead > 0 || tracee->added ||
	       tracee->budget.last.now_ns;
}

static bool read_usage(const struct tracee *tracee, struct usage *usage)
{
	const volatile struct tracee_state *state = tracee->state;
	const struct trap_costs *costs = &tracee->context->trap_costs;
	const struct usage *last = &tracee->budget.last;
	uint64_t user_ns, both_ns, trap_ns = costs->stepped_ns + costs->emulated_ns;

	if (!read_clock(tracee->pid, CPUCLOCK_SCHED, &usage->cpu_ns) ||
	    !read_clock(tracee->pid, CPUCLOCK_VIRT, &user_ns) ||
	    !read_clock(tracee->pid, CPUCLOCK_PROF, &both_ns) || usage->cpu_ns < last->cpu_ns)
		return false;
	usage->now_ns = now_ns();
	/* A tick may fall between the two readings. */
	usage->system_ns =
		both_ns > user_ns + last->system_ns ? both_ns - user_ns : last->system_ns;
	for (size_t i = 0; i < provider_count; i++)
		usage->cost_ns[i] = state->cost_ns[i];
	usage->cost_ns[INTERPRETER_PROBES] = state->interpreter_traps * trap_ns;
	usage->cost_ns[LOADER_PROBE] = state->loader_traps * trap_ns + state->libraries_read *
									       costs->emulated_ns /
									       LIBRARIES_PER_TRAP;
	usage->stray_ns = state->stray_traps * trap_ns;
	return true;
}

static void account(struct tracee *tracee)
{
	const struct budget_terms terms = terms_of(tracee);
	struct usage usage = { 0 };

	if (has_budget(tracee) && read_usage(tracee, &usage))
		budget__account(&tracee->budget, &terms, &usage);
}

bool windows__update(struct tracee *tracee, uint64_t *due_ns)
{
	const struct budget_terms terms = terms_of(tracee);
	struct budget *budget = &tracee->budget;
	uint64_t left_ns;
	bool has_changed;

	if (!has_budget(tracee))
		return false;
	account(tracee);
	has_changed = budget__decide(budget, &terms, drand48());
	left_ns = budget__time_left(budget);
	if (left_ns != UINT64_MAX && budget->last.now_ns + left_ns < *due_ns)
		*due_ns = budget->last.now_ns + left_ns;
	if (budget->covered_ns < budget->traced_ns &&
	    interval_is_due(&tracee->coverage_told_ns, COVERAGE_INTERVAL_NS, budget->last.now_ns))
		windows__tell_coverage(tracee);
	return has_changed;
}

void windows__before_fitting(struct tracee *tracee)
{
	account(tracee);
	tracee->seen &= ~tracee->budget.suspended;
}

void windows__after_fitting(struct tracee *tracee)
{
	account(tracee);
	tracee->seen = tracee->providers;
	/* Those that have gone for good miss nothing. */
	budget__end_window(&tracee->budget, ~(tracee->providers | tracee->budget.suspended));
}

struct coverage {
	struct model *model;
	pid_t pid;
	uint64_t time_ns;
	double share;
	struct budget budget;
};

static void tell(const struct coverage *item, const char *name, const struct provider_time *time)
{
	struct attrs attrs = { 0 };

	if (name)
		attrs__text(&attrs, "probes", name);
	else
		attrs__null(&attrs, "probes");
	attrs__unsigned(&attrs, "traced_ns", time->traced_ns);
	attrs__unsigned(&attrs, "covered_ns", time->covered_ns);
	attrs__unsigned(&attrs, "overhead_ns", time->overhead_ns);
	if (!name) {
		attrs__unsigned(&attrs, "run_ns", item->budget.run_ns);
		attrs__unsigned(&attrs, "budget_ppm", to_whole(item->share * 1e6));
	}
	stream__reading(&item->model->stream,
			(struct reading){ READING_COVERAGE, model__process(item->model, item->pid),
					  .device = NO_DEVICE, .attrs = attrs__list(&attrs) });
}

/* Providers of one name stand together, and are as well covered as the worst of them. */
static void run_coverage(void *argument)
{
	const struct coverage *item = argument;
	const struct budget *budget = &item->budget;
	struct provider_time named = { 0 };

	stream__advance(&item->model->stream, item->time_ns);
	for (size_t i = 0; i < provider_count; i++) {
		const struct provider_time *time = &budget->providers[i];
		uint64_t overhead_ns = named.overhead_ns + time->overhead_ns;

		if (time->traced_ns && (!named.traced_ns || time->covered_ns < named.covered_ns))
			named = *time;
		named.overhead_ns = overhead_ns;
		if (i + 1 < provider_count && !strcmp(providers[i]->name, providers[i + 1]->name))
			continue;
		if (named.traced_ns &&
		    (!providers[i]->serves || named.covered_ns < named.traced_ns))
			tell(item, providers[i]->name, &named);
		named = (struct provider_time){ 0 };
	}
	tell(item, NULL,
	     &(struct provider_time){ budget->traced_ns, budget->covered_ns,
				      .overhead_ns = budget->overhead_ns });
}

void windows__tell_coverage(struct tracee *tracee)
{
	struct coverage *item;

	account(tracee);
	if (!tracee->budget.traced_ns)
		return;
	item = timeline__add(&tracee->context->timeline, run_coverage, sizeof(*item));
	*item = (struct coverage){ tracee->context->model, tracee->pid, now_ns(),
				   terms_of(tracee).share, tracee->budget };
}
