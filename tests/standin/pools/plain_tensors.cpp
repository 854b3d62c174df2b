/* The tensors of a framework that is nothing but its pool. */
#include "pool.h"
#include "tensors.h"

extern standin::caching_pool framework_pool;

uint64_t standin_tensor_new(uint64_t size, int device)
{
	return framework_pool.take(device, size);
}

void standin_tensor_delete(uint64_t address)
{
	framework_pool.give(address);
}

uint64_t standin_block_size(uint64_t address)
{
	return framework_pool.block_size(address);
}
