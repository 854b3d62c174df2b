/* The pickle that torch.cuda.memory._dump_snapshot() writes, and PyTorch's memory viewer opens. */
#pragma once

#include <stdio.h>

#include "inspect/pool.h"

struct torch_snapshot_frame {
	const char *function, *file; /* either may be NULL, or not be UTF-8 */
	unsigned int line;
};

/* Gives the stack that allocated @block, innermost first, and returns its depth, which may be 0.
 * It need last only until the next call. It is not called for a free block.
 */
typedef size_t torch_snapshot_stack(void *context, const struct caching_pool *pool,
				    const struct pool_block *block,
				    const struct torch_snapshot_frame **frames);

/* @pools are those of one process. @stack may be NULL. The caller checks @out for errors. */
void torch_snapshot__write(FILE *out, const struct caching_pool *pools, size_t count,
			   torch_snapshot_stack *stack, void *context);
