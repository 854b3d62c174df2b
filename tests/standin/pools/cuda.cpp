/* libcuda.so.1. It hands out addresses with no memory behind them, and reuses them at once. A
 * thread starts in the primary context of device 0, as if that had been set before any attach.
 */
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "cuda_driver.h"

namespace {

enum class kind {
	device,
	host,
	registered,
	physical,
	array,
	imported
};

struct allocation {
	kind type;
	uint64_t size;
	unsigned int references;
	uint64_t context; /* 0 if it outlives them all */
	int device;
};

constexpr uint64_t device_bytes = 80 * GIB;
constexpr uint64_t first_address = 0x300000000000;
constexpr uint64_t address_stride = 128 * GIB;
constexpr uint64_t first_context = 0x500000000000;
constexpr int device_count = CU_DEVICE_COUNT;

/* A context's last bits are its device. */
thread_local uint64_t current_context = first_context;
thread_local std::vector<uint64_t> pushed_down;
uint64_t last_created = first_context;
unsigned int primary_references[device_count];

std::mutex mutex;
std::map<uint64_t, allocation> allocations;
std::map<uint64_t, uint64_t> handle_at;

using guard = std::lock_guard<std::mutex>;

int current_device()
{
	return static_cast<int>(current_context % device_count);
}

uint64_t free_bytes()
{
	uint64_t left = device_bytes;

	for (const auto &[address, one] : allocations)
		if (one.device == current_device() &&
		    (one.type == kind::device || one.type == kind::physical))
			left -= one.size;
	return left;
}

template <typename Address>
int take(kind type, Address *out, uint64_t size, bool is_in_context = true)
{
	guard held(mutex);
	const allocation made = { type, size, 1, is_in_context ? current_context : 0,
				  current_device() };
	uint64_t address = first_address;

	if (!out || !size)
		return CU_BAD_VALUE;
	if (size > free_bytes())
		return CU_OUT_OF_MEMORY;
	while (!allocations.emplace(address, made).second)
		address += address_stride;
	*out = reinterpret_cast<Address>(address);
	return 0;
}

int drop_reference(kind type, uint64_t address)
{
	auto found = allocations.find(address);

	if (found == allocations.end() || found->second.type != type)
		return CU_BAD_VALUE;
	if (!--found->second.references)
		allocations.erase(found);
	return 0;
}

int give(kind type, uint64_t address)
{
	guard held(mutex);

	return drop_reference(type, address);
}

int end_context(uint64_t context)
{
	guard held(mutex);

	for (auto at = allocations.begin(); at != allocations.end();)
		at = at->second.context == context ? allocations.erase(at) : std::next(at);
	return 0;
}

} // namespace

int cuMemGetInfo_v2(size_t *available, size_t *total_bytes)
{
	guard held(mutex);

	*available = free_bytes();
	*total_bytes = device_bytes;
	return 0;
}

int cuMemAlloc_v2(uint64_t *ptr, size_t size)
{
	return take(kind::device, ptr, size);
}

int cuMemAllocPitch_v2(uint64_t *ptr, size_t *pitch, size_t width, size_t height,
		       unsigned int element_size)
{
	*pitch = round_up(width, 512);
	return take(kind::device, ptr, *pitch * height);
}

int cuMemAllocManaged(uint64_t *ptr, size_t size, unsigned int flags)
{
	return take(kind::device, ptr, size);
}

/* The _ptsz functions differ only in what the default stream is. */
#define STREAM_ORDERED(suffix)                                                                    \
	int cuMemAllocAsync##suffix(uint64_t *ptr, size_t size, void *stream)                     \
	{                                                                                         \
		return take(kind::device, ptr, size, false);                                      \
	}                                                                                         \
	int cuMemAllocFromPoolAsync##suffix(uint64_t *ptr, size_t size, void *pool, void *stream) \
	{                                                                                         \
		return take(kind::device, ptr, size, false);                                      \
	}                                                                                         \
	int cuMemFreeAsync##suffix(uint64_t ptr, void *stream)                                    \
	{                                                                                         \
		return give(kind::device, ptr);                                                   \
	}
STREAM_ORDERED()
STREAM_ORDERED(_ptsz)

int cuMemFree_v2(uint64_t ptr)
{
	return ptr ? give(kind::device, ptr) : 0;
}

int cuMemAllocHost_v2(void **ptr, size_t size)
{
	return take(kind::host, ptr, size);
}

int cuMemHostAlloc(void **ptr, size_t size, unsigned int flags)
{
	return take(kind::host, ptr, size);
}

int cuMemFreeHost(void *ptr)
{
	return give(kind::host, reinterpret_cast<uintptr_t>(ptr));
}

int cuMemHostRegister_v2(void *ptr, size_t size, unsigned int flags)
{
	guard held(mutex);
	allocation range = { kind::registered, size, 1, current_context, 0 };

	return allocations.emplace(reinterpret_cast<uintptr_t>(ptr), range).second ? 0 :
										     CU_BAD_VALUE;
}

int cuMemHostUnregister(void *ptr)
{
	return give(kind::registered, reinterpret_cast<uintptr_t>(ptr));
}

int cuMemCreate(uint64_t *handle, size_t size, const cu_allocation_prop *prop, uint64_t flags)
{
	return prop ? take(kind::physical, handle, size, false) : CU_BAD_VALUE;
}

int cuMemRelease(uint64_t handle)
{
	return give(kind::physical, handle);
}

int cuMemMap(uint64_t ptr, size_t size, size_t offset, uint64_t handle, uint64_t flags)
{
	guard held(mutex);
	auto found = allocations.find(handle);

	if (found == allocations.end() || size > found->second.size ||
	    !handle_at.emplace(ptr, handle).second)
		return CU_BAD_VALUE;
	found->second.references++;
	return 0;
}

/* One call may cover several mappings, as when PyTorch shrinks an expandable segment. */
int cuMemUnmap(uint64_t ptr, size_t size)
{
	guard held(mutex);
	auto at = handle_at.find(ptr);

	if (at == handle_at.end())
		return CU_BAD_VALUE;
	for (; at != handle_at.end() && at->first < ptr + size; at = handle_at.erase(at))
		drop_reference(kind::physical, at->second);
	return 0;
}

int cuMemRetainAllocationHandle(uint64_t *handle, void *address)
{
	guard held(mutex);
	auto at = handle_at.find(reinterpret_cast<uintptr_t>(address));

	if (at == handle_at.end())
		return CU_BAD_VALUE;
	*handle = at->second;
	allocations.at(*handle).references++;
	return 0;
}

int cuArrayCreate_v2(uint64_t *array, const void *descriptor)
{
	return descriptor ? take(kind::array, array, 1) : CU_BAD_VALUE;
}

int cuArray3DCreate_v2(uint64_t *array, const void *descriptor)
{
	return descriptor ? take(kind::array, array, 2) : CU_BAD_VALUE;
}

int cuMipmappedArrayCreate(uint64_t *array, const void *descriptor, unsigned int levels)
{
	return descriptor ? take(kind::array, array, 3) : CU_BAD_VALUE;
}

int cuArrayDestroy(uint64_t array)
{
	return give(kind::array, array);
}

int cuMipmappedArrayDestroy(uint64_t array)
{
	return array ? give(kind::array, array) : CU_BAD_VALUE;
}

/* Every handle names the same memory, and to open that again takes another reference. */
int cuIpcOpenMemHandle_v2(uint64_t *ptr, cu_ipc_handle handle, unsigned int flags)
{
	guard held(mutex);
	const allocation opened = { kind::imported, 0, 0, current_context, 0 };

	*ptr = first_address / 2;
	allocations.emplace(*ptr, opened).first->second.references++;
	return 0;
}

int cuIpcCloseMemHandle(uint64_t ptr)
{
	return give(kind::imported, ptr);
}

int cuCtxSetCurrent(uint64_t context)
{
	current_context = context;
	return 0;
}

int cuCtxPushCurrent_v2(uint64_t context)
{
	pushed_down.push_back(std::exchange(current_context, context));
	return 0;
}

int cuCtxPopCurrent_v2(uint64_t *context)
{
	if (pushed_down.empty())
		return CU_BAD_CONTEXT;
	*context = std::exchange(current_context, pushed_down.back());
	pushed_down.pop_back();
	return 0;
}

int cuCtxCreate_v2(uint64_t *context, unsigned int flags, int device)
{
	guard held(mutex);

	last_created += device_count;
	*context = last_created + device;
	return cuCtxPushCurrent_v2(*context);
}

int cuCtxDestroy_v2(uint64_t context)
{
	if (context == current_context)
		cuCtxPopCurrent_v2(&context);
	return end_context(context);
}

int cuDevicePrimaryCtxRetain(uint64_t *context, int device)
{
	guard held(mutex);

	primary_references[device]++;
	*context = first_context + device;
	return 0;
}

int cuDevicePrimaryCtxRelease(int device)
{
	if (!primary_references[device])
		return CU_BAD_CONTEXT;
	return --primary_references[device] ? 0 : end_context(first_context + device);
}

int cuDevicePrimaryCtxReset(int device)
{
	return device < device_count ? end_context(first_context + device) : CU_BAD_VALUE;
}
