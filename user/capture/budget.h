/* Keeps one process's probes within a share of a core. Sampling does not save the trap, so a
 * provider that costs too much runs in windows, and is really detached in between.
 */
#pragma once

#include "providers/registry.h"

/* All zeroes is a budget that has not started. */
struct budget {
	uint64_t updated_ns;
	double credit_ns;
	uint64_t cost_ns[MAX_PROVIDERS]; /* as last seen */
	double rates[MAX_PROVIDERS];	 /* of a core, smoothed */
	provider_mask suspended;
	uint64_t traced_ns, covered_ns, overhead_ns;
};

/* @cost_ns is what each provider has cost so far. Returns true if `suspended` has changed. */
bool budget__update(struct budget *budget, double share, const volatile __u64 *cost_ns,
		    uint64_t now_ns);
