/* What the files that read PyTorch's heap share. */
#pragma once

#include <stdlib.h>

#include "inspect/torch_objects.h"
#include "util/intern.h"
#include "util/mem.h"

struct addresses {
	uint64_t *items;
	size_t count;
};

static inline void addresses__add(struct addresses *list, uint64_t address)
{
	list->items = array_grow(list->items, list->count, sizeof(*list->items));
	list->items[list->count++] = address;
}

struct torch_heap {
	struct rtti rtti;
	bool has_npu;
	struct torch_storage *storages;
	size_t count;
	struct table indexes; /* of the storages, plus one, by their memory */
	/* Where each was met, to be read again at the end. There are repeats. */
	struct addresses tensor_impls, wrapped_storages, scanned_storages;
	struct addresses scanned_data; /* what each of the last then had */
	struct intern shapes;
	struct table graph; /* the nodes, and their tensors, that have been visited */
	uint64_t graph_elements;
	bool has_unread_node;
};

/* A copy of an object may have the size before it too, but not those of this many more. */
#define CONVINCING_BLOCKS 8

/* Whether a small block of glibc's starts at @address, and leads a row of @count blocks. */
bool is_malloc_block(struct memory *memory, uint64_t address, int count);

/* Each returns NULL for one that owns no memory. The result moves when another is added. */
struct torch_storage *torch_heap__find(struct torch_heap *heap, const struct storage_impl *impl);
struct torch_storage *torch_heap__add(struct torch_heap *heap, const struct storage_impl *impl);

/* Visits the storage of the tensor at @address, or those of its parts. False if it is no tensor. */
bool torch_heap__visit_tensor(struct torch_heap *heap, uint64_t address, enum torch_link link,
			      const struct torch_visitor *visitor, struct tensor_impl *tensor);
