/* Decides, from a process's files alone, which probes it gets and how their returns are seen. */
#pragma once

#include "providers/locator.h"
#include "providers/registry.h"
#include "target/sites.h"

struct plan;
struct planner;

struct planner *planner__new(struct provider_choice choice);
void planner__free(struct planner *planner);

/* What holds for a process as a whole. */
struct survey {
	provider_mask present;	 /* have a function in one of its files */
	provider_mask providers; /* those that apply to it */
};

/* The process gets the providers in @added, whatever the choice says. */
struct survey planner__survey(struct planner *planner, const struct layout *layout,
			      provider_mask added);
/* The providers that have a function in @module. */
provider_mask planner__providers_in(struct planner *planner, struct module *module);
/* Finds the function that a dynamic loader calls around each change, and its state word (or 0). */
bool planner__find_loader(struct planner *planner, struct module *module, uint64_t *hook,
			  uint64_t *state);

struct planned_probe {
	size_t row;
	uint64_t function; /* link-time addresses */
	uint64_t entry;
	uint64_t semaphore; /* a USDT probe's offset in the file, or 0 */
	struct site site;   /* of its entry, but for what depends on the process */
	enum return_mode mode;
	struct function_sites sites;
	bool skipped;
	bool misses_results;	 /* on some paths, and no layer below makes up for it */
	const char *replacement; /* the symbol that is probed in its place, or NULL */
	const char *reason;	 /* why it is skipped, or sees less than its row asks */
};

struct plan {
	struct planned_probe *probes;
	size_t count;
	const char *declined; /* why the file can have none of them, or NULL */
	char found_instead[LOCATOR_DETAIL_SIZE];
	bool may_clear; /* that reason may pass by itself */
};

/* @locator names the file, and the process for the rows that have to look into it. */
struct plan planner__plan(struct planner *planner, struct locator locator, size_t provider);
void plan__clear(struct plan *plan);
