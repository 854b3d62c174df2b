#include "capture/probes.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "capture/placement.h"
#include "capture/windows.h"
#include "capture/warnings.h"
#include "target/module.h"
#include "util/clock.h"
#include "util/mem.h"

#define DYNAMIC_LOADER MAX_PROVIDERS /* in place of a provider's number */
#define MAX_ABSENCE_NS (5 * NS_PER_SECOND)

/* A placement's sites at one load address. */
struct binding {
	struct binding *next;
	struct placement *placement;
	uint64_t bias;
	struct site_key *keys; /* as written to the map */
	size_t key_count;
	bool is_mapped;
};

struct probes {
	struct context *context;
	pid_t pid;
	struct placement *placements;
	struct binding *bindings;
	provider_mask unloaded;	 /* have lost a file, and with it perhaps their frees */
	provider_mask held_back; /* have a file that cannot be linked for now */
	provider_mask added;	 /* the tracee's, at the last fitting */
	bool is_waiting, has_warned;
};

struct probes *probes__new(struct context *context, pid_t pid)
{
	struct probes *probes = xcalloc(1, sizeof(*probes));

	probes->context = context;
	probes->pid = pid;
	return probes;
}

bool probes__is_waiting(const struct probes *probes)
{
	return probes->is_waiting;
}

provider_mask probes__held_back(const struct probes *probes)
{
	return probes->held_back;
}

static bool has_key(const struct binding *binding, const struct site_key *key)
{
	for (size_t i = 0; i < binding->key_count; i++)
		if (!memcmp(&binding->keys[i], key, sizeof(*key)))
			return true;
	return false;
}

/* Removes the sites of @old that @kept, which may be NULL, does not have. */
static void remove_sites(struct probes *probes, struct binding *old, const struct binding *kept)
{
	const struct programs *programs = &probes->context->programs;

	for (size_t i = 0; i < old->key_count; i++)
		if (!kept || !has_key(kept, &old->keys[i]))
			bpf_map_delete_elem(programs->sites, &old->keys[i]);
	free(old->keys);
	/* Threads keep copies of the sites that they have passed. */
	__atomic_fetch_add(&programs->control->sites_version, 1, __ATOMIC_SEQ_CST);
}

static int write_site(struct probes *probes, struct binding *binding, uint64_t address,
		      const struct site *site)
{
	const struct site_key key = { address + binding->bias, (uint32_t)probes->pid,
				      !!(site->flags & (SITE_MOVED_RETURN | SITE_JUMPS_AWAY)) };

	binding->keys = array_grow(binding->keys, binding->key_count, sizeof(key));
	binding->keys[binding->key_count++] = key;
	return bpf_map_update_elem(probes->context->programs.sites, &key, site, BPF_ANY);
}

static int write_returns(struct probes *probes, struct binding *binding,
			 const struct planned_probe *probe)
{
	int err = 0;

	for (size_t i = 0; probe->mode == RETURN_SITES && i < probe->sites.return_count && !err;
	     i++) {
		const struct return_site *at = &probe->sites.returns[i];
		const struct site site = { .moved = at->moved,
					   .flags = at->place == RETURN_MOVED ? SITE_MOVED_RETURN :
										SITE_JUMPS_AWAY };

		if (at->place != RETURN_IN_PLACE)
			err = write_site(probes, binding, at->address, &site);
	}
	return err;
}

/* New sites go in before old ones go out. */
static int write_sites(struct probes *probes, struct binding *binding, struct tracee *tracee,
		       uint32_t generation)
{
	bool is_charged = windows__charges(tracee, binding->placement->provider);
	const struct plan *plan = &binding->placement->plan;
	struct binding old = *binding;
	int err = 0;

	binding->keys = NULL;
	binding->key_count = 0;
	for (size_t i = 0; i < plan->count && !err; i++) {
		const struct planned_probe *probe = &plan->probes[i];
		struct site site = probe->site;

		if (probe->skipped)
			continue;
		site.tracee = tracee->id;
		site.generation = generation;
		if (is_charged)
			site.cost_ns = trap_costs__estimate(&probes->context->trap_costs, probe);
		err = write_returns(probes, binding, probe) ?:
			      write_site(probes, binding, probe->entry, &site);
	}
	remove_sites(probes, &old, binding);
	return err;
}

/* Drops the bindings that are not marked as mapped, or with @all, every one. */
static provider_mask unbind(struct probes *probes, bool all)
{
	provider_mask dropped = 0;

	for (struct binding **link = &probes->bindings, *binding; (binding = *link);) {
		if (binding->is_mapped && !all) {
			link = &binding->next;
			continue;
		}
		remove_sites(probes, binding, NULL);
		dropped |= 1U << binding->placement->provider;
		*link = binding->next;
		free(binding);
	}
	return dropped;
}

/* A file that has been unloaded may be back in a moment, as after an exec, and a perf event on it
 * could not be made until all the old ones had closed, which can take many seconds. Only a lease
 * makes it safe to wait for that.
 */
static bool is_still_needed(struct probes *probes, const struct tracee *tracee,
			    struct placement *placement)
{
	const struct anchor anchor = tracee__anchor(tracee);

	/* The next exec will want the dynamic loader's from its first moment. */
	if (placement->provider == DYNAMIC_LOADER)
		return !module__is_void(placement->module) &&
		       !(tracee->budget.suspended & 1U << LOADER_PROBE);
	if (layout__has_module(&tracee->layout, placement->module)) {
		placement->absent_ns = 0;
		return true;
	}
	placement->absent_ns = placement->absent_ns ?: now_ns();
	if (anchor__uses_multi(&anchor) || placement->entries.links.has_no_lease ||
	    module__is_rewritten(placement->module) ||
	    now_ns() - placement->absent_ns > MAX_ABSENCE_NS)
		return false;
	probes->is_waiting = true;
	return true;
}

/* Of the dynamic loader's placements and those of the providers in @keep, keeps what @tracee still
 * needs. With no tracee, it keeps none.
 */
static void unplace(struct probes *probes, provider_mask keep, const struct tracee *tracee)
{
	for (struct placement **link = &probes->placements, *placement; (placement = *link);) {
		bool is_wanted =
			placement->provider == DYNAMIC_LOADER || keep & 1U << placement->provider;

		if (tracee && is_wanted && is_still_needed(probes, tracee, placement)) {
			link = &placement->next;
			continue;
		}
		placement__drop_links(placement);
		plan__clear(&placement->plan);
		module__release(placement->module);
		*link = placement->next;
		free(placement);
	}
}

void probes__free(struct probes *probes)
{
	if (!probes)
		return;
	unbind(probes, true);
	/* Where links close one at a time, those that cost the most go first. */
	for (struct placement *at = probes->placements; at; at = at->next)
		if (at->provider != DYNAMIC_LOADER && providers[at->provider]->is_busy)
			placement__drop_links(at);
	unplace(probes, 0, NULL);
	free(probes);
}

void probes__unlink(struct probes *probes, struct tracee *tracee)
{
	const struct anchor anchor = tracee__anchor(tracee);

	tracee->state->generation = 0;
	unbind(probes, true);
	/* A multi-uprobe link may go on firing, and calls that report at their entry would then
	 * do so twice.
	 */
	for (struct placement *at = probes->placements; at; at = at->next)
		if (at->provider != DYNAMIC_LOADER && anchor__uses_multi(&anchor))
			placement__close_entries(at);
	unplace(probes, 0, NULL);
}

void probes__unbind(struct probes *probes)
{
	unbind(probes, true);
	probes->unloaded = 0;
	for (struct placement *at = probes->placements; at; at = at->next)
		at->is_planned = at->failed = false;
}

static struct placement *find_placement(struct probes *probes, const struct module *module,
					size_t provider)
{
	struct placement *placement = probes->placements;

	while (placement && (placement->module != module || placement->provider != provider))
		placement = placement->next;
	return placement;
}

static struct placement *add_placement(struct probes *probes, struct module *module,
				       size_t provider)
{
	struct placement *placement = xcalloc(1, sizeof(*placement));

	placement->module = module__hold(module);
	placement->provider = provider;
	placement->next = probes->placements;
	probes->placements = placement;
	return placement;
}

/* Leaves it to be tried again at each fitting. */
static void hold_back(struct probes *probes, struct placement *placement, const char *obstacle)
{
	placement->is_planned = false;
	probes->is_waiting = true;
	if (placement->provider != DYNAMIC_LOADER)
		probes->held_back |= 1U << placement->provider;
	if (obstacle && obstacle != placement->obstacle)
		context__warn(probes->context, probes->pid, "pid %d: no probes on %s %s",
			      probes->pid, module__path(placement->module), obstacle);
	placement->obstacle = obstacle;
}

static void wait_for_writer(struct probes *probes, struct placement *placement, int err)
{
	placement__drop_links(placement);
	hold_back(probes, placement,
		  err == -ETXTBSY ? "until it is no longer open for writing" : NULL);
}

bool probes__watch_loader(struct probes *probes, struct tracee *tracee)
{
	const struct mapping *mapping;
	bool added = false;
	size_t cursor = 0;

	probes->is_waiting = false;
	while ((mapping = layout__next_module(&tracee->layout, &cursor))) {
		struct placement *placement;
		uint64_t hook, state;
		int err;

		if (!planner__find_loader(tracee->context->planner, mapping->module, &hook, &state))
			continue;
		if (state)
			tracee->state->loader_state = state + mapping->bias;
		placement = find_placement(probes, mapping->module, DYNAMIC_LOADER) ?:
				    add_placement(probes, mapping->module, DYNAMIC_LOADER);
		if (placement->is_planned || tracee->budget.suspended & 1U << LOADER_PROBE)
			continue;
		placement->is_planned = true;
		err = placement__link_loader(placement, tracee, hook);
		if (links__may_retry(err))
			wait_for_writer(probes, placement, err);
		else if (err && err != -ESRCH)
			context__warn(
				probes->context, probes->pid,
				"pid %d: cannot probe %s (%s); libraries loaded later may be missed",
				tracee->pid, mapping->where.path, strerror(-err));
		added = true;
	}
	return added;
}

/* A file gets all of a provider's probes or none: without its frees, every block would leak. */
static void give_up(struct probes *probes, struct placement *placement, int err)
{
	pid_t pid = probes->pid;

	placement->failed = true;
	placement__drop_links(placement);
	if (err != -ESRCH)
		context__warn(
			probes->context, probes->pid,
			"pid %d: no %s probes on %s: %s; `memscope-bpf doctor -p %d` tells more",
			pid, providers[placement->provider]->name, module__path(placement->module),
			err ? strerror(-err) : placement->plan.declined, pid);
}

static void warn_of_blind_spots(struct probes *probes, const struct plan *plan)
{
	for (size_t i = 0; i < plan->count && !probes->has_warned; i++) {
		probes->has_warned = plan->probes[i].misses_results;
		if (probes->has_warned)
			context__warn(
				probes->context, probes->pid,
				"pid %d: not every return of %s can be probed safely, so some of its blocks "
				"may be missed; `memscope-bpf doctor -p %d` tells more",
				probes->pid, registry__row(plan->probes[i].row)->symbol,
				probes->pid);
	}
}

/* Returns true if the plan has changed. */
static bool place(struct probes *probes, struct tracee *tracee, struct placement *placement,
		  const struct mapping *mapping)
{
	const struct locator locator = { tracee->tid, mapping, .learnt = &tracee->reader.learnt };
	int err = 0;

	if (placement->failed || (placement->is_planned && !locator.learnt->wants_probes))
		return false;
	plan__clear(&placement->plan);
	placement->plan = planner__plan(tracee->context->planner, locator, placement->provider);
	placement->is_planned = !placement->plan.may_clear;
	probes->is_waiting |= placement->plan.may_clear;
	if (!placement->plan.declined)
		err = placement__link(placement, tracee);
	if (links__may_retry(err))
		wait_for_writer(probes, placement, err);
	else if (err || (placement->plan.declined && !placement->plan.may_clear))
		give_up(probes, placement, err);
	else if (!placement->plan.declined &&
		 placement__misses_mapping(placement, tracee, mapping->bias))
		hold_back(probes, placement,
			  "until it is loaded again: overlayfs has replaced it by a copy");
	else
		warn_of_blind_spots(probes, &placement->plan);
	return true;
}

static struct binding *find_binding(struct probes *probes, const struct placement *placement,
				    uint64_t bias)
{
	struct binding *binding = probes->bindings;

	while (binding && (binding->placement != placement || binding->bias != bias))
		binding = binding->next;
	return binding;
}

/* Returns true if it made a new binding. */
static bool fit_mapping(struct probes *probes, struct tracee *tracee, struct mapping *mapping,
			size_t provider)
{
	struct placement *placement = find_placement(probes, mapping->module, provider) ?:
					      add_placement(probes, mapping->module, provider);
	bool replanned = place(probes, tracee, placement, mapping);
	struct binding *binding = find_binding(probes, placement, mapping->bias);
	bool is_usable = !placement->failed && placement->is_planned,
	     is_new = is_usable && !binding;
	const uint32_t generation = tracee->generation + is_new;
	int err;

	if (is_new) {
		binding = xcalloc(1, sizeof(*binding));
		*binding = (struct binding){ probes->bindings, placement, .bias = mapping->bias };
		probes->bindings = binding;
	}
	err = is_usable && (is_new || replanned) ?
		      write_sites(probes, binding, tracee, generation) :
		      0;
	if (err)
		give_up(probes, placement, err);
	if (binding)
		binding->is_mapped = is_usable && !err;
	mapping->is_probed |= is_usable;
	return is_new && !err;
}

static void mark_mapped(struct probes *probes, const struct tracee *tracee, provider_mask wanted)
{
	for (struct binding *binding = probes->bindings; binding; binding = binding->next) {
		const struct mapping *mapping;
		size_t cursor = 0;

		binding->is_mapped = false;
		while (wanted & 1U << binding->placement->provider &&
		       (mapping = layout__next_module(&tracee->layout, &cursor)))
			binding->is_mapped |= mapping->module == binding->placement->module &&
					      mapping->bias == binding->bias;
	}
}

/* A learnt function outside the provider's file gets no probe, and its blocks stay in doubt. */
static void note_learnt_probes(const struct probes *probes, struct learnt_functions *learnt)
{
	learnt->wants_probes = false;
	for (const struct binding *binding = probes->bindings; binding; binding = binding->next) {
		const struct plan *plan = &binding->placement->plan;

		for (size_t i = 0; i < learnt->count; i++)
			for (size_t j = 0; j < plan->count && !learnt->live_ns[i]; j++)
				if (plan->probes[j].function + binding->bias ==
				    learnt->addresses[i])
					learnt->live_ns[i] = now_ns();
	}
}

static provider_mask bound_providers(const struct probes *probes)
{
	provider_mask bound = 0;

	for (const struct binding *binding = probes->bindings; binding; binding = binding->next)
		bound |= (provider_mask)binding->is_mapped << binding->placement->provider;
	return bound;
}

/* Drops the bindings that are not marked as mapped. Sites go one at a time, so the calls of a
 * provider that keeps none are voided first: it would report allocations without their frees.
 */
static provider_mask unbind_unmapped(struct probes *probes, struct tracee *tracee)
{
	provider_mask bound = bound_providers(probes);

	for (size_t i = 0; i < provider_count; i++)
		if (!(bound & 1U << i))
			tracee->state->oldest_generation[i] = tracee->generation + 1;
	return unbind(probes, false);
}

bool probes__fit(struct probes *probes, struct tracee *tracee)
{
	struct planner *planner = tracee->context->planner;
	struct survey survey = planner__survey(planner, &tracee->layout, tracee->added);
	provider_mask gained = 0, unwanted = tracee->providers & ~survey.providers;
	provider_mask paused =
		(tracee->providers & tracee->budget.suspended) | (unwanted & probes->added);
	provider_mask removed = unwanted & ~paused;
	struct mapping *mapping;
	size_t cursor = 0;

	survey.providers &= ~tracee->budget.suspended;
	probes->added = tracee->added;
	tracee->reader.present = survey.present;
	/* Old sites go first: a new file may have taken their addresses. */
	mark_mapped(probes, tracee, survey.providers);
	probes->unloaded |= unbind_unmapped(probes, tracee) & ~paused;
	probes->held_back = 0;
	unplace(probes, survey.providers, tracee);
	while ((mapping = layout__next_module(&tracee->layout, &cursor))) {
		provider_mask here = planner__providers_in(planner, mapping->module);

		for (size_t i = 0; i < provider_count; i++)
			if (here & survey.providers & 1U << i &&
			    fit_mapping(probes, tracee, mapping, i))
				gained |= 1U << i;
	}
	/* With one layer's probes missing, the others' would give wrong blocks. */
	for (struct binding *binding = probes->bindings; binding; binding = binding->next)
		binding->is_mapped &= !(probes->held_back & 1U << binding->placement->provider);
	gained &= ~probes->held_back;
	removed |= unbind_unmapped(probes, tracee);
	note_learnt_probes(probes, &tracee->reader.learnt);

	if (paused)
		tracee__note_pause(tracee, paused);
	if (removed)
		tracee__note_gap(tracee, "probes_removed", removed);
	if (gained & probes->unloaded)
		tracee__note_gap(tracee, "library_reloaded", gained & probes->unloaded);
	probes->unloaded &= ~gained;
	tracee->providers = bound_providers(probes);
	return gained;
}

void probes__activate(struct tracee *tracee)
{
	__atomic_store_n(&tracee->state->generation, ++tracee->generation, __ATOMIC_SEQ_CST);
}
