/* libcudart.so. It retains a device's primary context at the first use, and keeps it. */
#include <mutex>

#include "cuda_driver.h"

int cudaSetDevice(int device)
{
	static std::mutex mutex;
	static uint64_t contexts[CU_DEVICE_COUNT];
	std::lock_guard<std::mutex> guard(mutex);

	if (!contexts[device])
		cuDevicePrimaryCtxRetain(&contexts[device], device);
	return cuCtxSetCurrent(contexts[device]);
}
