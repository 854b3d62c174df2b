/* Tells the class of a C++ object in the target by its run-time type information. An address would
 * not do: plug-ins subclass PyTorch's classes, and each library may have its own copy of a vtable.
 */
#pragma once

#include <stdint.h>

#include "util/table.h"

struct memory;

/* A class has the bit of each of these that it is, or derives from. */
enum class_kind {
	CLASS_COUNTED = 1 << 0, /* its reference counts follow its vtable pointer */
	CLASS_STORAGE = 1 << 1,
	CLASS_TENSOR = 1 << 2,
	CLASS_SPARSE_TENSOR = 1 << 3,
	CLASS_AUTOGRAD_META = 1 << 4,
	CLASS_VIEW_META = 1 << 5,
	CLASS_NODE = 1 << 6,
	CLASS_PYTHON_NODE = 1 << 7,
	CLASS_ACCUMULATE_GRAD = 1 << 8,
	CLASS_COPY_SLICES = 1 << 9,
	CLASS_PYTHON_HOOKS = 1 << 10,
	CLASS_ALLOCATOR = 1 << 11,
	CLASS_PINNED_ALLOCATOR = 1 << 12,
	CLASS_CACHING_ALLOCATOR = 1 << 13,
	CLASS_MAPPING = 1 << 14,
	CLASS_NESTED_TENSOR = 1 << 15,
};

/* All zeroes but for `memory` is ready. */
struct rtti {
	struct memory *memory;
	struct table classes; /* by vtable */
};

void rtti__clear(struct rtti *rtti);
/* These take any word, and give 0 for one that is no vtable pointer, or no object's address. */
unsigned int rtti__vtable_kinds(struct rtti *rtti, uint64_t vtable);
unsigned int rtti__kinds(struct rtti *rtti, uint64_t object);
/* The size of an autograd node's class, or 0 if its code does not say. */
uint32_t rtti__node_size(struct rtti *rtti, uint64_t node);
