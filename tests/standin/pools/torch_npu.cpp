/*
 * libtorch_npu.so: the caching and workspace pools. Nothing on their paths is exported but the
 * pointer to the allocator. STANDIN_RELEASE_7_0 gives that release's report layout and domain.
 */
#include <cstdlib>
#include <stdexcept>

#include "c10.h"
#include "npu.h"
#include "pool.h"
#include "tensors.h"

using namespace standin;

namespace torch_npu::profiler {

enum component : uint8_t {
	CACHING,
	WORKSPACE
};
enum data_type : uint8_t {
	MALLOC,
	FREE,
	BLOCK_FREE
};

struct MemoryUsage {
	c10::Device device;
	uint8_t kinds[6];
	uint64_t ptr;
	int64_t size, allocated, reserved, active;
	void *stream;
};
static_assert(sizeof(MemoryUsage) == 56);

std::atomic<bool> is_profiling;
std::atomic<int64_t> profiled_bytes;

STANDIN_FRAME void reportMemoryDataToNpuProfiler(const MemoryUsage &usage)
{
	if (is_profiling)
		profiled_bytes += usage.size;
}

static void report(component pool, data_type what, const pool_event &event)
{
	constexpr uint8_t inner = 0, padding = 0xa5;

	reportMemoryDataToNpuProfiler(
		{ { c10::DeviceType::PrivateUse1, static_cast<int8_t>(event.device) },
#ifdef STANDIN_RELEASE_7_0
		  { what, inner, padding, padding, padding, padding },
#else
		  { pool, what, inner, padding, padding, padding },
#endif
		  event.address,
		  event.size,
		  event.allocated,
		  event.reserved,
		  event.allocated,
		  &is_profiling });
}

} // namespace torch_npu::profiler

using namespace torch_npu::profiler;

namespace {

#ifdef STANDIN_RELEASE_7_0
constexpr const char *caching_domain = "msleaks";
#else
constexpr const char *caching_domain = "ptaCaching";
#endif
constexpr uint64_t request_padding = 32;

void on_change(const pool_event &event)
{
	if (event.size < 0)
		report(CACHING, BLOCK_FREE, event);
	if (mstx_is_enabled()) {
		void *domain = mstx_domain(caching_domain);

		mstx_gauge(domain, event.device, event.address, event.reserved);
		mstx_region(domain, event.device, event.address, event.size);
	}
	report(CACHING, event.size < 0 ? FREE : MALLOC, event);
}

caching_pool pool(npu_segment, on_change);

bool is_uncached()
{
	static const bool is_set = getenv("PYTORCH_NO_NPU_MEMORY_CACHING") != nullptr;

	return is_set;
}

STANDIN_FRAME void local_raw_delete(void *address)
{
	if (address)
		pool.give(reinterpret_cast<uintptr_t>(address));
}

STANDIN_FRAME void uncached_delete(void *address)
{
	aclrtFree(address);
}

} // namespace

namespace c10_npu {

thread_local int current_device;

namespace NPUCachingAllocator {

class NpuCachingAllocator : public c10::Allocator {
public:
	c10::DataPtr allocate(size_t size) override
	{
		c10::Device device = { c10::DeviceType::PrivateUse1,
				       static_cast<int8_t>(current_device) };
		c10::DeleterFnPtr deleter = local_raw_delete;
		uint64_t address = 0;

		if (size >= GIB * GIB)
			throw std::runtime_error("out of memory");
		if (size && is_uncached()) {
			deleter = uncached_delete;
			address = npu_segment(current_device, size + request_padding);
		} else if (size) {
			address = pool.take(current_device, size + request_padding);
		}

		void *data = reinterpret_cast<void *>(address);

		return { data, { data, deleter }, device };
	}

	c10::DeleterFnPtr raw_deleter() const override
	{
		return is_uncached() ? uncached_delete : local_raw_delete;
	}
};

static NpuCachingAllocator caching_allocator;
std::atomic<c10::Allocator *> allocator;

__attribute__((constructor)) static void choose_backend()
{
	allocator = &caching_allocator;
}

} // namespace NPUCachingAllocator

} // namespace c10_npu

uint64_t standin_block_size(uint64_t address)
{
	return pool.block_size(address);
}

/* The workspace of one stream on device 0. */
static pool_event workspace;

/* Growth is reported as a free and a malloc of its own, beside those of each use. */
static void resize_workspace(int64_t change)
{
	workspace.size = change;
	workspace.reserved += change;
	if (mstx_is_enabled())
		mstx_gauge(mstx_domain("ptaWorkspace"), 0, workspace.address, workspace.reserved);
	report(WORKSPACE, change < 0 ? FREE : MALLOC, workspace);
}

static void use_workspace(int64_t change)
{
	workspace.size = change;
	workspace.allocated += change;
	if (mstx_is_enabled())
		mstx_region(mstx_domain("ptaWorkspace"), 0, workspace.address, change);
	report(WORKSPACE, change < 0 ? FREE : MALLOC, workspace);
}

/* Runs an operator that needs a workspace of this size, and returns the workspace's address. */
extern "C" STANDIN_API uint64_t standin_run_operator(uint64_t size)
{
	int64_t needed = round_up(size + request_padding, 2 * MIB);

	if (workspace.reserved < needed) {
		if (workspace.address) {
			aclrtFree(reinterpret_cast<void *>(workspace.address));
			resize_workspace(-workspace.reserved);
		}
		workspace.address = npu_segment(0, needed);
		resize_workspace(needed);
	}
	use_workspace(workspace.reserved);
	use_workspace(-workspace.reserved);
	return workspace.address;
}
