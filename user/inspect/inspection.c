/* The order of an inspection. Python's objects are walked first, which finds most large buffers, so
 * that the one scan of the heaps can pass over them. The scan finds what the walk did not reach.
 */
#include "inspect/inspection.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "inspect/holdings.h"
#include "util/containers.h"
#include "util/mem.h"

#define NO_RANK 5
/* Smaller tensors come and go too fast for a variable and its value to be read at one moment. */
#define MIN_REPLACED_BYTES (256 << 10)

/* That an object keeps a storage alive. */
struct claim {
	uint32_t node, storage;
	enum torch_link link;
};

/* The storages that one variable was seen to have. */
struct variable {
	const struct torch_storage *before, *last;
	uint32_t node;
	bool has_living;
};

struct inspector {
	struct memory *memory;
	struct inspection *inspection;
	struct paths paths;
	struct python_heap *heap;
	struct python_walk *walk; /* NULL without a readable Python */
	struct unreached unreached;
	struct torch_heap *torch; /* NULL without PyTorch */
	struct claim *claims;
	size_t claim_count;
	uint32_t node; /* the one that PyTorch's side is being asked about */
	uint32_t link_steps[TORCH_LINK_SAVED + 1];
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

	inspector->claims =
		array_grow(inspector->claims, inspector->claim_count, sizeof(*inspector->claims));
	inspector->claims[inspector->claim_count++] =
		(struct claim){ inspector->node, (uint32_t)storage, link };
}

static void claim_object(void *context, uint64_t object, enum torch_link link)
{
	struct inspector *inspector = context;
	const enum urgency urgency = link == TORCH_LINK_SAVED ? TAKE_LAST : TAKE_LATE;

	python_walk__offer(
		inspector->walk, inspector->node,
		(struct edge){ object, inspector->link_steps[link], urgency, ROLE_KEPT });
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

/* Of the claims to a storage, the first of the lowest rank wins. A graph also keeps the weights, so
 * it comes after the tensors. It outlives the tensor through which it was found, if that is the
 * old value of a variable.
 */
static int rank_of(const struct inspector *inspector, const struct claim *claim)
{
	const bool is_saved = claim->link == TORCH_LINK_SAVED;

	if (inspector->walk->nodes[claim->node].is_gone)
		return is_saved && claim->node < inspector->unreached.native ? 2 : NO_RANK;
	return (claim->node < inspector->unreached.native ? 0 : 3) + is_saved;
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

static struct holding holding_of(const struct torch_storage *storage)
{
	struct holding holding = {
		.address = storage->address,
		.bytes = storage->bytes,
		.used_bytes = storage->used_bytes,
		.kind = HELD_TENSOR,
		.device = { storage->device_type == TORCH_DEVICE_CPU  ? HELD_ON_HOST :
			    storage->device_type == TORCH_DEVICE_CUDA ? HELD_ON_CUDA :
			    storage->device_type == TORCH_DEVICE_NPU  ? HELD_ON_NPU :
									HELD_ON_OTHER,
			    storage->device },
		.shape = { storage->dtype, storage->rank },
		.is_shared = storage->backing == TORCH_BACKING_SHARED,
	};

	memcpy(holding.shape.sizes, storage->shape, sizeof(holding.shape.sizes));
	return holding;
}

static void list_variables(const struct inspector *inspector, const struct torch_storage *storages,
			   struct keyed *variables)
{
	for (size_t i = 0; i < inspector->claim_count; i++) {
		const struct claim *claim = &inspector->claims[i];
		const struct torch_storage *storage = &storages[claim->storage];
		const struct node *node = &inspector->walk->nodes[claim->node];

		if (claim->link == TORCH_LINK_OWN && storage->is_gone &&
		    storage->bytes >= MIN_REPLACED_BYTES &&
		    python_walk__is_variable(inspector->walk, claim->node))
			keyed__at(variables, node->parent, node->step, 0, sizeof(struct variable));
	}
	for (size_t i = 0; variables->count && i < inspector->claim_count; i++) {
		const struct claim *claim = &inspector->claims[i];
		const struct torch_storage *storage = &storages[claim->storage];
		const struct node *node = &inspector->walk->nodes[claim->node];
		struct variable *variable = keyed__find(variables, node->parent, node->step, 0);

		if (variable && claim->link == TORCH_LINK_OWN)
			*variable = (struct variable){ variable->last, storage, claim->node,
						       variable->has_living || !storage->is_gone };
	}
}

/* After `results = torch.cat((results, batch))`, no value lives as long as an inspection. The last
 * that was seen stands for them, unless it may be a temporary that took a value's address.
 */
static void add_replaced(const struct inspector *inspector, const struct torch_storage *storages,
			 struct holdings *holdings)
{
	struct keyed variables = { 0 };
	struct address_set added = { 0 };

	list_variables(inspector, storages, &variables);
	for_each_item(const struct variable, variable, &variables) {
		const struct torch_storage *before = variable->before, *last = variable->last;
		const bool is_like_before = before ? last->bytes <= 2 * before->bytes &&
							     before->bytes <= 2 * last->bytes :
						     variable->node < inspector->walk->confirmed;
		struct holding holding = holding_of(last);

		holding.node = variable->node;
		if (is_like_before && !variable->has_living &&
		    python_walk__is_variable(inspector->walk, variable->node) &&
		    address_set__add(&added, last->address))
			holdings__add(holdings, &holding);
	}
	address_set__clear(&added);
	keyed__clear(&variables);
}

static void add_leavers(const struct inspector *inspector, const struct torch_storage *storages,
			const struct claim *const *winners, struct holdings *holdings)
{
	struct address_set added = { 0 };

	for (size_t i = 0; i < inspector->claim_count; i++) {
		const struct claim *claim = &inspector->claims[i];
		const struct torch_storage *storage = &storages[claim->storage];
		struct holding leaver = holding_of(storage);

		leaver.node = claim->node;
		leaver.step = inspector->link_steps[claim->link];
		if ((storage->is_gone || !winners[claim->storage]) &&
		    address_set__add(&added, (uintptr_t)storage))
			holdings__add_leaver(holdings, &leaver);
	}
	address_set__clear(&added);
}

static void add_storages(struct inspector *inspector, struct holdings *holdings)
{
	const char *problem = torch_heap__finish(inspector->torch);
	const struct torch_storage *storages;
	const struct claim **winners;
	size_t count;

	decline(inspector->inspection, "tensors", problem);
	storages = torch_heap__storages(inspector->torch, &count);
	winners = xcalloc(count, sizeof(void *));
	for (size_t i = 0; inspector->walk && i < inspector->claim_count; i++) {
		const struct claim *claim = &inspector->claims[i],
				   **winner = &winners[claim->storage];

		if (rank_of(inspector, claim) < (*winner ? rank_of(inspector, *winner) : NO_RANK))
			*winner = claim;
	}
	for (size_t i = 0; i < count; i++) {
		struct holding holding = holding_of(&storages[i]);

		if (inspector->walk && winners[i]) {
			holding.node = winners[i]->node;
			holding.step = inspector->link_steps[winners[i]->link];
			holding.is_saved = winners[i]->link == TORCH_LINK_SAVED ||
					   inspector->walk->nodes[holding.node].step ==
						   inspector->link_steps[TORCH_LINK_SAVED];
		}
		if (!storages[i].is_gone)
			holdings__add(holdings, &holding);
	}
	add_leavers(inspector, storages, winners, holdings);
	free(winners);
	/* Under an unknown layout every storage is gone, and none may be brought back. */
	if (inspector->walk && (!problem || holdings->count))
		add_replaced(inspector, storages, holdings);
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
		add_storages(inspector, &holdings);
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
	inspector.link_steps[TORCH_LINK_GRAD] =
		paths__step(&inspector.paths, STEP_PLAIN, ".grad")->id;
	inspector.link_steps[TORCH_LINK_SAVED] =
		paths__step(&inspector.paths, STEP_PLAIN, ".grad_fn")->id;
	read_all(&inspector);
	free(inspector.claims);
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
