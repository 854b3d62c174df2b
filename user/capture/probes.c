#include "capture/probes.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "target/module.h"
#include "util/log.h"
#include "util/mem.h"

#define LOADER MAX_PROVIDERS /* in place of a provider's number */

/* One provider's links on one file. */
struct placement {
	struct placement *next;
	struct module *module;
	size_t provider;
	struct plan plan;
	struct links entries, return_sites, uretprobes;
	bool returns_planned;
	bool failed;
};

/* A placement's sites at one load address. */
struct binding {
	struct binding *next;
	struct placement *placement;
	uint64_t bias;
	pid_t pid;
	bool is_mapped;
};

struct probes {
	struct context *context;
	struct placement *placements;
	struct binding *bindings;
	provider_mask unloaded; /* have lost a file, and with it perhaps their frees */
	bool uses_multi;
};

struct probes *probes__new(struct context *context)
{
	struct probes *probes = xcalloc(1, sizeof(*probes));

	probes->context = context;
	return probes;
}

/* With @site NULL, removes them. */
static int write_sites(struct probes *probes, const struct binding *binding,
		       const struct site *site)
{
	const struct plan *plan = &binding->placement->plan;
	int map = probes->context->programs.sites, err = 0;

	for (size_t i = 0; i < plan->count && !err; i++) {
		const struct planned_probe *probe = &plan->probes[i];
		struct site_key key = { probe->entry + binding->bias, (uint32_t)binding->pid, 0 };
		struct site value;

		if (probe->skipped)
			continue;
		if (!site) {
			bpf_map_delete_elem(map, &key);
			continue;
		}
		value = *site;
		value.sp_drop = probe->sp_drop;
		value.row = (uint16_t)probe->row;
		value.flags = probe->site_flags;
		err = bpf_map_update_elem(map, &key, &value, BPF_ANY);
	}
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
		write_sites(probes, binding, NULL);
		dropped |= 1U << binding->placement->provider;
		*link = binding->next;
		free(binding);
	}
	return dropped;
}

static void release_links(struct probes *probes, struct placement *placement)
{
	link_closer__add(probes->context->closer, &placement->entries);
	link_closer__add(probes->context->closer, &placement->return_sites);
	link_closer__add(probes->context->closer, &placement->uretprobes);
}

/* Drops the placements of the providers outside @keep, and with @keep_loader false, the loader's.
 */
static void unplace(struct probes *probes, provider_mask keep, bool keep_loader)
{
	for (struct placement **link = &probes->placements, *placement; (placement = *link);) {
		if (placement->provider == LOADER ? keep_loader :
						    keep & 1U << placement->provider) {
			link = &placement->next;
			continue;
		}
		release_links(probes, placement);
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
	unplace(probes, 0, false);
	free(probes);
}

void probes__unlink(struct probes *probes, struct space *space)
{
	space->state->generation = 0;
	unbind(probes, true);
	/* A multi-uprobe link may go on firing, and would then double its successor's entries. */
	for (struct placement *at = probes->placements; at && probes->uses_multi; at = at->next)
		if (at->provider != LOADER)
			links__close(&at->entries);
	unplace(probes, 0, false);
	probes->uses_multi = false;
}

void probes__leave_space(struct probes *probes)
{
	unbind(probes, true);
	probes->unloaded = 0;
	for (struct placement *at = probes->placements; at; at = at->next) {
		link_closer__add(probes->context->closer, &at->uretprobes);
		at->returns_planned = false;
	}
}

struct offsets {
	uint64_t *items;
	size_t count;
};

static void add_offset(struct offsets *offsets, struct module *module, uint64_t address)
{
	uint64_t offset;

	if (module__code_offset(module, address, &offset))
		return;
	for (size_t i = 0; i < offsets->count; i++)
		if (offsets->items[i] == offset)
			return;
	offsets->items = array_grow(offsets->items, offsets->count, sizeof(offset));
	offsets->items[offsets->count++] = offset;
}

/* Frees @offsets. */
static int attach(struct probes *probes, const struct space *space, struct placement *placement,
		  struct links *links, struct uprobe_program program, struct offsets *offsets)
{
	const struct kernel_features *kernel = &probes->context->kernel;
	const struct link_request request = {
		.program = program,
		.file_fd = module__fd(placement->module),
		.offsets = offsets->items,
		.count = offsets->count,
		.tid = space->tid,
		.is_uretprobe = links == &placement->uretprobes,
		.use_multi = kernel->multi_uprobe && space->tid == space->pid,
		.uprobe_pmu = kernel->uprobe_pmu,
	};
	int err = links__attach(links, &request);

	probes->uses_multi |= request.use_multi;
	free(offsets->items);
	return err;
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

bool probes__watch_loader(struct probes *probes, struct space *space)
{
	struct context *context = probes->context;
	const struct mapping *mapping;
	bool added = false;
	size_t cursor = 0;

	while ((mapping = layout__next_module(&space->layout, &cursor))) {
		struct offsets offsets = { 0 };
		struct placement *placement;
		uint64_t hook, state;
		int err;

		if (!planner__find_loader(context->planner, mapping->module, &hook, &state))
			continue;
		if (state)
			space->state->loader_state = state + mapping->bias;
		if (find_placement(probes, mapping->module, LOADER))
			continue;
		placement = add_placement(probes, mapping->module, LOADER);
		add_offset(&offsets, mapping->module, hook);
		err = attach(probes, space, placement, &placement->entries,
			     context->programs.on_loader, &offsets);
		if (err && err != -ESRCH)
			log_line(
				"pid %d: cannot probe %s (%s); libraries loaded later may be missed",
				space->pid, mapping->where.path, strerror(-err));
		added = true;
	}
	return added;
}

/* New return probes go in before the old ones go out; running both for a while does no harm. */
static int attach_plan(struct probes *probes, const struct space *space,
		       struct placement *placement)
{
	const struct programs *programs = &probes->context->programs;
	struct offsets entries = { 0 }, sites = { 0 }, uretprobes = { 0 };
	struct links old_sites = placement->return_sites, old_uretprobes = placement->uretprobes;
	int errors[3];

	for (size_t i = 0; i < placement->plan.count; i++) {
		const struct planned_probe *probe = &placement->plan.probes[i];

		if (probe->skipped)
			continue;
		if (!placement->entries.count)
			add_offset(&entries, placement->module, probe->entry);
		if (probe->mode == RETURN_URETPROBE)
			add_offset(&uretprobes, placement->module, probe->entry);
		for (size_t j = 0; probe->mode == RETURN_SITES && j < probe->sites.return_count;
		     j++)
			add_offset(&sites, placement->module, probe->sites.returns[j]);
	}
	placement->return_sites = placement->uretprobes = (struct links){ 0 };
	errors[0] = attach(probes, space, placement, &placement->return_sites,
			   programs->on_return_site, &sites);
	errors[1] = attach(probes, space, placement, &placement->uretprobes, programs->on_uretprobe,
			   &uretprobes);
	errors[2] =
		attach(probes, space, placement, &placement->entries, programs->on_entry, &entries);
	link_closer__add(probes->context->closer, &old_sites);
	link_closer__add(probes->context->closer, &old_uretprobes);
	return errors[0] ?: errors[1] ?: errors[2];
}

/* A file gets all of a provider's probes or none: without its frees, every block would leak. */
static void give_up(struct probes *probes, const struct space *space, struct placement *placement,
		    int err)
{
	placement->failed = true;
	release_links(probes, placement);
	if (err != -ESRCH)
		log_line("pid %d: no %s probes on %s: %s; `memscope-bpf doctor -p %d` tells more",
			 space->pid, providers[placement->provider]->name,
			 module__path(placement->module),
			 err ? strerror(-err) : placement->plan.declined, space->pid);
}

static bool needs_planning(const struct placement *placement, const struct survey *survey)
{
	return !placement->returns_planned ||
	       (placement->uretprobes.count && survey->uretprobe_risk);
}

/* Returns true if the plan has changed. */
static bool place(struct probes *probes, const struct space *space, struct placement *placement,
		  const struct survey *survey)
{
	int err = 0;

	if (placement->failed || !needs_planning(placement, survey))
		return false;
	plan__clear(&placement->plan);
	placement->plan = planner__plan(probes->context->planner, placement->module,
					placement->provider, survey);
	placement->returns_planned = true;
	if (!placement->plan.declined)
		err = attach_plan(probes, space, placement);
	if (err || placement->plan.declined)
		give_up(probes, space, placement, err);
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
static bool fit_mapping(struct probes *probes, struct space *space, struct mapping *mapping,
			size_t provider, const struct survey *survey)
{
	struct placement *placement = find_placement(probes, mapping->module, provider) ?:
					      add_placement(probes, mapping->module, provider);
	bool replanned = place(probes, space, placement, survey);
	struct binding *binding = find_binding(probes, placement, mapping->bias);
	bool is_new = !binding;
	const struct site site = { .space = space->id, .generation = space->generation + is_new };
	int err = 0;

	if (is_new && !placement->failed) {
		binding = xcalloc(1, sizeof(*binding));
		*binding = (struct binding){ probes->bindings, placement, mapping->bias, space->pid,
					     true };
		probes->bindings = binding;
	}
	if (!placement->failed && (is_new || replanned))
		err = write_sites(probes, binding, &site);
	if (err)
		give_up(probes, space, placement, err);
	if (binding)
		binding->is_mapped = !placement->failed;
	mapping->is_probed |= !placement->failed;
	return is_new && !placement->failed;
}

static void mark_mapped(struct probes *probes, const struct space *space, provider_mask wanted)
{
	for (struct binding *binding = probes->bindings; binding; binding = binding->next) {
		const struct mapping *mapping;
		size_t cursor = 0;

		binding->is_mapped = false;
		while (wanted & 1U << binding->placement->provider &&
		       (mapping = layout__next_module(&space->layout, &cursor)))
			binding->is_mapped |= mapping->module == binding->placement->module &&
					      mapping->bias == binding->bias;
	}
}

bool probes__fit(struct probes *probes, struct space *space)
{
	struct planner *planner = probes->context->planner;
	const struct survey survey = planner__survey(planner, &space->layout);
	provider_mask gained = 0, failed;
	struct mapping *mapping;
	size_t cursor = 0;

	/* Old sites go first: a new file may have taken their addresses. */
	mark_mapped(probes, space, survey.providers);
	probes->unloaded |= unbind(probes, false);
	unplace(probes, survey.providers, true);
	while ((mapping = layout__next_module(&space->layout, &cursor))) {
		provider_mask here = planner__providers_in(planner, mapping->module);

		for (size_t i = 0; i < provider_count; i++)
			if (here & survey.providers & 1U << i &&
			    fit_mapping(probes, space, mapping, i, &survey))
				gained |= 1U << i;
	}
	failed = unbind(probes, false);

	if (failed || space->providers & ~survey.providers)
		space__note_gap(space, "probes_removed", false);
	else if (gained & probes->unloaded)
		space__note_gap(space, "library_reloaded", false);
	probes->unloaded &= ~gained;
	space->providers = 0;
	for (const struct binding *binding = probes->bindings; binding; binding = binding->next)
		space->providers |= 1U << binding->placement->provider;
	return gained;
}

void probes__activate(struct space *space)
{
	__atomic_store_n(&space->state->generation, ++space->generation, __ATOMIC_SEQ_CST);
}
