/* Gives each of PyTorch's storages to one of the objects that keep it alive. */
#pragma once

#include "inspect/holdings.h"
#include "inspect/torch.h"

/* That an object keeps a storage alive. */
struct claim {
	uint32_t node, storage;
	enum torch_link link;
};

struct claims {
	struct claim *items; /* in the order of the walk */
	size_t count;
	uint32_t link_steps[TORCH_LINK_SAVED + 1];
};

/* Finishes @torch and adds its storages. Returns what torch_heap__finish() does. */
const char *holdings__add_tensors(struct holdings *holdings, struct torch_heap *torch,
				  const struct claims *claims, const struct unreached *unreached);
