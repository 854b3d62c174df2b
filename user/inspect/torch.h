/* PyTorch's storages, as read from outside. A storage is the memory behind one or more tensors,
 * which are its views. What describes both is host memory, whatever the device.
 *
 * Scan first, then ask what each Python object keeps alive, then confirm those that none does.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TORCH_MAX_RANK 8

struct memory;
struct torch_heap;

/* The values are PyTorch's. */
enum torch_device_type {
	TORCH_DEVICE_CPU = 0,
	TORCH_DEVICE_CUDA = 1,
	TORCH_DEVICE_NPU = 20,
};

enum torch_backing {
	TORCH_BACKING_PRIVATE,
	TORCH_BACKING_PINNED,
	TORCH_BACKING_SHARED, /* other processes may count it too */
	TORCH_BACKING_FILE,
};

/* Only one that owns some memory is listed, and no two overlap. */
struct torch_storage {
	uint64_t address; /* of its data, on its device */
	uint64_t bytes;
	uint64_t used_bytes; /* those that its views can reach; all, if it has no view */
	enum torch_device_type device_type;
	int device; /* -1 on the CPU */
	enum torch_backing backing;
	uint32_t views;
	/* Of its largest view. The name is static, such as "float16", or NULL if it has no view. */
	const char *dtype;
	uint32_t rank; /* may be more than the shape has room for */
	int64_t shape[TORCH_MAX_RANK];
};

/* How a Python object keeps a storage alive. */
enum torch_link {
	TORCH_LINK_OWN,	  /* its own, or that of the tensor that it is a view of */
	TORCH_LINK_GRAD,  /* its gradient's */
	TORCH_LINK_SAVED, /* through its autograd graph */
};

struct torch_visitor {
	void (*storage)(void *context, size_t index, enum torch_link link);
	/* What may be a Python object that PyTorch keeps alive, such as the array behind
	 * from_numpy() or the context of a custom autograd function. It has not been checked.
	 */
	void (*object)(void *context, uint64_t object, enum torch_link link);
	void *context;
};

/* Never NULL. It is empty, at no cost, for a process without PyTorch. */
struct torch_heap *torch_heap__scan(struct memory *memory);
void torch_heap__free(struct torch_heap *heap);
/* A sentence on what could not be understood, or NULL. */
const char *torch_heap__problem(const struct torch_heap *heap);
/* Every storage that was live, whether or not Python reaches it. */
const struct torch_storage *torch_heap__storages(const struct torch_heap *heap, size_t *count);

/* Visits the own and the gradient's storages of a tensor or storage object. Returns whether
 * @object is one of those, or a node of a graph. Any Python object may be given: one that is not
 * PyTorch's costs a look-up and no read.
 */
bool torch_heap__visit(struct torch_heap *heap, uint64_t object,
		       const struct torch_visitor *visitor);
/* Visits what the autograd graph of @object keeps. Each node is visited once for the whole heap,
 * so the first to ask gets it. Ask after the rest of the walk, since a graph also keeps weights.
 */
void torch_heap__visit_graph(struct torch_heap *heap, uint64_t object,
			     const struct torch_visitor *visitor);

/* Reads the storage again. A scan takes time, and so also finds temporaries that have since gone. */
bool torch_heap__is_still_live(struct torch_heap *heap, size_t index);
