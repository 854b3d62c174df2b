/* The memory calls of the CUDA driver API, as in CUDA 13.0's cuda.h. Each returns 0 for success. */
#pragma once

#include "../ascend.h"

enum {
	CU_BAD_VALUE = 1,
	CU_OUT_OF_MEMORY = 2,
	CU_BAD_CONTEXT = 201,
};

#define CU_DEVICE_COUNT 4

/* CUmemAllocationProp */
struct cu_allocation_prop {
	uint32_t type;
	uint32_t handle_types;
	uint32_t location_type; /* 1 device, 2 host, 3 and 4 a host NUMA node */
	int32_t location_id;
	void *win32_metadata;
	uint8_t flags[8];
};

struct cu_ipc_handle {
	char bytes[64];
};

#ifdef __cplusplus
extern "C" {
#endif

STANDIN_API int cuMemGetInfo_v2(size_t *available, size_t *total_bytes);
STANDIN_API int cuMemAlloc_v2(uint64_t *ptr, size_t size);
STANDIN_API int cuMemAllocPitch_v2(uint64_t *ptr, size_t *pitch, size_t width, size_t height,
				   unsigned int element_size);
STANDIN_API int cuMemAllocManaged(uint64_t *ptr, size_t size, unsigned int flags);
STANDIN_API int cuMemAllocAsync(uint64_t *ptr, size_t size, void *stream);
STANDIN_API int cuMemAllocAsync_ptsz(uint64_t *ptr, size_t size, void *stream);
STANDIN_API int cuMemAllocFromPoolAsync(uint64_t *ptr, size_t size, void *pool, void *stream);
STANDIN_API int cuMemAllocFromPoolAsync_ptsz(uint64_t *ptr, size_t size, void *pool, void *stream);
STANDIN_API int cuMemFree_v2(uint64_t ptr);
STANDIN_API int cuMemFreeAsync(uint64_t ptr, void *stream);
STANDIN_API int cuMemFreeAsync_ptsz(uint64_t ptr, void *stream);
STANDIN_API int cuMemAllocHost_v2(void **ptr, size_t size);
STANDIN_API int cuMemHostAlloc(void **ptr, size_t size, unsigned int flags);
STANDIN_API int cuMemFreeHost(void *ptr);
STANDIN_API int cuMemHostRegister_v2(void *ptr, size_t size, unsigned int flags);
STANDIN_API int cuMemHostUnregister(void *ptr);
STANDIN_API int cuMemCreate(uint64_t *handle, size_t size, const struct cu_allocation_prop *prop,
			    uint64_t flags);
STANDIN_API int cuMemRelease(uint64_t handle);
STANDIN_API int cuMemMap(uint64_t ptr, size_t size, size_t offset, uint64_t handle, uint64_t flags);
STANDIN_API int cuMemUnmap(uint64_t ptr, size_t size);
STANDIN_API int cuMemRetainAllocationHandle(uint64_t *handle, void *address);
STANDIN_API int cuArrayCreate_v2(uint64_t *array, const void *descriptor);
STANDIN_API int cuArray3DCreate_v2(uint64_t *array, const void *descriptor);
STANDIN_API int cuMipmappedArrayCreate(uint64_t *array, const void *descriptor,
				       unsigned int levels);
STANDIN_API int cuArrayDestroy(uint64_t array);
STANDIN_API int cuMipmappedArrayDestroy(uint64_t array);
STANDIN_API int cuIpcOpenMemHandle_v2(uint64_t *ptr, struct cu_ipc_handle handle,
				      unsigned int flags);
STANDIN_API int cuIpcCloseMemHandle(uint64_t ptr);

STANDIN_API int cuCtxSetCurrent(uint64_t context);
STANDIN_API int cuCtxPushCurrent_v2(uint64_t context);
STANDIN_API int cuCtxPopCurrent_v2(uint64_t *context);
STANDIN_API int cuCtxCreate_v2(uint64_t *context, unsigned int flags, int device);
STANDIN_API int cuCtxDestroy_v2(uint64_t context);
STANDIN_API int cuDevicePrimaryCtxRetain(uint64_t *context, int device);
STANDIN_API int cuDevicePrimaryCtxRelease(int device);
STANDIN_API int cuDevicePrimaryCtxReset(int device);

STANDIN_API int cudaSetDevice(int device);

#ifdef __cplusplus
}
#endif
