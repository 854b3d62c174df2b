/* A token bucket. Credit builds up at the allowed share and probes use it up. With none left, the
 * busy providers go; they come back when the bucket is full, any overshoot having been paid off.
 */
#include "capture/budget.h"

#include "util/clock.h"

/* The bucket holds the share of this long, which is also the shortest pause. */
#define BUCKET_NS (5.0 * NS_PER_SECOND)
#define SMOOTHING_NS (1.0 * NS_PER_SECOND)

/* The rare ones, cheapest first, may keep half of the budget between them. */
static provider_mask busy_providers(const struct budget *budget, double share)
{
	provider_mask busy = 0;

	for (size_t i = 0; i < MAX_PROVIDERS; i++) {
		double cheaper = 0;

		for (size_t j = 0; j < MAX_PROVIDERS; j++)
			if (budget->rates[j] <= budget->rates[i])
				cheaper += budget->rates[j];
		if (cheaper > share / 2)
			busy |= 1U << i;
	}
	return busy;
}

bool budget__update(struct budget *budget, double share, const volatile __u64 *cost_ns,
		    uint64_t now_ns)
{
	uint64_t elapsed = budget->updated_ns ? now_ns - budget->updated_ns : 0;
	double full = share * BUCKET_NS, span = SMOOTHING_NS + (double)elapsed;
	provider_mask before = budget->suspended;

	budget->credit_ns = budget->updated_ns ? budget->credit_ns + share * (double)elapsed : full;
	budget->updated_ns = now_ns;
	budget->traced_ns += elapsed;
	budget->covered_ns += before ? 0 : elapsed;
	for (size_t i = 0; i < MAX_PROVIDERS; i++) {
		uint64_t cost = cost_ns[i] - budget->cost_ns[i];

		budget->cost_ns[i] += cost;
		budget->overhead_ns += cost;
		budget->credit_ns -= (double)cost;
		budget->rates[i] = (budget->rates[i] * SMOOTHING_NS + (double)cost) / span;
	}
	if (budget->credit_ns >= full) {
		budget->credit_ns = full;
		budget->suspended = 0;
	} else if (budget->credit_ns < 0) {
		budget->suspended |= busy_providers(budget, share);
	}
	return budget->suspended != before;
}
