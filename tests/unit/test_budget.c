#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>
#include <stdlib.h>

#include "capture/budget.h"
#include "util/clock.h"

#define TICK_NS (5 * NS_PER_MS)
#define SECONDS 600
#define RARE 0
#define BUSY 3

/* A process that runs for a share of each tick, some of which its probes take. */
struct load {
	double share;
	double running;
	double rare, busy;  /* what each provider's probes cost, for each unit of its own work */
	double scale;	    /* their real cost over the estimate */
	uint64_t linger_ns; /* how long probes go on trapping after a pause has begun */
	provider_mask spared;
};

struct outcome {
	struct budget budget;
	provider_mask ever_suspended;
	double work_ns, cost_ns, estimated_work_ns;
	double dearest_window_ns, cheapest_window_ns;
};

static struct outcome simulate(struct load load)
{
	struct outcome out = { .cheapest_window_ns = INFINITY };
	struct budget *budget = &out.budget;
	struct usage usage = { .now_ns = 1 };
	double window_cost = 0, window_work = 0;
	uint64_t paused_ns = 0;

	srand48(1);
	for (; usage.now_ns <= SECONDS * NS_PER_SECOND + 1; usage.now_ns += TICK_NS) {
		const struct budget_terms terms = {
			load.share, ~load.spared, (1U << RARE | 1U << BUSY) & ~budget->suspended
		};
		bool is_on = terms.live & 1U << BUSY;
		double busy = is_on || usage.now_ns - paused_ns <= load.linger_ns ? load.busy : 0;
		double work = fmin(load.running, 1 / (1 + load.rare + busy)) * TICK_NS;
		double cost = work * (load.rare + busy);

		usage.cpu_ns += (uint64_t)(work + cost);
		usage.system_ns += (uint64_t)(work / 10 + cost / 1.7);
		usage.cost_ns[RARE] += (uint64_t)(work * load.rare / load.scale);
		*(is_on ? &usage.cost_ns[BUSY] : &usage.stray_ns) +=
			(uint64_t)(work * busy / load.scale);
		out.work_ns += work;
		out.cost_ns += cost;
		window_cost += is_on ? cost : 0;
		window_work += is_on ? work : 0;
		budget__account(budget, &terms, &usage);
		if (!budget__decide(budget, &terms, drand48()) || !budget->suspended)
			continue;
		if (out.ever_suspended) {
			out.dearest_window_ns = fmax(out.dearest_window_ns, window_cost);
			out.cheapest_window_ns = fmin(out.cheapest_window_ns, window_cost);
		}
		out.ever_suspended |= budget->suspended;
		out.estimated_work_ns +=
			window_work * budget__end_window(budget, budget->suspended);
		paused_ns = usage.now_ns;
		window_cost = window_work = 0;
	}
	return out;
}

static void assert_between(double value, double low, double high)
{
	if (!(value >= low && value <= high))
		fail_msg("%g is not from %g to %g", value, low, high);
}

static void test_probes_within_the_budget_never_pause(void **state)
{
	struct outcome out = simulate((struct load){ 0.01, 1, 0.001, 0.008, .scale = 4 });

	(void)state;
	assert_int_equal(out.ever_suspended, 0);
	assert_int_equal(out.budget.traced_ns, SECONDS * NS_PER_SECOND);
	assert_int_equal(out.budget.covered_ns, out.budget.traced_ns);
}

static void test_only_the_busy_provider_runs_in_windows(void **state)
{
	static const double costs[] = { 0.1, 0.5, 2, 8 };

	(void)state;
	for (size_t i = 0; i < sizeof(costs) / sizeof(*costs); i++) {
		struct outcome out =
			simulate((struct load){ 0.05, 1, 0.002, costs[i], .scale = 4 });

		assert_int_equal(out.ever_suspended, 1U << BUSY);
		assert_between(out.cost_ns / out.work_ns, 0.035, 0.05);
		assert_int_equal(out.budget.providers[RARE].covered_ns, SECONDS * NS_PER_SECOND);
	}
}

static void test_a_half_idle_process_is_slowed_no_more(void **state)
{
	struct outcome out = simulate((struct load){ 0.05, 0.3, 0, 1.5, .scale = 4 });

	(void)state;
	assert_between(out.cost_ns / out.work_ns, 0.035, 0.05);
}

static void test_the_estimate_follows_the_real_cost(void **state)
{
	static const double scales[] = { 1.5, 4, 10 };

	(void)state;
	for (size_t i = 0; i < sizeof(scales) / sizeof(*scales); i++) {
		struct outcome out = simulate((struct load){ 0.05, 1, 0, 1.5, .scale = scales[i] });

		assert_between(out.cost_ns / out.work_ns, 0.035, 0.05);
		assert_between((double)out.budget.overhead_ns / out.cost_ns, 0.9, 1.1);
	}
}

static void test_probes_that_are_slow_to_go_are_paid_for(void **state)
{
	struct outcome out =
		simulate((struct load){ 0.05, 1, 0, 1.5, .scale = 4, .linger_ns = NS_PER_SECOND });

	(void)state;
	assert_between(out.cost_ns / out.work_ns, 0.035, 0.05);
}

static void test_windows_are_short_and_unequal(void **state)
{
	struct outcome out = simulate((struct load){ 0.05, 1, 0, 1.5, .scale = 4 });

	(void)state;
	assert_between(out.dearest_window_ns, 2 * out.cheapest_window_ns, 40 * NS_PER_MS);
}

static void test_the_weights_of_windows_add_up_to_the_whole(void **state)
{
	static const double running[] = { 0.02, 0.3, 1 };

	(void)state;
	for (size_t i = 0; i < sizeof(running) / sizeof(*running); i++) {
		struct outcome out =
			simulate((struct load){ 0.01, running[i], 0, 1.5, .scale = 3 });

		assert_between(out.estimated_work_ns / out.work_ns, 0.9, 1.1);
	}
}

static void test_a_spared_provider_is_charged_but_never_paused(void **state)
{
	struct outcome out =
		simulate((struct load){ 0.05, 1, 0.01, 1, .scale = 4, .spared = 1U << BUSY });

	(void)state;
	assert_int_equal(out.ever_suspended, 0);
	assert_between((double)out.budget.overhead_ns / out.cost_ns, 0.99, 1.01);
}

static void test_no_more_is_charged_than_the_process_has_run(void **state)
{
	const struct budget_terms terms = { 0.05, UINT32_MAX, 1U << BUSY };
	struct usage usage = { .now_ns = 1 };
	struct budget budget = { 0 };

	(void)state;
	budget__account(&budget, &terms, &usage);
	usage.now_ns += 200 * NS_PER_MS;
	usage.cpu_ns = 200 * NS_PER_MS;
	usage.stray_ns = NS_PER_SECOND;
	budget__account(&budget, &terms, &usage);
	assert_in_range(budget.overhead_ns, 200 * NS_PER_MS, 210 * NS_PER_MS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_probes_within_the_budget_never_pause),
		cmocka_unit_test(test_only_the_busy_provider_runs_in_windows),
		cmocka_unit_test(test_a_half_idle_process_is_slowed_no_more),
		cmocka_unit_test(test_the_estimate_follows_the_real_cost),
		cmocka_unit_test(test_probes_that_are_slow_to_go_are_paid_for),
		cmocka_unit_test(test_windows_are_short_and_unequal),
		cmocka_unit_test(test_the_weights_of_windows_add_up_to_the_whole),
		cmocka_unit_test(test_no_more_is_charged_than_the_process_has_run),
		cmocka_unit_test(test_a_spared_provider_is_charged_but_never_paused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
