/* The acl*Impl functions of libruntime.so: argument checks and padding over the rt* calls. */
#include <atomic>

#include "chip.h"

namespace {

std::atomic<bool> initialized;

/* Gives each function a frame and a return site, as the real error logging does. */
int logged(int err)
{
	STANDIN_KEEP_FRAME();
	return err;
}

/* The 910B's padding. */
uint64_t padded(uint64_t size, int policy)
{
	return round_up(size, 32) + (policy >= POLICY_GIANT_ONLY ? 0 : 32);
}

/* Here every P2P policy short of 1 GiB asks for normal pages. */
uint32_t type_of(int policy)
{
	if (policy == POLICY_HUGE_FIRST_P2P || policy == POLICY_HUGE_ONLY_P2P)
		policy = POLICY_NORMAL_ONLY_P2P;
	return RT_TYPE_POLICY(policy & 7);
}

} // namespace

int aclInitImpl(const char *config)
{
	the_chip();
	return initialized.exchange(true) ? ACL_REPEATED_INIT : 0;
}

int aclFinalizeImpl()
{
	return initialized.exchange(false) ? 0 : ACL_REPEATED_FINALIZE;
}

int aclrtSetDeviceImpl(int32_t device)
{
	return logged(rtSetDevice(device));
}

int aclrtResetDeviceImpl(int32_t device)
{
	return logged(rtDeviceReset(device));
}

int aclrtResetDeviceForceImpl(int32_t device)
{
	return logged(rtDeviceResetForce(device));
}

int aclrtSynchronizeStreamImpl(void *stream)
{
	return logged(rtStreamSynchronize(stream));
}

int aclrtMallocImpl(void **ptr, uint64_t size, int policy)
{
	if (!ptr || !size)
		return ACL_BAD_PARAMETER;
	return logged(rtMalloc(ptr, padded(size, policy), type_of(policy), MODULE_APP));
}

int aclrtMallocAlign32Impl(void **ptr, uint64_t size, int policy)
{
	if (!ptr || !size)
		return ACL_BAD_PARAMETER;
	return logged(rtMalloc(ptr, round_up(size, 32), type_of(policy), MODULE_APP));
}

int aclrtMallocCachedImpl(void **ptr, uint64_t size, int policy)
{
	if (!ptr || !size)
		return ACL_BAD_PARAMETER;
	return logged(rtMallocCached(ptr, padded(size, policy), type_of(policy), MODULE_APP));
}

int aclrtMallocWithCfgImpl(void **ptr, uint64_t size, int policy, const rt_config *config)
{
	if (!ptr || !size)
		return ACL_BAD_PARAMETER;
	return logged(rtsMalloc(ptr, size, policy, 0, config));
}

int aclrtMallocForTaskSchedulerImpl(void **ptr, uint64_t size, int policy, const rt_config *config)
{
	if (!ptr || !size)
		return ACL_BAD_PARAMETER;
	return logged(rtsMalloc(ptr, size, policy, 0, config));
}

int aclrtFreeImpl(void *ptr)
{
	if (!ptr)
		return ACL_BAD_PARAMETER;
	return logged(rtFree(ptr));
}

int aclrtFreeWithDevSyncImpl(void *ptr)
{
	if (!ptr)
		return ACL_BAD_PARAMETER;
	return logged(rtFreeWithDevSync(ptr));
}

int aclrtMallocHostImpl(void **ptr, uint64_t size)
{
	if (!ptr || !size)
		return ACL_BAD_PARAMETER;
	return logged(rtMallocHost(ptr, size, MODULE_APP));
}

int aclrtMallocHostWithCfgImpl(void **ptr, uint64_t size, const rt_config *config)
{
	if (!ptr || !size)
		return ACL_BAD_PARAMETER;
	return logged(rtsMallocHost(ptr, size, config));
}

int aclrtFreeHostImpl(void *ptr)
{
	if (!ptr)
		return ACL_BAD_PARAMETER;
	return logged(rtFreeHost(ptr));
}

int aclrtFreeHostWithDevSyncImpl(void *ptr)
{
	if (!ptr)
		return ACL_BAD_PARAMETER;
	return logged(rtFreeHostWithDevSync(ptr));
}

int aclrtMemAllocManagedImpl(void **ptr, uint64_t size, uint32_t flag)
{
	if (!ptr || !size)
		return ACL_BAD_PARAMETER;
	return logged(rtMemAllocManaged(ptr, size, flag, MODULE_APP));
}

int aclrtReserveMemAddressImpl(void **va, uint64_t size, uint64_t align, void *hint, uint64_t flags)
{
	return logged(rtReserveMemAddress(va, size, align, hint, flags));
}

int aclrtReleaseMemAddressImpl(void *va)
{
	return logged(rtReleaseMemAddress(va));
}

int aclrtMallocPhysicalImpl(void **handle, uint64_t size, const acl_physical_prop *prop,
			    uint64_t flags)
{
	drv_mem_prop request = {
		prop->location_type, prop->location_id, MODULE_APP, prop->page_type, 0, 0
	};

	if (!handle || !size)
		return ACL_BAD_PARAMETER;
	return logged(rtMallocPhysical(handle, size, &request, flags));
}

int aclrtFreePhysicalImpl(void *handle)
{
	return logged(rtFreePhysical(handle));
}

int aclrtMapMemImpl(void *va, uint64_t size, uint64_t offset, void *handle, uint64_t flags)
{
	return logged(rtMapMem(va, size, offset, handle, flags));
}

int aclrtMemMapNoAccessImpl(void *va, uint64_t size, uint64_t offset, void *handle, uint64_t flags)
{
	return logged(rtMemMapNoAccess(va, size, offset, handle, flags));
}

int aclrtUnmapMemImpl(void *va)
{
	return logged(rtUnmapMem(va));
}

int aclrtMemRetainAllocationHandleImpl(void *va, void **handle)
{
	return logged(rtMemRetainAllocationHandle(va, handle));
}

int aclrtMemExportToShareableHandleImpl(void *handle, int type, uint64_t flags, uint64_t *shareable)
{
	return logged(rtMemExportToShareableHandle(handle, type, flags, shareable));
}

int aclrtMemExportToShareableHandleV2Impl(void *handle, uint64_t flags, int type,
					  drv_share_blob *blob)
{
	return logged(rtMemExportToShareableHandleV2(handle, type, flags, blob));
}

int aclrtMemImportFromShareableHandleImpl(uint64_t shareable, int32_t device, void **handle)
{
	return logged(rtMemImportFromShareableHandle(shareable, device, handle));
}

int aclrtMemImportFromShareableHandleV2Impl(const drv_share_blob *blob, int type, uint64_t flags,
					    void **handle)
{
	return logged(rtMemImportFromShareableHandleV2(blob, type, flags,
						       the_chip().current_device(), handle));
}

int aclrtHostRegisterImpl(void *ptr, uint64_t size, int type, void **device_ptr)
{
	return logged(rtsHostRegister(ptr, size, type, device_ptr));
}

int aclrtHostRegisterV2Impl(void *ptr, uint64_t size, uint32_t flag)
{
	return logged(rtHostRegisterV2(ptr, size, flag));
}

int aclrtHostUnregisterImpl(void *ptr)
{
	return logged(rtsHostUnregister(ptr));
}

int aclrtIpcMemGetExportKeyImpl(void *ptr, uint64_t size, char *key, uint32_t length,
				uint64_t flags)
{
	return logged(rtsIpcMemGetExportKey(ptr, size, key, length, flags));
}

int aclrtIpcMemImportByKeyImpl(void **ptr, const char *key, uint64_t flags)
{
	return logged(rtsIpcMemImportByKey(ptr, key, flags));
}

int aclrtIpcMemCloseImpl(const char *key)
{
	return logged(rtsIpcMemClose(key));
}

int aclrtMemPoolCreateImpl(void **pool, const rt_pool_props *props)
{
	return logged(rtMemPoolCreate(pool, props));
}

int aclrtMemPoolDestroyImpl(void *pool)
{
	return logged(rtMemPoolDestroy(pool));
}

int aclrtMemPoolMallocAsyncImpl(void **ptr, uint64_t size, void *pool, void *stream)
{
	if (!ptr || !size)
		return ACL_BAD_PARAMETER;
	return logged(rtMemPoolMallocAsync(ptr, size, pool, stream));
}

int aclrtMemPoolFreeAsyncImpl(void *ptr, void *stream)
{
	if (!ptr)
		return ACL_BAD_PARAMETER;
	return logged(rtMemPoolFreeAsync(ptr, stream));
}
