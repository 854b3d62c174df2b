/* The part of libc10.so that PyTorch's CUDA pool calls for every block, profiled or not. */
#include "c10.h"

namespace c10 {

std::atomic<void (*)(void *, int64_t, size_t, size_t, Device)> memory_reporter;

void reportMemoryUsageToProfiler(void *ptr, int64_t size, size_t allocated, size_t reserved,
				 Device device)
{
	if (auto *reporter = memory_reporter.load())
		reporter(ptr, size, allocated, reserved, device);
}

} // namespace c10
