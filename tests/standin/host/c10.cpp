/* libc10.so: PyTorch's CPU allocator. alloc_cpu throws, and free_cpu is one jump. */
#include <cstdlib>
#include <stdexcept>

#include "../ascend.h"

namespace c10 {

STANDIN_API void *alloc_cpu(size_t size);
STANDIN_API void free_cpu(void *data);

void *alloc_cpu(size_t size)
{
	void *data = nullptr;

	if (size && posix_memalign(&data, 64, size))
		throw std::runtime_error("DefaultCPUAllocator: can't allocate memory");
	return data;
}

void free_cpu(void *data)
{
	free(data);
}

} // namespace c10
