/*
 * What torch_npu's pool does when it gets no segment: it asks once more, and then throws. The
 * linker puts this between the stand-in pool and its source of segments.
 */
#include <exception>

#include "../ascend.h"

namespace c10 {

class __attribute__((visibility("default"))) OutOfMemoryError : public std::exception {
	const char *what() const noexcept override
	{
		return "NPU out of memory";
	}
};

} // namespace c10

static uint64_t segment_limit = UINT64_MAX;

/* As set_per_process_memory_fraction: a larger segment is refused with no call to the driver. */
extern "C" STANDIN_API void standin_limit_segments(uint64_t bytes)
{
	segment_limit = bytes;
}

uint64_t ask_once(int device, uint64_t size) __asm__("__real__ZN7standin11npu_segmentEim");
uint64_t ask_twice(int device, uint64_t size) __asm__("__wrap__ZN7standin11npu_segmentEim");

uint64_t ask_twice(int device, uint64_t size)
{
	for (int attempt = 0; attempt < 2 && size <= segment_limit; attempt++)
		if (uint64_t segment = ask_once(device, size))
			return segment;
	throw c10::OutOfMemoryError();
}
