/* The part of libc10.so that PyTorch's CUDA pool calls just before it throws. */
#include "../pools/c10.h"

namespace c10 {

STANDIN_API void reportOutOfMemoryToProfiler(int64_t size, size_t allocated, size_t reserved,
					     Device device)
{
	STANDIN_KEEP_FRAME();
}

} // namespace c10
