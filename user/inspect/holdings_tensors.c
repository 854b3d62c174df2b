#include "inspect/holdings_tensors.h"

#include <stdlib.h>
#include <string.h>

#include "util/containers.h"
#include "util/mem.h"

#define NO_RANK 5
/* Smaller tensors come and go too fast for a variable and its value to be read at one moment. */
#define MIN_REPLACED_BYTES (256 << 10)

struct tensors {
	const struct torch_storage *storages;
	const struct claims *claims;
	const struct python_walk *walk; /* NULL without a readable Python */
	uint32_t native;		/* the first node that has no path */
};

/* The storages that one variable was seen to have. */
struct variable {
	const struct torch_storage *before, *last;
	uint32_t node;
	bool has_living;
};

/* Of the claims to a storage, the first of the lowest rank wins. A graph also keeps the weights, so
 * it comes after the tensors. It outlives the tensor through which it was found, if that is the
 * old value of a variable.
 */
static int rank_of(const struct tensors *tensors, const struct claim *claim)
{
	const bool is_saved = claim->link == TORCH_LINK_SAVED;

	if (tensors->walk->nodes[claim->node].is_gone)
		return is_saved && claim->node < tensors->native ? 2 : NO_RANK;
	return (claim->node < tensors->native ? 0 : 3) + is_saved;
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

static void list_variables(const struct tensors *tensors, struct keyed *variables)
{
	for (size_t i = 0; i < tensors->claims->count; i++) {
		const struct claim *claim = &tensors->claims->items[i];
		const struct torch_storage *storage = &tensors->storages[claim->storage];
		const struct node *node = &tensors->walk->nodes[claim->node];

		if (claim->link == TORCH_LINK_OWN && storage->is_gone &&
		    storage->bytes >= MIN_REPLACED_BYTES &&
		    python_walk__is_variable(tensors->walk, claim->node))
			keyed__at(variables, node->parent, node->step, 0, sizeof(struct variable));
	}
	for (size_t i = 0; variables->count && i < tensors->claims->count; i++) {
		const struct claim *claim = &tensors->claims->items[i];
		const struct torch_storage *storage = &tensors->storages[claim->storage];
		const struct node *node = &tensors->walk->nodes[claim->node];
		struct variable *variable = keyed__find(variables, node->parent, node->step, 0);

		if (variable && claim->link == TORCH_LINK_OWN)
			*variable = (struct variable){ variable->last, storage, claim->node,
						       variable->has_living || !storage->is_gone };
	}
}

/* After `results = torch.cat((results, batch))`, no value lives as long as an inspection. The last
 * that was seen stands for them, unless it may be a temporary that took a value's address.
 * Its object may have died too, just before the last look at it.
 */
static void add_replaced(const struct tensors *tensors, struct holdings *holdings)
{
	struct keyed variables = { 0 };
	struct address_set added = { 0 };

	list_variables(tensors, &variables);
	for_each_item(const struct variable, variable, &variables) {
		const struct torch_storage *before = variable->before, *last = variable->last;
		const bool is_confirmed = variable->node < tensors->walk->confirmed &&
					  !tensors->walk->nodes[variable->node].is_gone;
		const bool is_like_before = before ? last->bytes <= 2 * before->bytes &&
							     before->bytes <= 2 * last->bytes :
						     is_confirmed;
		struct holding holding = holding_of(last);

		holding.node = variable->node;
		if (is_like_before && !variable->has_living &&
		    python_walk__is_variable(tensors->walk, variable->node) &&
		    address_set__add(&added, last->address))
			holdings__add(holdings, &holding);
	}
	address_set__clear(&added);
	keyed__clear(&variables);
}

static void add_leavers(const struct tensors *tensors, const struct claim *const *winners,
			struct holdings *holdings)
{
	struct address_set added = { 0 };

	for (size_t i = 0; i < tensors->claims->count; i++) {
		const struct claim *claim = &tensors->claims->items[i];
		const struct torch_storage *storage = &tensors->storages[claim->storage];
		struct holding leaver;

		if ((!storage->is_gone && winners[claim->storage]) ||
		    !address_set__add(&added, (uintptr_t)storage))
			continue;
		leaver = holding_of(storage);
		leaver.node = claim->node;
		leaver.step = tensors->claims->link_steps[claim->link];
		holdings__add_leaver(holdings, &leaver);
	}
	address_set__clear(&added);
}

const char *holdings__add_tensors(struct holdings *holdings, struct torch_heap *torch,
				  const struct claims *claims, const struct unreached *unreached)
{
	const char *problem = torch_heap__finish(torch);
	size_t count;
	const struct tensors tensors = { torch_heap__storages(torch, &count), claims,
					 unreached->walk, unreached->native };
	const struct claim **winners = xcalloc(count, sizeof(void *));

	for (size_t i = 0; tensors.walk && i < claims->count; i++) {
		const struct claim *claim = &claims->items[i], **winner = &winners[claim->storage];

		if (rank_of(&tensors, claim) < (*winner ? rank_of(&tensors, *winner) : NO_RANK))
			*winner = claim;
	}
	for (size_t i = 0; i < count; i++) {
		struct holding holding = holding_of(&tensors.storages[i]);

		if (tensors.walk && winners[i]) {
			holding.node = winners[i]->node;
			holding.step = claims->link_steps[winners[i]->link];
			holding.is_saved = winners[i]->link == TORCH_LINK_SAVED ||
					   tensors.walk->nodes[holding.node].step ==
						   claims->link_steps[TORCH_LINK_SAVED];
		}
		if (!tensors.storages[i].is_gone)
			holdings__add(holdings, &holding);
	}
	add_leavers(&tensors, winners, holdings);
	free(winners);
	/* Under an unknown layout every storage is gone, and none may be brought back. */
	if (tensors.walk && (!problem || holdings->count))
		add_replaced(&tensors, holdings);
	return problem;
}
