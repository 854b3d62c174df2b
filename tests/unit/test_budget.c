#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "capture/budget.h"
#include "util/clock.h"

#define TICK_NS (50 * NS_PER_MS)
#define RARE 0
#define BUSY 3

/* Runs for ten minutes with providers that would cost these shares of a core. */
static struct budget simulate(double share, double rare, double busy, provider_mask *ever_suspended)
{
	__u64 cost_ns[MAX_PROVIDERS] = { 0 };
	struct budget budget = { 0 };

	*ever_suspended = 0;
	for (uint64_t now = TICK_NS; now <= 600 * NS_PER_SECOND + TICK_NS; now += TICK_NS) {
		budget__update(&budget, share, cost_ns, now);
		*ever_suspended |= budget.suspended;
		cost_ns[RARE] += budget.suspended & 1U << RARE ? 0 : (uint64_t)(rare * TICK_NS);
		cost_ns[BUSY] += budget.suspended & 1U << BUSY ? 0 : (uint64_t)(busy * TICK_NS);
	}
	return budget;
}

static void test_probes_within_the_budget_never_pause(void **state)
{
	provider_mask suspended;
	struct budget budget = simulate(0.01, 0.001, 0.008, &suspended);

	(void)state;
	assert_int_equal(suspended, 0);
	assert_int_equal(budget.traced_ns, 600 * NS_PER_SECOND);
	assert_int_equal(budget.covered_ns, budget.traced_ns);
}

static void test_only_the_busy_provider_runs_in_windows(void **state)
{
	static const double costs[] = { 0.02, 0.2, 1, 8 };

	(void)state;
	for (size_t i = 0; i < sizeof(costs) / sizeof(*costs); i++) {
		provider_mask suspended;
		struct budget budget = simulate(0.01, 0.001, costs[i], &suspended);

		assert_int_equal(suspended, 1U << BUSY);
		/* One percent of ten minutes, give or take the bucket and one tick's overshoot. */
		assert_in_range(budget.overhead_ns, 5900 * NS_PER_MS, 6500 * NS_PER_MS);
		assert_in_range(budget.covered_ns, TICK_NS,
				(uint64_t)(6.0 / costs[i] * NS_PER_SECOND));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_probes_within_the_budget_never_pause),
		cmocka_unit_test(test_only_the_busy_provider_runs_in_windows),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
