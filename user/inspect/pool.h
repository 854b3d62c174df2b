/* The state of PyTorch's caching allocators for CUDA and the NPU, as read from outside. */
#pragma once

#include "inspect/torch.h"

enum pool_block_state {
	POOL_BLOCK_FREE,
	POOL_BLOCK_ALLOCATED,
	POOL_BLOCK_WAITING, /* freed, but another stream may still be using it */
};

/* How a trace writes them. */
#define POOL_BLOCK_LETTERS "faw"

struct pool_block {
	uint64_t address;
	uint64_t bytes;		  /* as the pool rounded it */
	uint64_t requested_bytes; /* for a free block, those of its last use */
	enum pool_block_state state;
};

/* One allocation from the driver, or one mapped stretch of an expandable segment. */
struct pool_segment {
	uint64_t address;
	uint64_t bytes;
	uint64_t stream;
	uint64_t pool_id[2]; /* zeroes, unless it is in a private pool, such as a graph's */
	bool is_small;	     /* it serves requests of up to 1 MiB */
	bool is_expandable;
	struct pool_block *blocks; /* by address, with no gaps */
	size_t block_count;
};

/* One device's pool. */
struct caching_pool {
	enum torch_device_type device_type;
	int device;
	uint64_t allocated_bytes;
	uint64_t requested_bytes;
	uint64_t reserved_bytes;
	uint64_t allocated_at, reserved_at; /* where the allocator counts those two */
	uint64_t largest_free_bytes; /* outside private pools, which other requests cannot use */
	uint64_t waiting_bytes;
	uint64_t waiting_blocks;
	uint64_t private_reserved_bytes;
	uint64_t private_allocated_bytes;
	/* False if it changed during every reading. Some segments may then be missing. */
	bool is_complete;
	struct pool_segment *segments; /* by address */
	size_t segment_count;
};

struct pools {
	struct caching_pool *pools;
	size_t count;
	uint64_t read_ns; /* when the reading began */
	char *problem;	  /* a sentence on a pool that could not be read, or NULL */
};

/* Finds none in a process that has no such pool, or has not used it yet. */
void pools__read(struct memory *memory, struct pools *pools);
void pools__clear(struct pools *pools);
