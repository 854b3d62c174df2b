/* PyTorch's storages, as read from outside. A storage is the memory behind one or more tensors,
 * which are its views. What describes both is host memory, whatever the device.
 *
 * Storages are met in two ways, in any order: through the Python objects that keep them alive, and
 * by a scan of the heaps. Each keeps its index. torch_heap__finish() then completes the list.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TORCH_MAX_RANK 8

struct memory;
struct torch_heap;

/* But for the last, the values are PyTorch's. */
enum torch_device_type {
	TORCH_DEVICE_CPU = 0,
	TORCH_DEVICE_CUDA = 1,
	TORCH_DEVICE_NPU = 20,
	TORCH_DEVICE_OTHER = 255,
};

enum torch_backing {
	TORCH_BACKING_PRIVATE,
	TORCH_BACKING_PINNED,
	TORCH_BACKING_SHARED, /* other processes may count it too */
	TORCH_BACKING_FILE,
};

/* Only one that owns some memory is listed, and those that share it are listed as one. */
struct torch_storage {
	uint64_t address; /* of its data, on its device */
	uint64_t bytes;
	uint64_t used_bytes; /* those that its views can reach; all, if it has no view */
	enum torch_device_type device_type;
	int device; /* -1 on the CPU */
	enum torch_backing backing;
	bool is_gone; /* freed while the process was being read; leave it out */
	uint32_t views;
	uint32_t rank; /* may be more than the shape has room for */
	/* Of its largest view. The name is static, such as "float16", or NULL if none has a shape.
	 */
	const char *dtype;
	const int64_t *shape; /* TORCH_MAX_RANK sizes, which last as long as the heap */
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

/* NULL for a process without PyTorch. */
struct torch_heap *torch_heap__new(struct memory *memory);
void torch_heap__free(struct torch_heap *heap);

/* Visits the own and the gradient's storages of @object, an instance of TensorBase or StorageBase.
 * Any other object is ignored.
 */
void torch_heap__visit(struct torch_heap *heap, uint64_t object,
		       const struct torch_visitor *visitor);
/* Visits what the autograd graph of @object keeps: a tensor, or a node such as a grad_fn or the
 * context of a custom function. Each node is visited once for the whole heap, so the first to ask
 * gets it. Ask after the rest of the walk, since a graph also keeps weights.
 */
void torch_heap__visit_graph(struct torch_heap *heap, uint64_t object,
			     const struct torch_visitor *visitor);
/* A memory_visitor, whose context is the heap. */
void torch_heap__scan(void *context, uint64_t address, const uint64_t *words, size_t count);
/* Looks at everything again, for `is_gone`, and fills in what depends on the views. Returns a
 * static sentence on what could not be understood, or NULL.
 */
const char *torch_heap__finish(struct torch_heap *heap);

/* The list moves as it grows. */
const struct torch_storage *torch_heap__storages(const struct torch_heap *heap, size_t *count);
