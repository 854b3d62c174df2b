/* The order of an inspection. Python's objects are walked first, which finds most large buffers, so
 * that the one scan of the heaps can pass over them. The scan finds what the walk did not reach.
 */
#include "inspect/inspection.h"

#include <errno.h>
#include <stdlib.h>

#include "inspect/holdings_tensors.h"
#include "util/mem.h"

struct inspector {
	struct memory *memory;
	struct inspection *inspection;
	struct paths paths;
	struct python_heap *heap;
	struct python_walk *walk; /* NULL without a readable Python */
	struct unreached unreached;
	struct torch_heap *torch; /* NULL without PyTorch */
	struct claims claims;
	uint32_t node; /* the one that PyTorch's side is being asked about */
};

const char *held_kind__name(enum held_kind kind)
{
	return kind == HELD_TENSOR ? "tensor" : kind == HELD_ARRAY ? "array" : "python";
}

static void decline(struct inspection *inspection, const char *part, const char *reason)
{
	if (!reason)
		return;
	inspection->declined = array_grow(inspection->declined, inspection->declined_count,
					  sizeof(*inspection->declined));
	inspection->declined[inspection->declined_count++] =
		(struct declined){ part, intern__text(&inspection->strings, reason) };
}

static void claim_storage(void *context, size_t storage, enum torch_link link)
{
	struct inspector *inspector = context;
	struct claims *claims = &inspector->claims;

	claims->items = array_grow(claims->items, claims->count, sizeof(*claims->items));
	claims->items[claims->count++] = (struct claim){ inspector->node, (uint32_t)storage, link };
}

static void claim_object(void *context, uint64_t object, enum torch_link link)
{
	struct inspector *inspector = context;
	const enum urgency urgency = link == TORCH_LINK_SAVED ? TAKE_LAST : TAKE_LATE;

	python_walk__offer(
		inspector->walk, inspector->node,
		(struct edge){ object, inspector->claims.link_steps[link], urgency, ROLE_KEPT });
}

static void meet_tensor(void *context, uint32_t node)
{
	const struct torch_visitor visitor = { claim_storage, claim_object, context };
	struct inspector *inspector = context;
	const struct node *at = &inspector->walk->nodes[node];

	/* PyTorch keeps the object of a tensor that only C++ uses, such as the base of a view. That
	 * says nothing about who holds its storage.
	 */
	if (at->parent && at->parent == inspector->unreached.native)
		return;
	inspector->node = node;
	torch_heap__visit(inspector->torch, at->address, &visitor);
	torch_heap__visit_graph(inspector->torch, at->address, &visitor);
}

static void scan(void *context, uint64_t address, const uint64_t *words, size_t count)
{
	struct inspector *inspector = context;

	if (inspector->torch)
		torch_heap__scan(inspector->torch, address, words, count);
	if (inspector->walk)
		unreached__scan(&inspector->unreached, address, words, count);
}

static void walk_python(struct inspector *inspector)
{
	const char *problem;

	inspector->heap = python_heap__open(inspector->memory, &inspector->paths, &problem);
	decline(inspector->inspection, "python", problem);
	if (!inspector->heap)
		return;
	inspector->walk = python_walk__new(inspector->heap);
	inspector->walk->meet_tensor = inspector->torch ? meet_tensor : NULL;
	inspector->walk->context = inspector;
	if (!python_walk__from_roots(inspector->walk)) {
		decline(inspector->inspection, "python",
			"the interpreter has no modules; it may be starting or ending");
		python_walk__free(inspector->walk);
		inspector->walk = NULL;
		return;
	}
	inspector->inspection->python_minor = inspector->heap->version.minor;
	inspector->unreached.walk = inspector->walk;
	unreached__prepare(&inspector->unreached);
}

static void finish_python(struct inspector *inspector)
{
	python_walk__revise(inspector->walk);
	unreached__walk(&inspector->unreached);
	python_walk__confirm(inspector->walk, inspector->unreached.native);
	inspector->inspection->python_blocks = inspector->heap->blocks;
	inspector->inspection->python_block_count = inspector->heap->block_count;
	inspector->heap->blocks = NULL;
	inspector->heap->block_count = 0;
	if (!inspector->heap->words_left)
		decline(inspector->inspection, "python",
			"the walk was cut short, since containers claim more than the heap can hold");
}

static void read_all(struct inspector *inspector)
{
	struct inspection *inspection = inspector->inspection;
	struct holdings holdings = { 0 };

	inspector->torch = torch_heap__new(inspector->memory);
	if (inspector->torch)
		pools__read(inspector->memory, &inspection->pools);
	decline(inspection, "pools", inspection->pools.problem);
	walk_python(inspector);
	if (inspector->torch || inspector->walk)
		memory__scan(inspector->memory, scan, inspector);
	inspection->memory = memory__counts(inspector->memory);
	if (inspector->walk)
		finish_python(inspector);
	if (inspector->torch)
		decline(inspection, "tensors",
			holdings__add_tensors(&holdings, inspector->torch, &inspector->claims,
					      &inspector->unreached));
	if (inspector->walk)
		holdings__add_arrays(&holdings, inspector->walk, &inspection->strings);
	holdings__tally(&holdings, &inspector->paths, &inspector->unreached, inspection);
	free(holdings.items);
	free(holdings.leavers);
}

int inspection__read(struct memory *memory, struct inspection **inspection)
{
	struct inspector inspector = { memory, .inspection = xcalloc(1, sizeof(**inspection)) };
	int err;

	paths__init(&inspector.paths);
	inspector.claims.link_steps[TORCH_LINK_GRAD] =
		paths__step(&inspector.paths, STEP_PLAIN, ".grad")->id;
	inspector.claims.link_steps[TORCH_LINK_SAVED] =
		paths__step(&inspector.paths, STEP_PLAIN, ".grad_fn")->id;
	read_all(&inspector);
	free(inspector.claims.items);
	torch_heap__free(inspector.torch);
	unreached__clear(&inspector.unreached);
	python_walk__free(inspector.walk);
	python_heap__free(inspector.heap);
	paths__clear(&inspector.paths);
	err = memory__is_cancelled(memory) ? -ECANCELED : memory__is_gone(memory) ? -ESRCH : 0;
	if (err)
		inspection__free(inspector.inspection);
	else
		*inspection = inspector.inspection;
	return err;
}

int inspection__take(pid_t pid, const atomic_bool *cancel, struct inspection **inspection)
{
	struct memory_source *source;
	struct memory *memory;
	int err = process_source__open(pid, &source);

	if (err)
		return err;
	memory = memory__new(source, cancel);
	err = inspection__read(memory, inspection);
	memory__free(memory);
	if (!err)
		(*inspection)->pid = pid;
	return err;
}

void inspection__free(struct inspection *inspection)
{
	if (!inspection)
		return;
	pools__clear(&inspection->pools);
	intern__clear(&inspection->strings);
	free(inspection->rows);
	free(inspection->buffers);
	free(inspection->python_blocks);
	free(inspection->declined);
	free(inspection);
}
