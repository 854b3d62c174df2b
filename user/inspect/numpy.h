/* numpy's arrays, in versions 1 and 2. */
#pragma once

#include "inspect/python_heap.h"

#define NDARRAY_KEPT_RANK 8

struct ndarray {
	uint64_t data;
	uint64_t base; /* the object that keeps the data alive, or 0 */
	/* What its elements take, and the range of addresses over which they lie. */
	uint64_t bytes, start, end;
	bool owns_data, holds_objects;
	char kind; /* dtype.kind */
	uint64_t item_size;
	unsigned int rank;
	int64_t shape[NDARRAY_KEPT_RANK];
};

/* False unless it makes sense, and its data is mapped. */
bool ndarray__read(struct python_heap *heap, uint64_t object, struct ndarray *array);
/* Such as "float32". For the caller to free. */
char *ndarray__dtype(const struct ndarray *array);
