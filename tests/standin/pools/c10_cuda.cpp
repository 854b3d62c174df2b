/* libc10_cuda.so: PyTorch's caching pool over the CUDA driver. */
#include <utility>

#include "c10.h"
#include "cuda_driver.h"
#include "pool.h"
#include "tensors.h"

static uint64_t cuda_segment(int device, uint64_t size)
{
	uint64_t segment = 0;

	return cuMemAlloc_v2(&segment, size) ? 0 : segment;
}

static void report(const standin::pool_event &event)
{
	c10::reportMemoryUsageToProfiler(
		reinterpret_cast<void *>(event.address), event.size, event.allocated,
		event.reserved, { c10::DeviceType::CUDA, static_cast<int8_t>(event.device) });
}

static standin::caching_pool pool(cuda_segment, report);

/* As in PyTorch, a thread changes its context only when it changes its device. */
uint64_t standin_tensor_new(uint64_t size, int device)
{
	static thread_local int current_device;

	if (std::exchange(current_device, device) != device)
		cudaSetDevice(device);
	return pool.take(device, size);
}

void standin_tensor_delete(uint64_t address)
{
	pool.give(address);
}

uint64_t standin_block_size(uint64_t address)
{
	return pool.block_size(address);
}
