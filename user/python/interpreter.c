#include "python/interpreter.h"

#include <errno.h>
#include <string.h>

#include "target/module_internal.h"
#include "target/relocation.h"
#include "target/sites.h"
#include "target/usdt.h"

#define FINAL_RELEASE 0xf
/* Several times libpython's. It spares an attach the symbols of the frameworks' huge libraries. */
#define MAX_LIBRARY_CODE_SIZE (16 * MIB)
/* In later versions the probes are missing, or are not reached on every call. */
#define LAST_MINOR_WITH_CALL_PROBES 11

enum landmark {
	EVALUATOR,
	CODE_TYPE,
	RUNTIME,
	COPYRIGHT,
	SINCE_3_9,
	SINCE_3_10,
	VERSION, /* since 3.11 */
	FREE_THREADED,
	LANDMARK_COUNT
};

static const char *const landmark_names[LANDMARK_COUNT] = {
	[EVALUATOR] = "_PyEval_EvalFrameDefault",
	[CODE_TYPE] = "PyCode_Type",
	[RUNTIME] = "_PyRuntime",
	[COPYRIGHT] = "Py_GetCopyright",
	[SINCE_3_9] = "PyCMethod_New",
	[SINCE_3_10] = "PyIter_Send",
	[VERSION] = "Py_Version",
	[FREE_THREADED] = "_Py_DecRefShared",
};

/* 0 unless @module defines it. */
static uint64_t address_of(struct module *module, enum landmark landmark)
{
	static struct symbol_query *query;
	const struct module_symbol *symbols;
	size_t count;

	if (!query)
		query = symbol_query__new(landmark_names, LANDMARK_COUNT);
	symbols = module__find_symbols(module, query, &count);
	for (size_t i = 0; i < count; i++)
		if (symbols[i].name_index == landmark && symbols[i].kind != SYMBOL_IMPORT)
			return symbols[i].address;
	return 0;
}

/* The program comes first, and if it has an interpreter that takes the calls meant for others. */
const struct mapping *interpreter__find(const struct layout *layout)
{
	const struct mapping *mapping;
	size_t cursor = 0;

	for (bool is_program = true; (mapping = layout__next_module(layout, &cursor));
	     is_program = false)
		if ((is_program || module__code_size(mapping->module) <= MAX_LIBRARY_CODE_SIZE) &&
		    address_of(mapping->module, EVALUATOR) &&
		    address_of(mapping->module, CODE_TYPE))
			return mapping;
	return NULL;
}

static const struct python_version *find_version(struct module *module)
{
	uint64_t address = address_of(module, VERSION);
	uint32_t hex;

	if (!address && address_of(module, SINCE_3_10))
		return python_version__find(10);
	if (!address)
		return address_of(module, SINCE_3_9) ? python_version__find(9) : NULL;
	if (module__read_data(module, address, &hex, sizeof(hex)) || hex >> 24 != 3 ||
	    (hex >> 4 & 0xf) != FINAL_RELEASE)
		return NULL;
	return python_version__find(hex >> 16 & 0xff);
}

static int read_offset(struct module *module, uint64_t address, __u16 *offset)
{
	uint64_t value;
	int err = module__read_data(module, address, &value, sizeof(value));

	if (err || value > UINT16_MAX)
		return err ?: -ERANGE;
	*offset = (__u16)value;
	return 0;
}

static bool read_published(struct module *module, uint64_t runtime, struct python_version *version)
{
	const struct published_offsets *at = &version->published;
	struct python_layout *layout = &version->layout;

	if (!at->runtime_interpreters)
		return true;
	return !read_offset(module, runtime + at->runtime_interpreters,
			    &layout->runtime_interpreters) &&
	       !read_offset(module, runtime + at->interpreter_next, &layout->interpreter_next) &&
	       !read_offset(module, runtime + at->interpreter_threads,
			    &layout->interpreter_threads);
}

/* A fork or a build option that changes objects changes this size, or moves it. */
static bool has_usual_code_objects(struct module *module, const struct python_layout *layout)
{
	__u16 size;

	return !read_offset(module, address_of(module, CODE_TYPE) + PY_TYPE_BASIC_SIZE, &size) &&
	       size == layout->code_size;
}

static void note_probe(void *context, const char *name, uint64_t address, uint64_t semaphore)
{
	struct call_probes *probes = context;
	struct usdt_sites *sites = NULL;

	if (!strcmp(name, "python:function__entry"))
		sites = &probes->entries;
	else if (!strcmp(name, "python:function__return"))
		sites = &probes->returns;
	else if (!strcmp(name, "python:line"))
		probes->enabler.semaphore = semaphore;
	if (sites && sites->count++ < MAX_USDT_SITES)
		sites->items[sites->count - 1] = (struct usdt_site){ address, semaphore };
}

static struct call_probes find_call_probes(struct module *module, unsigned int minor)
{
	struct call_probes probes = { .enabler.address = address_of(module, COPYRIGHT) };

	if (minor <= LAST_MINOR_WITH_CALL_PROBES)
		usdt__for_each_probe(module, note_probe, &probes);
	if (minor != 11)
		probes.enabler.semaphore = 0;
	else if (!probes.enabler.address || !probes.enabler.semaphore)
		return (struct call_probes){ 0 };
	if (!probes.returns.count || probes.returns.count > MAX_USDT_SITES ||
	    probes.entries.count > MAX_USDT_SITES)
		return (struct call_probes){ 0 };
	return probes;
}

struct interpreter interpreter__inspect(struct module *module)
{
	const struct python_version *version = find_version(module);
	struct interpreter found = { .runtime = address_of(module, RUNTIME) };
	struct function_sites sites;
	uint64_t destructor;

	if (address_of(module, FREE_THREADED))
		return (struct interpreter){ .problem = "is a free-threaded build" };
	if (!version)
		return (struct interpreter){ .problem = "is not a release of CPython 3.9 to 3.14" };
	found.version = *version;
	if (!found.runtime || !has_usual_code_objects(module, &version->layout) ||
	    !read_published(module, found.runtime, &found.version) ||
	    module__read_pointer(module, address_of(module, CODE_TYPE) + PY_TYPE_DEALLOC,
				 &destructor) ||
	    sites__find(module, destructor, 0, NEEDS_EVERYTHING, &sites))
		return (struct interpreter){ .problem = "is not laid out like a standard build" };
	found.code_death = sites.entry;
	found.calls = find_call_probes(module, version->minor);
	return found;
}
