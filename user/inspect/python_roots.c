/* Where paths start, and in which order: the user's modules and frames, then those of installed
 * packages, then the standard library's, which keeps registries of everybody's objects.
 */
#include "inspect/python_walk.h"

#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

#define MAX_INTERPRETERS 64
#define MAX_THREADS 32768
#define MAX_MODULES 262144

struct root {
	uint64_t address, dict; /* a thread has no dict */
	uint32_t step;
	enum origin origin;
};

struct roots {
	struct python_walk *walk;
	struct root *items;
	size_t count;
	struct root main;
};

static uint64_t find_modules(struct python_heap *heap, uint64_t interpreter)
{
	for (uint64_t at = interpreter; at < interpreter + INTERPRETER_SEARCHED_BYTES; at += 8) {
		const uint64_t dict = memory__u64(heap->memory, at);
		uint64_t sys, modules;

		if (!python_heap__is(heap, dict, FORM_DICT))
			continue;
		modules = python_heap__get(heap, dict, "modules");
		sys = python_heap__get(heap, modules, "sys");
		if (python_heap__is(heap, modules, FORM_DICT) &&
		    python_heap__is(heap, sys, FORM_MODULE) &&
		    memory__u64(heap->memory, sys + MODULE_DICT) == dict)
			return modules;
	}
	return 0;
}

static void find_standard_library(struct python_walk *walk, uint64_t modules)
{
	const uint64_t os = python_heap__get(walk->heap, modules, "os");
	char *path = walk->standard_library, *slash = NULL;

	if (python_heap__text(walk->heap, python_heap__get(walk->heap, os, "__file__"), path,
			      sizeof(walk->standard_library)))
		slash = strrchr(path, '/');
	*(slash ? slash + 1 : path) = '\0';
}

static void add_root(struct roots *roots, struct root root)
{
	roots->items = array_grow(roots->items, roots->count, sizeof(root));
	roots->items[roots->count++] = root;
}

static void note_module(struct glance *glance, uint64_t key, uint64_t module)
{
	struct roots *roots = glance->context;
	struct python_heap *heap = glance->heap;
	struct root root = { .address = module,
			     .dict = glance__word(glance, module + MODULE_DICT) };
	char buffer[MAX_NAME];
	const char *name = python_heap__name(heap, key, buffer);

	if (roots->count >= MAX_MODULES || !python_heap__is(heap, module, FORM_MODULE) ||
	    !root.dict || !address_set__add(&roots->walk->seen, module))
		return;
	address_set__add(&roots->walk->seen, root.dict);
	root.step = paths__step(heap->paths, STEP_PLAIN, "%s", name)->id;
	if (!strcmp(name, "__main__")) {
		roots->main = root;
		return;
	}
	root.origin = python_heap__origin(heap, python_heap__get(heap, module, "__file__"),
					  roots->walk->standard_library);
	add_root(roots, root);
}

/* A module joins sys.modules anew when its import ends, and so comes before those that import from
 * it. So it is named for what they share. __main__ imports from all.
 */
static void list_modules(struct roots *roots, uint64_t modules)
{
	struct glance glance = { .heap = roots->walk->heap, .context = roots, .is_careful = true };

	roots->main.address = 0;
	for (int i = 0; i < 4 && (!i || glance.is_torn); i++) {
		glance.is_torn = false;
		glance__entries(&glance, modules, note_module);
	}
	if (roots->main.address)
		add_root(roots, roots->main);
}

/* The list has the newest first. */
static void list_threads(struct roots *roots, uint64_t interpreter)
{
	struct python_heap *heap = roots->walk->heap;
	const uint32_t step = paths__step(heap->paths, STEP_PLAIN, "<thread>")->id;
	const size_t first = roots->count;
	struct address_set passed = { 0 };

	for (uint64_t thread = memory__u64(heap->memory,
					   interpreter + heap->version.layout.interpreter_threads);
	     roots->count - first < MAX_THREADS && address_set__add(&passed, thread) &&
	     memory__u64(heap->memory, thread + PY_THREAD_INTERPRETER) == interpreter;
	     thread = memory__u64(heap->memory, thread + PY_THREAD_NEXT))
		add_root(roots, (struct root){ .address = thread, .step = step });
	address_set__clear(&passed);
}

static void walk_origin(struct roots *roots, enum origin origin)
{
	struct python_walk *walk = roots->walk;

	for (size_t i = 0; i < roots->count; i++) {
		const struct root *root = &roots->items[i];
		uint32_t node;

		if (!root->dict || root->origin != origin)
			continue;
		address_set__remove(&walk->seen, root->address);
		address_set__remove(&walk->seen, root->dict);
		node = python_walk__add(walk, NO_NODE,
					(struct edge){ root->address, .step = root->step });
		walk->nodes[node].origin = (uint8_t)origin;
	}
	python_walk__settle(walk, TAKE_NOW);
	for (size_t i = roots->count; i--;) {
		const struct root *root = &roots->items[i];
		const struct edge edge = { root->address, root->step, .role = ROLE_THREAD };

		if (!root->dict) {
			const uint32_t node = python_walk__add(walk, NO_NODE, edge);

			walk->nodes[node].origin = (uint8_t)origin;
		}
	}
	python_walk__settle(walk, TAKE_LATE);
}

bool python_walk__from_roots(struct python_walk *walk)
{
	struct python_heap *heap = walk->heap;
	const struct python_layout *layout = &heap->version.layout;
	uint64_t interpreter =
		memory__u64(heap->memory, heap->runtime + layout->runtime_interpreters);
	struct roots roots = { .walk = walk };
	uint64_t main_interpreter = 0, main_modules = 0;

	for (int i = 0; interpreter && i < MAX_INTERPRETERS; i++) {
		const uint64_t modules = find_modules(heap, interpreter);

		if (modules) {
			find_standard_library(walk, modules);
			list_modules(&roots, modules);
			memory__renew(heap->memory);
			list_threads(&roots, interpreter);
			memory__relax(heap->memory);
			/* The list has the newest first. */
			main_interpreter = interpreter;
			main_modules = modules;
		}
		interpreter = memory__u64(heap->memory, interpreter + layout->interpreter_next);
	}
	/* The user's globals come first, and may have been bound anew since they were read. */
	memory__forget(heap->memory);
	for (enum origin origin = 0; origin < ORIGIN_COUNT; origin++)
		walk_origin(&roots, origin);
	python_walk__settle(walk, TAKE_LAST);
	if (main_interpreter)
		python_walk__from_atexit(walk, main_interpreter, main_modules);
	free(roots.items);
	return roots.count;
}
