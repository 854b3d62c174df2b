/* The rt* and rts* entry points of libruntime.so. Which one calls which follows the real library.
 */
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>

#include "chip.h"

namespace {

const chip *load_chip()
{
	void *library = dlopen("libruntime_v100.so", RTLD_NOW);
	void *construct = library ? dlsym(library, "ConstructRuntimeImpl") : nullptr;

	if (!construct) {
		fprintf(stderr, "libruntime.so: %s\n", dlerror());
		abort();
	}
	return reinterpret_cast<decltype(&ConstructRuntimeImpl)>(construct)();
}

STANDIN_FRAME int external_code(int chip_code)
{
	switch (chip_code) {
	case CHIP_NO_CONTEXT:
		return RT_NO_CONTEXT;
	case DRV_OUT_OF_MEMORY:
		return RT_OUT_OF_MEMORY;
	case DRV_BAD_DEVICE:
		return RT_BAD_DEVICE;
	case DRV_BAD_VALUE:
	case DRV_BAD_PARAMETER:
		return RT_BAD_PARAMETER;
	case DRV_UNSUPPORTED:
		return RT_UNSUPPORTED;
	default:
		return RT_DRIVER_ERROR;
	}
}

/* As in the real library, an entry point returns by itself only when it has succeeded. Its error
 * path ends in a jump to a function that has no symbol, and that all of them share.
 */
__attribute__((always_inline)) inline int to_runtime(int chip_code)
{
	if (__builtin_expect(chip_code != 0, 0))
		return external_code(chip_code);
	return 0;
}

int policy_of(uint32_t type)
{
	for (int policy = POLICY_HUGE_FIRST; policy <= POLICY_GIANT_ONLY_P2P; policy++)
		if (type & RT_TYPE_POLICY(policy))
			return policy;
	return POLICY_HUGE_FIRST;
}

uint16_t valid_module(uint64_t module)
{
	return module > 255 ? static_cast<uint64_t>(MODULE_APP) : module;
}

uint64_t attribute(const rt_config *config, uint32_t id, uint64_t fallback)
{
	for (size_t i = 0; config && i < config->count; i++)
		if (config->attrs[i].id == id)
			return config->attrs[i].value;
	return fallback;
}

} // namespace

STANDIN_FRAME const chip &the_chip()
{
	static const chip *const loaded = load_chip();

	return *loaded;
}

int rtMalloc(void **ptr, uint64_t size, uint32_t type, uint16_t module)
{
	return to_runtime(
		the_chip().alloc_device(ptr, size, policy_of(type), valid_module(module), 2));
}

int rtMallocCached(void **ptr, uint64_t size, uint32_t type, uint16_t module)
{
	return to_runtime(
		the_chip().alloc_device(ptr, size, policy_of(type), valid_module(module), 1));
}

int rtMemAlloc(void **ptr, uint64_t size, int policy, int advise, const rt_config *config)
{
	uint16_t module = valid_module(attribute(config, RT_ATTR_MODULE, MODULE_APP));

	return to_runtime(the_chip().alloc_device(ptr, size, policy, module, 1));
}

int rtsMalloc(void **ptr, uint64_t size, int policy, int advise, const rt_config *config)
{
	return rtMemAlloc(ptr, size, policy, advise, config);
}

int rtFree(void *ptr)
{
	return to_runtime(the_chip().free(ptr));
}

int rtFreeWithDevSync(void *ptr)
{
	int err = the_chip().synchronize();

	return err ? to_runtime(err) : rtFree(ptr);
}

int rtsFree(void *ptr)
{
	return to_runtime(the_chip().free(ptr));
}

int rtMallocHost(void **ptr, uint64_t size, uint16_t module)
{
	return to_runtime(the_chip().alloc_space(ptr, size, SPACE_HOST, valid_module(module)));
}

int rtsMallocHost(void **ptr, uint64_t size, const rt_config *config)
{
	uint32_t space = attribute(config, RT_ATTR_VA_FLAG, 0) ? SPACE_HOST_UVA : SPACE_HOST;
	uint16_t module = valid_module(attribute(config, RT_ATTR_MODULE, MODULE_RUNTIME));

	return to_runtime(the_chip().alloc_space(ptr, size, space, module));
}

int rtFreeHost(void *ptr)
{
	return to_runtime(the_chip().free(ptr));
}

int rtsFreeHost(void *ptr)
{
	return rtFreeHost(ptr);
}

int rtFreeHostWithDevSync(void *ptr)
{
	int err = the_chip().synchronize();

	return err ? to_runtime(err) : rtFreeHost(ptr);
}

int rtMemAllocManaged(void **ptr, uint64_t size, uint32_t flag, uint16_t module)
{
	uint32_t space = flag == RT_MANAGED_UVM ? SPACE_UVM : SPACE_SVM;

	return to_runtime(the_chip().alloc_space(ptr, size, space, valid_module(module)));
}

int rtMemFreeManaged(void *ptr)
{
	return to_runtime(the_chip().free(ptr));
}

int rtDvppMalloc(void **ptr, uint64_t size, uint16_t module)
{
	return rtDvppMallocWithFlag(ptr, size, 0, module);
}

int rtDvppMallocWithFlag(void **ptr, uint64_t size, uint32_t flag, uint16_t module)
{
	return to_runtime(the_chip().alloc_space(ptr, size, SPACE_DVPP, valid_module(module)));
}

int rtDvppFree(void *ptr)
{
	return to_runtime(the_chip().free(ptr));
}

int rtReserveMemAddress(void **va, uint64_t size, uint64_t align, void *hint, uint64_t flags)
{
	return to_runtime(the_chip().reserve(va, size));
}

int rtReleaseMemAddress(void *va)
{
	return to_runtime(the_chip().unreserve(va));
}

int rtsMemReserveAddress(void **va, uint64_t size, int policy, void *hint, const rt_config *config)
{
	return to_runtime(the_chip().reserve(va, size));
}

int rtsMemFreeAddress(void **va)
{
	return to_runtime(the_chip().unreserve(*va));
}

int rtMallocPhysical(void **handle, uint64_t size, drv_mem_prop *prop, uint64_t flags)
{
	return to_runtime(the_chip().create(handle, size, prop));
}

int rtFreePhysical(void *handle)
{
	return to_runtime(the_chip().release(handle));
}

int rtsMemMallocPhysical(void **handle, uint64_t size, int policy, const rt_config *config)
{
	drv_mem_prop prop = {};

	prop.side = SIDE_DEVICE;
	prop.device = attribute(config, RT_ATTR_DEVICE, the_chip().current_device());
	prop.module = valid_module(attribute(config, RT_ATTR_MODULE, MODULE_APP));
	prop.page_type = policy == POLICY_NORMAL_ONLY ? PAGES_NORMAL : PAGES_HUGE;
	return to_runtime(the_chip().create(handle, size, &prop));
}

int rtsMemFreePhysical(void **handle)
{
	return to_runtime(the_chip().release(*handle));
}

int rtMapMem(void *va, uint64_t size, uint64_t offset, void *handle, uint64_t flags)
{
	return to_runtime(the_chip().map(va, size, offset, handle));
}

int rtsMemMap(void *va, uint64_t size, uint64_t offset, void *handle, uint64_t flags)
{
	return rtMapMem(va, size, offset, handle, flags);
}

int rtMemMapNoAccess(void *va, uint64_t size, uint64_t offset, void *handle, uint64_t flags)
{
	return to_runtime(the_chip().map(va, size, offset, handle));
}

int rtUnmapMem(void *va)
{
	return to_runtime(the_chip().unmap(va));
}

int rtsMemUnmap(void *va)
{
	return rtUnmapMem(va);
}

int rtMemRetainAllocationHandle(void *va, void **handle)
{
	return to_runtime(the_chip().retain(va, handle));
}

int rtMemExportToShareableHandle(void *handle, int type, uint64_t flags, uint64_t *shareable)
{
	return to_runtime(the_chip().export_handle(handle, shareable));
}

int rtMemExportToShareableHandleV2(void *handle, int type, uint64_t flags, drv_share_blob *blob)
{
	return to_runtime(the_chip().export_blob(handle, blob));
}

int rtMemImportFromShareableHandle(uint64_t shareable, int32_t device, void **handle)
{
	return to_runtime(the_chip().import_handle(shareable, device, handle));
}

int rtsMemImportFromShareableHandle(uint64_t shareable, int32_t device, void **handle)
{
	return rtMemImportFromShareableHandle(shareable, device, handle);
}

int rtMemImportFromShareableHandleV2(const drv_share_blob *blob, int type, uint64_t flags,
				     int32_t device, void **handle)
{
	return to_runtime(the_chip().import_blob(blob, device, handle));
}

int rtsHostRegister(void *ptr, uint64_t size, int type, void **device_ptr)
{
	return to_runtime(the_chip().host_register(ptr, size, type, device_ptr));
}

/* Like a driver with no pin support: a pinned-only request goes no further. */
int rtHostRegisterV2(void *ptr, uint64_t size, uint32_t flag)
{
	void *device_ptr = nullptr;

	if (flag == RT_REGISTER_PINNED)
		return 0;
	return to_runtime(the_chip().host_register(ptr, size, 0, &device_ptr));
}

int rtsHostUnregister(void *ptr)
{
	return to_runtime(the_chip().host_unregister(ptr));
}

int rtsIpcMemGetExportKey(void *ptr, uint64_t size, char *key, uint32_t length, uint64_t flags)
{
	return to_runtime(the_chip().ipc_export(ptr, size, key, length));
}

int rtsIpcMemImportByKey(void **ptr, const char *key, uint64_t flags)
{
	return to_runtime(the_chip().ipc_open(ptr, key));
}

int rtsIpcMemClose(const char *key)
{
	return to_runtime(the_chip().ipc_close_name(key));
}

int rtIpcSetMemoryName(void *ptr, uint64_t size, char *name, uint32_t length)
{
	return to_runtime(the_chip().ipc_export(ptr, size, name, length));
}

int rtIpcOpenMemory(void **ptr, const char *name)
{
	return to_runtime(the_chip().ipc_open(ptr, name));
}

int rtIpcCloseMemory(void *ptr)
{
	return to_runtime(the_chip().ipc_close(ptr));
}

int rtIpcDestroyMemoryName(const char *name)
{
	return to_runtime(the_chip().ipc_close_name(name));
}

int rtMemPoolCreate(void **pool, const rt_pool_props *props)
{
	return to_runtime(the_chip().pool_create(pool, props));
}

int rtMemPoolDestroy(void *pool)
{
	return to_runtime(the_chip().pool_destroy(pool));
}

int rtMemPoolMallocAsync(void **ptr, uint64_t size, void *pool, void *stream)
{
	return to_runtime(the_chip().pool_alloc(ptr, size, pool));
}

int rtMemPoolFreeAsync(void *ptr, void *stream)
{
	return to_runtime(the_chip().pool_free(ptr));
}

int rtStreamSynchronize(void *stream)
{
	return to_runtime(the_chip().synchronize());
}

int rtSetDevice(int32_t device)
{
	return to_runtime(the_chip().set_device(device));
}

int rtSetDefaultDeviceId(int32_t device)
{
	the_chip().set_default_device(device);
	return 0;
}

int rtsSetDevice(int32_t device)
{
	return rtSetDevice(device);
}

int rtDeviceReset(int32_t device)
{
	return to_runtime(the_chip().reset_device(device));
}

int rtsResetDevice(int32_t device)
{
	return rtDeviceReset(device);
}

int rtDeviceResetForce(int32_t device)
{
	return to_runtime(the_chip().reset_device(device));
}
