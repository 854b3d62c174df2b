/*
 * The part of the Ascend driver, runtime and ACL ABI that the stand-in implements.
 * Every function returns 0 for success.
 */
#ifndef STANDIN_ASCEND_H
#define STANDIN_ASCEND_H

#include <stddef.h>
#include <stdint.h>

/* A call that is inlined, cloned or merged with a twin would bypass the symbol under test. */
#if __has_attribute(noipa)
#define STANDIN_FRAME __attribute__((noipa))
#else
#define STANDIN_FRAME __attribute__((noinline))
#endif
#define STANDIN_API __attribute__((visibility("default"))) STANDIN_FRAME

/* Placed after a call, keeps it from becoming a tail jump. */
#define STANDIN_KEEP_FRAME() __asm__ volatile("" ::: "memory")

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

static inline uint64_t round_up(uint64_t size, uint64_t unit)
{
	return (size + unit - 1) / unit * unit;
}

enum {
	DRV_BAD_DEVICE = 2,
	DRV_BAD_VALUE = 3,
	DRV_OUT_OF_MEMORY = 6,
	DRV_BAD_PARAMETER = 8,
	DRV_BUSY = 13,
	DRV_UNSUPPORTED = 0xfffe,

	ACL_BAD_PARAMETER = 100000,
	ACL_REPEATED_INIT = 100002,
	ACL_REPEATED_FINALIZE = 100037,
	RT_BAD_PARAMETER = 107000,
	RT_BAD_DEVICE = 107001,
	RT_NO_CONTEXT = 107002,
	RT_UNSUPPORTED = 207000,
	RT_OUT_OF_MEMORY = 207001,
	RT_DRIVER_ERROR = 507899,
};

/* The flag of halMemAlloc. */
#define HAL_DEVICE_MASK 0x3ffU
#define HAL_SPACE_SHIFT 10
#define HAL_SPACE_MASK 0xfU
#define HAL_HBM ((uint64_t)1 << 14)
#define HAL_HUGE ((uint64_t)1 << 17)
#define HAL_ALIGN_512 ((uint64_t)9 << 20)
#define HAL_P2P ((uint64_t)1 << 25)
#define HAL_GIANT ((uint64_t)1 << 31)
#define HAL_MODULE_SHIFT 56

enum {
	SPACE_SVM,
	SPACE_DEVICE,
	SPACE_HOST,
	SPACE_DVPP,
	SPACE_HOST_AGENT,
	SPACE_RESERVE,
	SPACE_HOST_UVA,
	SPACE_UVM,
};

enum {
	MODULE_HCCL = 3,
	MODULE_DVPP = 6,
	MODULE_RUNTIME = 7,
	MODULE_APP = 33,
	MODULE_ACL = 48
};
enum {
	SIDE_HOST,
	SIDE_DEVICE,
	SIDE_HOST_NUMA
};
enum {
	PAGES_NORMAL,
	PAGES_HUGE,
	PAGES_GIANT
};

static inline uint64_t hal_flag(uint64_t space, uint64_t device, uint64_t module)
{
	return device | space << HAL_SPACE_SHIFT | module << HAL_MODULE_SHIFT;
}

struct drv_mem_prop {
	uint32_t side;
	uint32_t device;
	uint32_t module;
	uint32_t page_type;
	uint32_t memory_type;
	uint64_t reserved;
};

struct drv_pool {
	uint64_t id;
	uint32_t device;
};

struct drv_pool_prop {
	uint64_t handle_type;
	struct drv_mem_prop memory;
	uint64_t va;
	uint64_t max_size;
};

struct drv_share_blob {
	uint64_t words[16];
};

enum {
	POLICY_HUGE_FIRST,
	POLICY_HUGE_ONLY,
	POLICY_NORMAL_ONLY,
	POLICY_HUGE_FIRST_P2P,
	POLICY_HUGE_ONLY_P2P,
	POLICY_NORMAL_ONLY_P2P,
	POLICY_GIANT_ONLY,
	POLICY_GIANT_ONLY_P2P,
};

/* The type argument of rtMalloc has one bit per policy. */
#define RT_TYPE_POLICY(policy) (0x400U << (policy))
#define RT_MANAGED_UVM 1U
#define RT_REGISTER_MAPPED 0x2U
#define RT_REGISTER_PINNED 0x10000000U

enum {
	RT_ATTR_MODULE = 1,
	RT_ATTR_DEVICE,
	RT_ATTR_VA_FLAG
};

struct rt_attr {
	uint32_t id;
	uint64_t value;
};

struct rt_config {
	const struct rt_attr *attrs;
	size_t count;
};

struct rt_pool_props {
	uint32_t alloc_type;
	uint32_t handle_type;
	uint32_t device;
	uint32_t location;
	uint64_t max_size;
};

#define ACL_LOCATION_HOST_NUMA 4U

struct acl_physical_prop {
	uint32_t handle_type;
	uint32_t alloc_type;
	uint32_t page_type;
	uint32_t location_id;
	uint32_t location_type;
	uint64_t reserved;
};

#ifdef __cplusplus
extern "C" {
#endif

/* libascend_hal.so */
STANDIN_API int halMemAlloc(void **ptr, uint64_t size, uint64_t flag);
STANDIN_API int halMemAllocInner(void **ptr, uint64_t size, uint64_t flag);
STANDIN_API int halMemFree(void *ptr);
STANDIN_API int halMemFreeInner(void *ptr);
STANDIN_API int halMemAddressReserve(void **va, uint64_t size, uint64_t align, void *hint,
				     uint64_t flag);
STANDIN_API int halMemAddressFree(void *va);
STANDIN_API int halMemCreate(void **handle, uint64_t size, const struct drv_mem_prop *prop,
			     uint64_t flag);
STANDIN_API int halMemRelease(void *handle);
STANDIN_API int halMemMap(void *va, uint64_t size, uint64_t offset, void *handle, uint64_t flag);
STANDIN_API int halMemUnmap(void *va);
STANDIN_API int halMemRetainAllocationHandle(void **handle, void *va);
STANDIN_API int halMemExportToShareableHandle(void *handle, int type, uint64_t flags,
					      uint64_t *shareable);
STANDIN_API int halMemExportToShareableHandleV2(void *handle, int type, uint64_t flags,
						struct drv_share_blob *blob);
STANDIN_API int halMemImportFromShareableHandle(uint64_t shareable, uint32_t device, void **handle);
STANDIN_API int halMemImportFromShareableHandleV2(int type, const struct drv_share_blob *blob,
						  uint32_t device, void **handle);
STANDIN_API int halHostRegister(void *ptr, uint64_t size, uint32_t flag, uint32_t device,
				void **device_ptr);
STANDIN_API int halHostUnregister(void *ptr, uint32_t device);
STANDIN_API int halHostUnregisterEx(void *ptr, uint32_t device, uint32_t flag);
STANDIN_API int halShmemCreateHandle(void *va, uint64_t size, char *name, uint32_t length);
STANDIN_API int halShmemDestroyHandle(const char *name);
STANDIN_API int halShmemOpenHandle(const char *name, void **va);
STANDIN_API int halShmemOpenHandleByDevId(uint32_t device, const char *name, void **va);
STANDIN_API int halShmemCloseHandle(void *va);
STANDIN_API int halMemPoolCreate(struct drv_pool pool, struct drv_pool_prop prop);
STANDIN_API int halMemPoolDestroy(struct drv_pool pool);
STANDIN_API int halDeviceClose(uint32_t device, const uint32_t *close_type);
STANDIN_API int halMemAgentClose(uint32_t device, uint32_t side);
STANDIN_API int drvDeviceClose(uint32_t device);
STANDIN_API int drvMemDeviceClose(uint32_t device);

/* Only in the v3 driver. */
STANDIN_API int halMemCreateInner(void **handle, uint64_t size, const struct drv_mem_prop *prop,
				  uint64_t flag);
STANDIN_API int halMemReleaseInner(void *handle);
STANDIN_API int halShmemOpenHandleV2(uint32_t device, const char *name, void **va, uint64_t flag);

/* libruntime.so */
STANDIN_API int rtMalloc(void **ptr, uint64_t size, uint32_t type, uint16_t module);
STANDIN_API int rtMallocCached(void **ptr, uint64_t size, uint32_t type, uint16_t module);
STANDIN_API int rtMemAlloc(void **ptr, uint64_t size, int policy, int advise,
			   const struct rt_config *config);
STANDIN_API int rtsMalloc(void **ptr, uint64_t size, int policy, int advise,
			  const struct rt_config *config);
STANDIN_API int rtFree(void *ptr);
STANDIN_API int rtFreeWithDevSync(void *ptr);
STANDIN_API int rtsFree(void *ptr);
STANDIN_API int rtMallocHost(void **ptr, uint64_t size, uint16_t module);
STANDIN_API int rtsMallocHost(void **ptr, uint64_t size, const struct rt_config *config);
STANDIN_API int rtFreeHost(void *ptr);
STANDIN_API int rtsFreeHost(void *ptr);
STANDIN_API int rtFreeHostWithDevSync(void *ptr);
STANDIN_API int rtMemAllocManaged(void **ptr, uint64_t size, uint32_t flag, uint16_t module);
STANDIN_API int rtMemFreeManaged(void *ptr);
STANDIN_API int rtDvppMalloc(void **ptr, uint64_t size, uint16_t module);
STANDIN_API int rtDvppMallocWithFlag(void **ptr, uint64_t size, uint32_t flag, uint16_t module);
STANDIN_API int rtDvppFree(void *ptr);
STANDIN_API int rtReserveMemAddress(void **va, uint64_t size, uint64_t align, void *hint,
				    uint64_t flags);
STANDIN_API int rtReleaseMemAddress(void *va);
STANDIN_API int rtsMemReserveAddress(void **va, uint64_t size, int policy, void *hint,
				     const struct rt_config *config);
STANDIN_API int rtsMemFreeAddress(void **va);
STANDIN_API int rtMallocPhysical(void **handle, uint64_t size, struct drv_mem_prop *prop,
				 uint64_t flags);
STANDIN_API int rtFreePhysical(void *handle);
STANDIN_API int rtsMemMallocPhysical(void **handle, uint64_t size, int policy,
				     const struct rt_config *config);
STANDIN_API int rtsMemFreePhysical(void **handle);
STANDIN_API int rtMapMem(void *va, uint64_t size, uint64_t offset, void *handle, uint64_t flags);
STANDIN_API int rtsMemMap(void *va, uint64_t size, uint64_t offset, void *handle, uint64_t flags);
STANDIN_API int rtMemMapNoAccess(void *va, uint64_t size, uint64_t offset, void *handle,
				 uint64_t flags);
STANDIN_API int rtUnmapMem(void *va);
STANDIN_API int rtsMemUnmap(void *va);
STANDIN_API int rtMemRetainAllocationHandle(void *va, void **handle);
STANDIN_API int rtMemExportToShareableHandle(void *handle, int type, uint64_t flags,
					     uint64_t *shareable);
STANDIN_API int rtMemExportToShareableHandleV2(void *handle, int type, uint64_t flags,
					       struct drv_share_blob *blob);
STANDIN_API int rtMemImportFromShareableHandle(uint64_t shareable, int32_t device, void **handle);
STANDIN_API int rtsMemImportFromShareableHandle(uint64_t shareable, int32_t device, void **handle);
STANDIN_API int rtMemImportFromShareableHandleV2(const struct drv_share_blob *blob, int type,
						 uint64_t flags, int32_t device, void **handle);
STANDIN_API int rtsHostRegister(void *ptr, uint64_t size, int type, void **device_ptr);
STANDIN_API int rtHostRegisterV2(void *ptr, uint64_t size, uint32_t flag);
STANDIN_API int rtsHostUnregister(void *ptr);
STANDIN_API int rtsIpcMemGetExportKey(void *ptr, uint64_t size, char *key, uint32_t length,
				      uint64_t flags);
STANDIN_API int rtsIpcMemImportByKey(void **ptr, const char *key, uint64_t flags);
STANDIN_API int rtsIpcMemClose(const char *key);
STANDIN_API int rtIpcSetMemoryName(void *ptr, uint64_t size, char *name, uint32_t length);
STANDIN_API int rtIpcOpenMemory(void **ptr, const char *name);
STANDIN_API int rtIpcCloseMemory(void *ptr);
STANDIN_API int rtIpcDestroyMemoryName(const char *name);
STANDIN_API int rtMemPoolCreate(void **pool, const struct rt_pool_props *props);
STANDIN_API int rtMemPoolDestroy(void *pool);
STANDIN_API int rtMemPoolMallocAsync(void **ptr, uint64_t size, void *pool, void *stream);
STANDIN_API int rtMemPoolFreeAsync(void *ptr, void *stream);
STANDIN_API int rtStreamSynchronize(void *stream);
STANDIN_API int rtSetDevice(int32_t device);
STANDIN_API int rtsSetDevice(int32_t device);
STANDIN_API int rtSetDefaultDeviceId(int32_t device);
STANDIN_API int rtDeviceReset(int32_t device);
STANDIN_API int rtsResetDevice(int32_t device);
STANDIN_API int rtDeviceResetForce(int32_t device);

/*
 * X(name, parameters, arguments). libacl_rt.so defines `name` as one jump to `name`Impl, which is
 * in libruntime.so.
 */
/* clang-format off */
#define ACL_FUNCTIONS(X) \
	X(aclInit, (const char *config), (config)) \
	X(aclFinalize, (void), ()) \
	X(aclrtSetDevice, (int32_t device), (device)) \
	X(aclrtResetDevice, (int32_t device), (device)) \
	X(aclrtResetDeviceForce, (int32_t device), (device)) \
	X(aclrtSynchronizeStream, (void *stream), (stream)) \
	X(aclrtMalloc, (void **ptr, uint64_t size, int policy), (ptr, size, policy)) \
	X(aclrtMallocAlign32, (void **ptr, uint64_t size, int policy), (ptr, size, policy)) \
	X(aclrtMallocCached, (void **ptr, uint64_t size, int policy), (ptr, size, policy)) \
	X(aclrtMallocWithCfg, \
	  (void **ptr, uint64_t size, int policy, const struct rt_config *config), \
	  (ptr, size, policy, config)) \
	X(aclrtMallocForTaskScheduler, \
	  (void **ptr, uint64_t size, int policy, const struct rt_config *config), \
	  (ptr, size, policy, config)) \
	X(aclrtFree, (void *ptr), (ptr)) \
	X(aclrtFreeWithDevSync, (void *ptr), (ptr)) \
	X(aclrtMallocHost, (void **ptr, uint64_t size), (ptr, size)) \
	X(aclrtMallocHostWithCfg, (void **ptr, uint64_t size, const struct rt_config *config), \
	  (ptr, size, config)) \
	X(aclrtFreeHost, (void *ptr), (ptr)) \
	X(aclrtFreeHostWithDevSync, (void *ptr), (ptr)) \
	X(aclrtMemAllocManaged, (void **ptr, uint64_t size, uint32_t flag), (ptr, size, flag)) \
	X(aclrtReserveMemAddress, \
	  (void **va, uint64_t size, uint64_t align, void *hint, uint64_t flags), \
	  (va, size, align, hint, flags)) \
	X(aclrtReleaseMemAddress, (void *va), (va)) \
	X(aclrtMallocPhysical, \
	  (void **handle, uint64_t size, const struct acl_physical_prop *prop, uint64_t flags), \
	  (handle, size, prop, flags)) \
	X(aclrtFreePhysical, (void *handle), (handle)) \
	X(aclrtMapMem, (void *va, uint64_t size, uint64_t offset, void *handle, uint64_t flags), \
	  (va, size, offset, handle, flags)) \
	X(aclrtMemMapNoAccess, \
	  (void *va, uint64_t size, uint64_t offset, void *handle, uint64_t flags), \
	  (va, size, offset, handle, flags)) \
	X(aclrtUnmapMem, (void *va), (va)) \
	X(aclrtMemRetainAllocationHandle, (void *va, void **handle), (va, handle)) \
	X(aclrtMemExportToShareableHandle, \
	  (void *handle, int type, uint64_t flags, uint64_t *shareable), \
	  (handle, type, flags, shareable)) \
	X(aclrtMemExportToShareableHandleV2, \
	  (void *handle, uint64_t flags, int type, struct drv_share_blob *blob), \
	  (handle, flags, type, blob)) \
	X(aclrtMemImportFromShareableHandle, (uint64_t shareable, int32_t device, void **handle), \
	  (shareable, device, handle)) \
	X(aclrtMemImportFromShareableHandleV2, \
	  (const struct drv_share_blob *blob, int type, uint64_t flags, void **handle), \
	  (blob, type, flags, handle)) \
	X(aclrtHostRegister, (void *ptr, uint64_t size, int type, void **device_ptr), \
	  (ptr, size, type, device_ptr)) \
	X(aclrtHostRegisterV2, (void *ptr, uint64_t size, uint32_t flag), (ptr, size, flag)) \
	X(aclrtHostUnregister, (void *ptr), (ptr)) \
	X(aclrtIpcMemGetExportKey, \
	  (void *ptr, uint64_t size, char *key, uint32_t length, uint64_t flags), \
	  (ptr, size, key, length, flags)) \
	X(aclrtIpcMemImportByKey, (void **ptr, const char *key, uint64_t flags), \
	  (ptr, key, flags)) \
	X(aclrtIpcMemClose, (const char *key), (key)) \
	X(aclrtMemPoolCreate, (void **pool, const struct rt_pool_props *props), (pool, props)) \
	X(aclrtMemPoolDestroy, (void *pool), (pool)) \
	X(aclrtMemPoolMallocAsync, (void **ptr, uint64_t size, void *pool, void *stream), \
	  (ptr, size, pool, stream)) \
	X(aclrtMemPoolFreeAsync, (void *ptr, void *stream), (ptr, stream))
/* clang-format on */

#define ACL_DECLARE(name, parameters, arguments) \
	STANDIN_API int name parameters;         \
	STANDIN_API int name##Impl parameters;
ACL_FUNCTIONS(ACL_DECLARE)

#ifdef __cplusplus
}
#endif

#endif
