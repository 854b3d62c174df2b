/* libc10_cuda.so: PyTorch's caching pool over the CUDA driver. */
#include "c10.h"
#include "cuda_driver.h"
#include "pool.h"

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

standin::caching_pool framework_pool(cuda_segment, report);
