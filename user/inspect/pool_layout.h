/* Finds the parts of a caching allocator. torch_npu's is a copy of PyTorch's for CUDA. Neither is
 * in any header, and most releases move their members, so these are recognised by their form.
 */
#pragma once

#include "inspect/pool.h"
#include "inspect/torch_internal.h"

/* The allocator's own totals for one device. */
struct pool_totals {
	uint64_t allocated, reserved, requested;
	uint64_t allocated_at, reserved_at;
	bool has_reserved; /* at any time */
};

/* What a block points at: the free blocks of one size class, in one pool. */
struct size_class {
	uint64_t address;
	uint64_t pool_id[2];
	bool is_small;
};

struct pool_parts {
	struct size_class *classes;
	size_t class_count;
	struct addresses blocks; /* the active and the free, or while they change, most of them */
};

/* Lists the allocator of each device. False if @allocator has no such list, or an empty one. */
bool pool_layout__devices(struct memory *memory, uint64_t allocator, struct addresses *devices);
/* Whether it has ever handed out a block. Until then it may have no devices. */
bool pool_layout__was_used(struct memory *memory, uint64_t allocator);
/* Each is false if the layout is unknown, or was changing. */
bool pool_layout__totals(struct memory *memory, uint64_t device, struct pool_totals *totals);
bool pool_layout__parts(struct memory *memory, uint64_t device, struct pool_parts *parts);
void pool_parts__clear(struct pool_parts *parts);
