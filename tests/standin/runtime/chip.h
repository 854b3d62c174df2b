/* The interface between libruntime.so and the per-chip library, which alone calls the driver. */
#ifndef STANDIN_CHIP_H
#define STANDIN_CHIP_H

#include "../ascend.h"

constexpr int CHIP_NO_CONTEXT = 0x07070001;

/* Devices are user ids. Results are the driver's codes, or the one above. */
struct chip {
	int (*set_device)(int32_t device);
	void (*set_default_device)(int32_t device);
	int (*reset_device)(int32_t device);
	int32_t (*current_device)();
	int (*alloc_device)(void **ptr, uint64_t size, int policy, uint16_t module, int rounds);
	int (*alloc_space)(void **ptr, uint64_t size, uint32_t space, uint16_t module);
	int (*free)(void *ptr);
	int (*reserve)(void **va, uint64_t size);
	int (*unreserve)(void *va);
	int (*create)(void **handle, uint64_t size, drv_mem_prop *prop);
	int (*release)(void *handle);
	int (*map)(void *va, uint64_t size, uint64_t offset, void *handle);
	int (*unmap)(void *va);
	int (*retain)(void *va, void **handle);
	int (*export_handle)(void *handle, uint64_t *shareable);
	int (*export_blob)(void *handle, drv_share_blob *blob);
	int (*import_handle)(uint64_t shareable, int32_t device, void **handle);
	int (*import_blob)(const drv_share_blob *blob, int32_t device, void **handle);
	int (*host_register)(void *ptr, uint64_t size, uint32_t flag, void **device_ptr);
	int (*host_unregister)(void *ptr);
	int (*ipc_export)(void *ptr, uint64_t size, char *name, uint32_t length);
	int (*ipc_open)(void **ptr, const char *name);
	int (*ipc_close)(void *ptr);
	int (*ipc_close_name)(const char *name);
	int (*pool_create)(void **pool, const rt_pool_props *props);
	int (*pool_destroy)(void *pool);
	int (*pool_alloc)(void **ptr, uint64_t size, void *pool);
	int (*pool_free)(void *ptr);
	int (*synchronize)();
};

/* The only export of libruntime_v100.so. */
extern "C" STANDIN_API const chip *ConstructRuntimeImpl();

/* In libruntime.so: loads the per-chip library on first use. */
const chip &the_chip();

#endif
