/* Tensors that reach torch_npu's allocator as ATen's do: through its vtable and their deleters. */
#include <map>
#include <mutex>

#include "c10.h"
#include "npu.h"
#include "tensors.h"

using c10_npu::NPUCachingAllocator::allocator;

namespace torch::npu::NPUPluggableAllocator {

/* A user's allocator. Its context is not its data, so a tracer that probed it would be wrong. */
class NPUPluggableAllocator : public c10::Allocator {
public:
	c10::DataPtr allocate(size_t size) override
	{
		void *data = reinterpret_cast<void *>(standin::npu_segment(0, size));

		return { data, { new void *(data), release }, { c10::DeviceType::PrivateUse1, 0 } };
	}

private:
	static void release(void *context)
	{
		std::unique_ptr<void *> data(static_cast<void **>(context));

		aclrtFree(*data);
	}
};

} // namespace torch::npu::NPUPluggableAllocator

static std::mutex mutex;
/* Never destroyed: a leaked tensor stays leaked at exit. */
static auto &storages = *new (std::nothrow) std::map<uint64_t, c10::DataPtr>;

extern "C" STANDIN_API void standin_use_foreign_allocator()
{
	allocator = new torch::npu::NPUPluggableAllocator::NPUPluggableAllocator;
}

uint64_t standin_tensor_new(uint64_t size, int device)
{
	c10_npu::current_device = device;

	c10::DataPtr storage = allocator.load()->allocate(size);
	auto address = reinterpret_cast<uintptr_t>(storage.data);
	std::lock_guard<std::mutex> guard(mutex);

	storages.emplace(address, std::move(storage));
	return address;
}

void standin_tensor_delete(uint64_t address)
{
	std::unique_lock<std::mutex> guard(mutex);
	auto storage = storages.extract(address);

	guard.unlock();
}
