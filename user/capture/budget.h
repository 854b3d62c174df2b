/* Keeps one process's probes within a share of the time that it runs. Sampling does not save the
 * trap, so a provider that costs too much runs in windows, and is really detached in between.
 */
#pragma once

#include "providers/registry.h"

/* Probes that belong to no provider are charged and paused as if they were the last two. */
#define INTERPRETER_PROBES (MAX_PROVIDERS - 2)
#define LOADER_PROBE (MAX_PROVIDERS - 1)
#define ALL_PROVIDERS ((1U << INTERPRETER_PROBES) - 1)

struct budget_terms {
	double share;
	provider_mask limited; /* the others are never paused, and use up no credit */
	provider_mask live;    /* whose calls have been seen since the last update */
};

/* Running totals. */
struct usage {
	uint64_t now_ns;
	uint64_t cpu_ns, system_ns;	 /* the process's, with what the probes took */
	uint64_t cost_ns[MAX_PROVIDERS]; /* as estimated from the tracer's own traps */
	uint64_t stray_ns;		 /* the same, for probes that were coming or going */
};

/* Some of a process's time. */
struct stretch {
	double elapsed_ns, cpu_ns, work_ns, system_ns, estimate_ns;
};

struct provider_time {
	uint64_t traced_ns, covered_ns, overhead_ns;
	double missed_ns, seen_ns; /* the process's work since this one's last window ended */
	double spent_ns;	   /* since the last pause began or ended */
};

/* All zeroes is a budget that has not started. */
struct budget {
	struct usage last;
	provider_mask suspended;
	double credit_ns;
	double earned_ns; /* since the last pause began or ended */
	double window_ns; /* the credit at which this pause ends */
	double pace;	  /* the share of the time that the last window cost */
	double busiest;	  /* the most that the process has lately run in a pause, in cores */
	double running;	  /* how much it has lately run, in cores */
	struct stretch probed, paused;
	struct provider_time providers[MAX_PROVIDERS];
	uint64_t traced_ns, covered_ns, overhead_ns, run_ns;
};

/* Brings the budget up to date. */
void budget__account(struct budget *budget, const struct budget_terms *terms,
		     const struct usage *usage);
/* Returns true if `suspended` has changed. @chance is random, from 0 to 1. */
bool budget__decide(struct budget *budget, const struct budget_terms *terms, double chance);
/* How long the credit may last; UINT64_MAX if it is not running out. */
uint64_t budget__time_left(const struct budget *budget);
/* For the providers whose window is @ending: how many blocks each of its blocks stands for. */
double budget__end_window(struct budget *budget, provider_mask ending);
