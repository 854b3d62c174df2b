/* The parts of PyTorch's c10 whose layouts and vtable slots the tracer depends on. */
#pragma once

#include <atomic>
#include <memory>

#include "../ascend.h"

#define STANDIN_DATA __attribute__((visibility("default")))

namespace c10 {

enum class DeviceType : int8_t {
	CPU = 0,
	CUDA = 1,
	PrivateUse1 = 20
};

struct Device {
	DeviceType type;
	int8_t index;
};

using DeleterFnPtr = void (*)(void *);

struct DataPtr {
	void *data;
	std::unique_ptr<void, DeleterFnPtr> context;
	Device device;
};
static_assert(sizeof(DataPtr) == 32);

struct Allocator {
	virtual ~Allocator() = default;
	virtual DataPtr allocate(size_t size) = 0;
	virtual bool is_simple_data_ptr(const DataPtr &pointer) const
	{
		return pointer.data == pointer.context.get();
	}
	virtual DeleterFnPtr raw_deleter() const
	{
		return nullptr;
	}
};

STANDIN_API void reportMemoryUsageToProfiler(void *ptr, int64_t size, size_t allocated,
					     size_t reserved, Device device);

} // namespace c10

namespace c10_npu {

extern thread_local int current_device;

namespace NPUCachingAllocator {

STANDIN_DATA extern std::atomic<c10::Allocator *> allocator;

} // namespace NPUCachingAllocator

} // namespace c10_npu
