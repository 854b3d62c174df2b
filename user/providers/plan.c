#include "providers/plan.h"

#include <stdlib.h>
#include <string.h>

#include "target/module_internal.h"
#include "util/mem.h"

/* Looked up together with the rows' symbols, and numbered after them. */
enum marker {
	LOADER_HOOK,
	LOADER_DEBUG,
	MARKER_COUNT
};

static const char *const marker_names[MARKER_COUNT] = {
	"_dl_debug_state",
	"_r_debug",
};

#define R_DEBUG_STATE_OFFSET 24

struct planner {
	struct provider_choice choice;
	const char **names;
	struct symbol_query *query;
};

struct planner *planner__new(struct provider_choice choice)
{
	struct planner *planner = xcalloc(1, sizeof(*planner));
	size_t rows = registry__row_count();

	planner->choice = choice;
	planner->names = xcalloc(rows + MARKER_COUNT, sizeof(*planner->names));
	for (size_t i = 0; i < rows; i++)
		planner->names[i] = registry__row(i)->symbol;
	memcpy(planner->names + rows, marker_names, sizeof(marker_names));
	planner->query = symbol_query__new(planner->names, rows + MARKER_COUNT);
	for_each_provider(provider)
		if (provider->debug_files_of)
			symbol_query__use_debug_files(planner->query, provider->debug_files_of);
	return planner;
}

void planner__free(struct planner *planner)
{
	if (!planner)
		return;
	symbol_query__free(planner->query);
	free(planner->names);
	free(planner);
}

static const struct module_symbol *find_named(struct planner *planner, struct module *module,
					      const char *name)
{
	size_t count;
	const struct module_symbol *symbols = module__find_symbols(module, planner->query, &count);

	for (size_t i = 0; i < count; i++)
		if (symbols[i].kind != SYMBOL_IMPORT &&
		    !strcmp(planner->names[symbols[i].name_index], name))
			return &symbols[i];
	return NULL;
}

static bool is_probeable(struct planner *planner, struct module *module,
			 const struct module_symbol *symbol)
{
	const struct probe_row *row = registry__row(symbol->name_index);

	if (!row || symbol->kind == SYMBOL_IMPORT ||
	    (row->beside && !find_named(planner, module, row->beside)))
		return false;
	return (symbol->kind == SYMBOL_OBJECT) == (row->locate != NULL);
}

provider_mask planner__providers_in(struct planner *planner, struct module *module)
{
	size_t count;
	const struct module_symbol *symbols = module__find_symbols(module, planner->query, &count);
	provider_mask mask = 0;

	for (size_t i = 0; i < count; i++)
		if (is_probeable(planner, module, &symbols[i]))
			mask |= 1U << registry__provider_of(symbols[i].name_index);
	return mask;
}

bool planner__find_loader(struct planner *planner, struct module *module, uint64_t *hook,
			  uint64_t *state)
{
	const struct module_symbol *function =
		find_named(planner, module, marker_names[LOADER_HOOK]);
	const struct module_symbol *debug = find_named(planner, module, marker_names[LOADER_DEBUG]);

	if (!function || function->kind != SYMBOL_FUNCTION)
		return false;
	*hook = function->address;
	*state = debug ? debug->address + R_DEBUG_STATE_OFFSET : 0;
	return true;
}

struct survey planner__survey(struct planner *planner, const struct layout *layout,
			      provider_mask added)
{
	struct survey survey = { .providers = added };
	const struct mapping *mapping;
	size_t cursor = 0;

	while ((mapping = layout__next_module(layout, &cursor)))
		survey.present |= planner__providers_in(planner, mapping->module);
	for (size_t i = 0; i < provider_count; i++)
		if (!provider_choice__excludes(&planner->choice, i, survey.present))
			survey.providers |= 1U << i;
	return survey;
}

static struct site_needs needs_of(const struct probe_row *row)
{
	struct site_needs needs = { .takes_copies = true,
				    .reads_memory_at_entry = row->reads,
				    .tolerates = probe_row__tolerates(row),
				    .success = row->family->success };

	for (size_t i = 0; i < OPERAND_COUNT; i++) {
		needs.sources |= 1U << row->operands[i].source;
		needs.reads_memory_at_entry |= row->operands[i].load == LOAD_AT_ENTRY;
	}
	for (const struct read_spec *read = row->reads; read && read->size; read++) {
		needs.sources |= read->from < SOURCE_COUNT ? 1U << read->from : 0;
		needs.sources |= read->count < SOURCE_COUNT ? 1U << read->count : 0;
	}
	return needs;
}

static void choose_returns(struct planned_probe *probe, struct module *module, uint64_t size)
{
	const struct probe_row *row = registry__row(probe->row);
	struct function_sites *sites = &probe->sites;

	/* Where it could not be decoded, it may well jump. */
	if (sites->problem || sites->has_tail_jump)
		probe->site.flags |= SITE_TAIL_JUMPS;
	if (row->mode == RETURN_NONE)
		return;
	if (sites->has_tail_jump && (row->mode == RETURN_ALL_SITES || !sites->only_jumps))
		sites__follow_tail_jumps(module, probe->function, size, needs_of(row), sites);
	if (!sites->problem && !sites->has_tail_jump)
		probe->site.flags |= SITE_SEES_RETURN;
	probe->misses_results =
		row->mode == RETURN_ALL_SITES && (!(probe->site.flags & SITE_SEES_RETURN) ||
						  sites__count(sites, RETURN_OUT_OF_SIGHT));
	if (sites->return_count) {
		probe->mode = RETURN_SITES;
		probe->site.flags |= SITE_HAS_RETURNS;
		if (sites__entry_also_returns(sites))
			probe->site.flags |= SITE_ALSO_RETURNS;
	} else {
		probe->reason =
			sites->problem ?: "it ends in a jump; the layer below gives the result";
	}
}

static void set_entry(struct planned_probe *probe, const struct module *module, uint64_t address)
{
	size_t count;
	const struct code_segment *segments = module__code_segments(module, &count);

	probe->entry = address;
	probe->site.row = (uint16_t)probe->row;
	probe->site.provider = (uint8_t)registry__provider_of(probe->row);
	for (size_t i = 0; i < count; i++) {
		if (address - segments[i].address < segments[i].size) {
			probe->site.code_before = (uint32_t)(address - segments[i].address);
			probe->site.code_size = (uint32_t)segments[i].size;
		}
	}
}

static struct planned_probe *add_probe(struct plan *plan, size_t row, uint64_t function,
				       const char *skip_reason)
{
	struct planned_probe *probe;

	plan->probes = array_grow(plan->probes, plan->count, sizeof(*probe));
	probe = &plan->probes[plan->count++];
	*probe = (struct planned_probe){ row, function, .skipped = skip_reason,
					 .reason = skip_reason };
	return probe;
}

static void cannot_probe(struct plan *plan, size_t row, uint64_t function, const char *reason)
{
	add_probe(plan, row, function, reason);
	if (probe_row__releases(registry__row(row)))
		plan->declined =
			"one of its frees cannot be probed, so every block would seem to leak";
}

static void plan_function(struct plan *plan, struct module *module, size_t row, uint64_t address,
			  uint64_t size)
{
	struct function_sites sites;
	struct planned_probe *probe;

	for (size_t i = 0; i < plan->count; i++) {
		if (plan->probes[i].function == address && !plan->probes[i].skipped) {
			const char *name = registry__row(plan->probes[i].row)->symbol;

			add_probe(plan, row, address, "an alias")->replacement = name;
			return;
		}
	}
	if (sites__find(module, address, size, needs_of(registry__row(row)), &sites)) {
		cannot_probe(plan, row, address, "its address is not in the file's code");
		return;
	}
	probe = add_probe(plan, row, address, NULL);
	probe->sites = sites;
	probe->site.sp_drop = (uint16_t)sites.entry_sp_drop;
	probe->site.flags = sites.entry_has_own_frame ? SITE_HAS_OWN_FRAME : 0;
	for (size_t i = 0; i < REGISTER_ARGUMENTS; i++) {
		probe->site.copies[i] = sites.entry_copies[i];
		probe->site.flags |= sites.entry_copies[i] ? SITE_HAS_COPIES : 0;
	}
	set_entry(probe, module, sites.entry);
	choose_returns(probe, module, size);
}

static void plan_located(struct plan *plan, struct locator *locator,
			 const struct module_symbol *symbol)
{
	uint64_t found[MAX_LOCATED];
	size_t count = registry__row(symbol->name_index)->locate(locator, symbol->address, found);

	if (locator->problem) {
		add_probe(plan, symbol->name_index, 0, locator->problem);
		plan->declined = locator->problem;
		plan->may_clear = locator->may_clear;
		memcpy(plan->found_instead, locator->found_instead, sizeof(plan->found_instead));
	}
	for (size_t i = 0; i < count; i++)
		plan_function(plan, locator->mapping->module, symbol->name_index, found[i], 0);
}

static void plan_usdt(struct plan *plan, const struct module *module,
		      const struct module_symbol *symbol)
{
	struct planned_probe *probe = add_probe(plan, symbol->name_index, symbol->address, NULL);

	set_entry(probe, module, symbol->address);
	probe->semaphore = symbol->size;
#ifdef __x86_64__
	probe->sites = (struct function_sites){ symbol->address, .entry_is_emulated = true };
#endif
}

static void plan_symbol(struct planner *planner, struct plan *plan, struct module *module,
			const struct module_symbol *symbol)
{
	const char *unless = registry__row(symbol->name_index)->unless;
	uint64_t targets[MAX_IFUNC_TARGETS];
	size_t row = symbol->name_index, count;

	if (unless && find_named(planner, module, unless)) {
		add_probe(plan, row, symbol->address, "replaced")->replacement = unless;
		return;
	}
	if (symbol->kind == SYMBOL_FUNCTION) {
		plan_function(plan, module, row, symbol->address, symbol->size);
		return;
	}
	count = sites__ifunc_targets(module, symbol->address, symbol->size, targets);
	if (!count)
		cannot_probe(plan, row, symbol->address, "an IFUNC whose choices cannot be told");
	for (size_t i = 0; i < count; i++)
		plan_function(plan, module, row, targets[i], 0);
}

struct plan planner__plan(struct planner *planner, struct locator locator, size_t provider)
{
	struct module *module = locator.mapping->module;
	struct plan plan = { 0 };
	size_t count;
	const struct module_symbol *symbols = module__find_symbols(module, planner->query, &count);

	/* They come in table order, so the first of several names for one function wins. */
	for (const struct module_symbol *symbol = symbols; symbol < symbols + count; symbol++) {
		if (!is_probeable(planner, module, symbol) ||
		    registry__provider_of(symbol->name_index) != provider)
			continue;
		if (symbol->kind == SYMBOL_OBJECT)
			plan_located(&plan, &locator, symbol);
		else if (symbol->kind == SYMBOL_USDT)
			plan_usdt(&plan, module, symbol);
		else
			plan_symbol(planner, &plan, module, symbol);
	}
	return plan;
}

void plan__clear(struct plan *plan)
{
	free(plan->probes);
	*plan = (struct plan){ 0 };
}
