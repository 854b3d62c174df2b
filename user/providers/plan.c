#include "providers/plan.h"

#include <stdlib.h>
#include <string.h>

#include "providers/torch_npu.h"
#include "target/module.h"
#include "util/mem.h"

/* Looked up together with the rows' symbols, and numbered after them. */
enum marker {
	LOADER_HOOK,
	LOADER_DEBUG,
	THREAD_CANCEL,
	CXX_PERSONALITY,
	MARKER_COUNT
};

static const char *const marker_names[MARKER_COUNT] = {
	"_dl_debug_state",
	"_r_debug",
	"pthread_cancel",
	"__gxx_personality_v0",
};

#define R_DEBUG_STATE_OFFSET 24

/* The kernel emulates aarch64's `ret`, so there a uretprobe would bring risk and no saving. */
#ifdef __aarch64__
#define RETURN_SITES_ARE_CHEAP true
#else
#define RETURN_SITES_ARE_CHEAP false
#endif

struct planner {
	struct provider_choice choice;
	bool kernel_uretprobes_safe;
	size_t row_count;
	const char **names;
	struct symbol_query *query;
};

struct planner *planner__new(struct provider_choice choice, bool kernel_uretprobes_safe)
{
	struct planner *planner = xcalloc(1, sizeof(*planner));
	size_t rows = registry__row_count();

	planner->choice = choice;
	planner->kernel_uretprobes_safe = kernel_uretprobes_safe;
	planner->row_count = rows;
	planner->names = xcalloc(rows + MARKER_COUNT, sizeof(*planner->names));
	for (size_t i = 0; i < rows; i++)
		planner->names[i] = registry__row(i)->symbol;
	memcpy(planner->names + rows, marker_names, sizeof(marker_names));
	planner->query = symbol_query__new(planner->names, rows + MARKER_COUNT);
	symbol_query__use_debug_files(planner->query, TORCH_NPU_ALLOCATOR);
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

static bool is_probeable(const struct planner *planner, const struct module_symbol *symbol)
{
	if (symbol->name_index >= planner->row_count || symbol->kind == SYMBOL_IMPORT)
		return false;
	return (symbol->kind == SYMBOL_OBJECT) ==
	       (registry__row(symbol->name_index)->locate != NULL);
}

static const struct module_symbol *find_named(struct planner *planner, struct module *module,
					      const char *name, bool imported)
{
	size_t count;
	const struct module_symbol *symbols = module__find_symbols(module, planner->query, &count);

	for (size_t i = 0; i < count; i++)
		if ((symbols[i].kind == SYMBOL_IMPORT) == imported &&
		    !strcmp(planner->names[symbols[i].name_index], name))
			return &symbols[i];
	return NULL;
}

static bool defines(struct planner *planner, struct module *module, enum marker marker)
{
	return find_named(planner, module, marker_names[marker], false);
}

static bool imports(struct planner *planner, struct module *module, enum marker marker)
{
	return find_named(planner, module, marker_names[marker], true);
}

provider_mask planner__providers_in(struct planner *planner, struct module *module)
{
	size_t count;
	const struct module_symbol *symbols = module__find_symbols(module, planner->query, &count);
	provider_mask mask = 0;

	for (size_t i = 0; i < count; i++)
		if (is_probeable(planner, &symbols[i]))
			mask |= 1U << registry__provider_of(symbols[i].name_index);
	return mask;
}

bool planner__find_loader(struct planner *planner, struct module *module, uint64_t *hook,
			  uint64_t *state)
{
	const struct module_symbol *function =
		find_named(planner, module, marker_names[LOADER_HOOK], false);
	const struct module_symbol *debug =
		find_named(planner, module, marker_names[LOADER_DEBUG], false);

	if (!function || function->kind != SYMBOL_FUNCTION)
		return false;
	*hook = function->address;
	*state = debug ? debug->address + R_DEBUG_STATE_OFFSET : 0;
	return true;
}

struct survey planner__survey(struct planner *planner, const struct layout *layout)
{
	struct survey survey = { 0 };
	const struct mapping *mapping;
	const char *risk = NULL;
	size_t cursor = 0;

	while ((mapping = layout__next_module(layout, &cursor))) {
		survey.present |= planner__providers_in(planner, mapping->module);
		if (module__is_go(mapping->module))
			risk = "the process runs Go, which a uretprobe can crash";
		survey.cancels_threads |= imports(planner, mapping->module, THREAD_CANCEL);
	}
	if (!planner->kernel_uretprobes_safe)
		risk = "on this kernel a uretprobe kills a process under seccomp";
	survey.uretprobe_risk = risk;
	for (size_t i = 0; i < provider_count; i++)
		if (!provider_choice__excludes(&planner->choice, i, survey.present))
			survey.providers |= 1U << i;
	return survey;
}

static const char *process_risk(const struct survey *survey, const struct probe_row *row)
{
	if (survey->cancels_threads && !row->is_never_cancelled && !survey->uretprobe_risk)
		return "the process can cancel threads, and a uretprobe would skip destructors";
	return survey->uretprobe_risk;
}

bool survey__forbids(const struct survey *survey, const struct plan *plan)
{
	for (size_t i = 0; i < plan->count; i++)
		if (plan->probes[i].mode == RETURN_URETPROBE &&
		    process_risk(survey, registry__row(plan->probes[i].row)))
			return true;
	return false;
}

/* A row's promise that nothing unwinds is about the real library, not any file with its name. */
static const char *uretprobe_risk(struct planner *planner, struct module *module,
				  struct survey survey, size_t row)
{
	if (imports(planner, module, CXX_PERSONALITY) || defines(planner, module, CXX_PERSONALITY))
		return "the file holds C++, and an exception through a uretprobe aborts";
	/* A static program has it only if it uses it. */
	survey.cancels_threads |= defines(planner, module, THREAD_CANCEL);
	return process_risk(&survey, registry__row(row));
}

/* The kernel runs a uretprobe in every process that traps at its place, whoever asked for it. So
 * one goes only where a process at risk, under any tracer, can be given another entry instead, or
 * where there is no other way at all. Returns false if the function cannot be probed safely.
 */
static bool choose_uretprobe(struct planned_probe *probe, const char *risk)
{
	const struct function_sites *sites = &probe->sites;
	bool is_complete = !sites->problem && !sites->has_tail_jump;

	probe->mode = RETURN_SITES;
	if ((is_complete && RETURN_SITES_ARE_CHEAP) || (!sites->second_entry && !sites->problem))
		return true;
	probe->reason = risk;
	probe->entry = risk ? sites->second_entry : sites->flat_entry;
	probe->sp_drop = risk ? sites->second_sp_drop : 0;
	if (!risk)
		probe->mode = RETURN_URETPROBE;
	return probe->entry;
}

static bool choose_return(struct planned_probe *probe, struct module *module, uint64_t size,
			  const char *risk)
{
	struct function_sites *sites = &probe->sites;

	probe->mode = registry__row(probe->row)->mode;
	probe->entry = sites->entry;
	probe->sp_drop = sites->entry_sp_drop;
	/* Where it could not be decoded, it may well jump. */
	probe->site_flags = sites->problem || sites->has_tail_jump ? SITE_TAIL_JUMPS : 0;
	if (sites->has_tail_jump && probe->mode > RETURN_SITES)
		sites__follow_tail_jumps(module, probe->function, size, sites);
	if (probe->mode == RETURN_ALL_SITES)
		probe->mode = RETURN_SITES;
	if (probe->mode == RETURN_URETPROBE && !choose_uretprobe(probe, risk))
		return false;

	if (probe->mode == RETURN_URETPROBE ||
	    (probe->mode == RETURN_SITES && !sites->problem && !sites->has_tail_jump))
		probe->site_flags |= SITE_SEES_RETURN;
	else if (registry__row(probe->row)->mode > RETURN_SITES &&
		 (sites->return_count || sites->problem))
		probe->misses_results = true;
	if (probe->mode == RETURN_URETPROBE && !(probe->site_flags & SITE_TAIL_JUMPS))
		probe->site_flags |= SITE_URETPROBE;
	if (probe->mode == RETURN_SITES && !sites->return_count) {
		probe->mode = RETURN_NONE;
		probe->reason =
			sites->problem ?: "it ends in a jump; the layer below gives the result";
	}
	return true;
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
			  uint64_t size, const char *risk)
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
	if (sites__find(module, address, size, &sites)) {
		cannot_probe(plan, row, address, "its address is not in the file's code");
		return;
	}
	probe = add_probe(plan, row, address, NULL);
	probe->sites = sites;
	if (!choose_return(probe, module, size, risk)) {
		plan->count--;
		cannot_probe(plan, row, address, risk);
	}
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
		plan_function(plan, locator->mapping->module, symbol->name_index, found[i], 0,
			      NULL);
}

static void plan_usdt(struct plan *plan, const struct module_symbol *symbol)
{
	struct planned_probe *probe = add_probe(plan, symbol->name_index, symbol->address, NULL);

	probe->entry = symbol->address;
	probe->semaphore = symbol->size;
#ifdef __x86_64__
	probe->sites = (struct function_sites){ symbol->address, .entry_is_emulated = true };
#endif
}

static void plan_symbol(struct planner *planner, struct plan *plan, struct module *module,
			const struct module_symbol *symbol, const char *risk)
{
	const char *unless = registry__row(symbol->name_index)->unless;
	uint64_t targets[MAX_IFUNC_TARGETS];
	size_t row = symbol->name_index, count;

	if (unless && find_named(planner, module, unless, false)) {
		add_probe(plan, row, symbol->address, "replaced")->replacement = unless;
		return;
	}
	if (symbol->kind == SYMBOL_FUNCTION) {
		plan_function(plan, module, row, symbol->address, symbol->size, risk);
		return;
	}
	count = sites__ifunc_targets(module, symbol->address, symbol->size, targets);
	if (!count)
		cannot_probe(plan, row, symbol->address, "an IFUNC whose choices cannot be told");
	for (size_t i = 0; i < count; i++)
		plan_function(plan, module, row, targets[i], 0, risk);
}

struct plan planner__plan(struct planner *planner, struct locator locator, size_t provider,
			  const struct survey *survey)
{
	struct module *module = locator.mapping->module;
	struct plan plan = { 0 };
	size_t count;
	const struct module_symbol *symbols = module__find_symbols(module, planner->query, &count);

	/* They come in table order, so the first of several names for one function wins. */
	for (const struct module_symbol *symbol = symbols; symbol < symbols + count; symbol++) {
		if (!is_probeable(planner, symbol) ||
		    registry__provider_of(symbol->name_index) != provider)
			continue;
		if (symbol->kind == SYMBOL_OBJECT)
			plan_located(&plan, &locator, symbol);
		else if (symbol->kind == SYMBOL_USDT)
			plan_usdt(&plan, symbol);
		else
			plan_symbol(planner, &plan, module, symbol,
				    uretprobe_risk(planner, module, *survey, symbol->name_index));
	}
	return plan;
}

void plan__clear(struct plan *plan)
{
	free(plan->probes);
	*plan = (struct plan){ 0 };
}
