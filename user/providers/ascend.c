/* Huawei Ascend: ACL on the runtime on the driver. The lowest layer that is mapped does the
 * counting; those above give a request its name and tell a real failure from a retry.
 */
#include "providers/ascend_decode.h"
#include "util/mem.h"

static const struct type acl_init_type = { .name = "ACL_INIT" };
static const struct type acl_fini_type = { .name = "ACL_FINI" };

enum {
	ACL,
	RUNTIME,
	DRIVER
};

static const struct probe_family allocs = STATUS_FAMILY(ALLOC, ascend_memory_keys, &hal_type, 0);
static const struct probe_family frees = STATUS_FAMILY(FREE, ascend_memory_keys, &hal_type, 0);
static const struct probe_family creates = STATUS_FAMILY(ALLOC, ascend_handles_keys, &hal_type, 0);
static const struct probe_family releases = STATUS_FAMILY(FREE, ascend_handles_keys, &hal_type, 0);
static const struct probe_family retains = STATUS_FAMILY(RETAIN, ascend_handles_keys, &hal_type, 0);
static const struct probe_family maps = STATUS_FAMILY(MAP, ascend_handles_keys, &hal_type, 0);
static const struct probe_family unmaps = STATUS_FAMILY(UNMAP, ascend_handles_keys, &hal_type, 0);
static const struct probe_family imports =
	STATUS_FAMILY(ALLOC, ascend_handles_keys, &ipc_import_type, OPERATION_SIZED_BY_MAP);
static const struct probe_family registers =
	STATUS_FAMILY(ALLOC, ascend_registered_keys, &host_registered_type, 0);
static const struct probe_family unregisters =
	STATUS_FAMILY(FREE, ascend_registered_keys, &host_registered_type, 0);
static const struct probe_family ipc_opens =
	STATUS_FAMILY(ALLOC, ascend_ipc_keys, &ipc_import_type, OPERATION_REOPENS);
static const struct probe_family ipc_closes =
	STATUS_FAMILY(FREE, ascend_ipc_keys, &ipc_import_type, 0);
static const struct probe_family pool_allocs =
	STATUS_FAMILY(ALLOC, ascend_memory_keys, &hal_type, 0);
static const struct probe_family pool_frees =
	STATUS_FAMILY(FREE, ascend_memory_keys, &hal_type, OPERATION_QUEUES);
static const struct probe_family pool_devices =
	STATUS_FAMILY(NOTE_DEVICE, ascend_memory_keys, &hal_type, 0);
static const struct probe_family pool_creates =
	STATUS_FAMILY(OPEN_GROUP, ascend_memory_keys, &hal_type, 0);
static const struct probe_family pool_destroys =
	STATUS_FAMILY(CLOSE_GROUP, ascend_memory_keys, &hal_type, 0);
static const struct probe_family closes =
	STATUS_FAMILY(CLOSE_DEVICE, ascend_memory_keys, &hal_type, 0);
static const struct probe_family infos = STATUS_FAMILY(NONE, ascend_memory_keys, &hal_type, 0);
static const struct probe_family inits =
	STATUS_FAMILY(SYSTEM, ascend_memory_keys, &acl_init_type, 0);
static const struct probe_family finis =
	STATUS_FAMILY(SYSTEM, ascend_memory_keys, &acl_fini_type, 0);

/* clang-format off */

#define HAL(symbol, family, meaning, ...) \
	{ #symbol, &(family), DRIVER, RETURN_ALL_SITES, { __VA_ARGS__ }, .describe = (meaning) }
/* The public function always calls its Inner twin, which msMemScope's hook calls directly. */
#define HAL_INNER(symbol, family, meaning, ...) \
	{ #symbol "Inner", &(family), DRIVER, RETURN_ALL_SITES, { __VA_ARGS__ }, (meaning), \
	  .name = #symbol }, \
	{ #symbol, &(family), DRIVER, RETURN_ALL_SITES, { __VA_ARGS__ }, (meaning), \
	  .unless = #symbol "Inner" }
#define RT(symbol, family, meaning, ...) \
	{ #symbol, &(family), RUNTIME, RETURN_SITES, { __VA_ARGS__ }, .describe = (meaning) }
/* Most ACL calls are one jump and have no return. */
#define ACLRT(symbol, family, meaning, ...) \
	{ #symbol, &(family), ACL, RETURN_SITES, { __VA_ARGS__ }, (meaning), .flags = ROW_TOP_LAYER }
/* With no runtime call under it, the result has to come from the function that ACL jumps to. */
#define ACL_ALONE(symbol, family) \
	ACLRT(symbol, family, NULL, NO_OPERAND), \
	{ #symbol "Impl", &(family), RUNTIME, RETURN_SITES, .name = #symbol }

#define ON_DEVICE(n) NO_OPERAND, NO_OPERAND, ARG(n)

static const struct probe_row rows[] = {
	HAL_INNER(halMemAlloc, allocs, ascend_by_flag, OUT(0), ARG(1), ARG(2)),
	RT(rtMalloc, allocs, ascend_runtime_device, OUT(0), ARG(1), ARG(3)),
	RT(rtMallocCached, allocs, ascend_runtime_device, OUT(0), ARG(1), ARG(3)),
	RT(rtMemAlloc, allocs, ascend_runtime_device, OUT(0), ARG(1)),
	RT(rtsMalloc, allocs, ascend_runtime_device, OUT(0), ARG(1)),
	RT(rtMallocHost, allocs, ascend_runtime_host, OUT(0), ARG(1), ARG(2)),
	RT(rtsMallocHost, allocs, ascend_runtime_host, OUT(0), ARG(1)),
	RT(rtMemAllocManaged, allocs, ascend_runtime_managed, OUT(0), ARG(1), ARG(3)),
	RT(rtDvppMallocWithFlag, allocs, ascend_runtime_dvpp, OUT(0), ARG(1), ARG(3)),
	RT(rtDvppMalloc, allocs, ascend_runtime_dvpp, OUT(0), ARG(1), ARG(2)),
	ACLRT(aclrtMalloc, allocs, ascend_runtime_device, OUT(0), ARG(1)),
	ACLRT(aclrtMallocAlign32, allocs, ascend_runtime_device, OUT(0), ARG(1)),
	ACLRT(aclrtMallocCached, allocs, ascend_runtime_device, OUT(0), ARG(1)),
	ACLRT(aclrtMallocWithCfg, allocs, ascend_runtime_device, OUT(0), ARG(1)),
	ACLRT(aclrtMallocForTaskScheduler, allocs, ascend_runtime_device, OUT(0), ARG(1)),
	ACLRT(aclrtMallocHost, allocs, ascend_runtime_host, OUT(0), ARG(1)),
	ACLRT(aclrtMallocHostWithCfg, allocs, ascend_runtime_host, OUT(0), ARG(1)),
	ACLRT(aclrtMemAllocManaged, allocs, ascend_runtime_managed, OUT(0), ARG(1)),

	HAL_INNER(halMemFree, frees, NULL, ARG(0)),
	RT(rtFree, frees, NULL, ARG(0)),
	RT(rtFreeWithDevSync, frees, NULL, ARG(0)),
	RT(rtsFree, frees, NULL, ARG(0)),
	RT(rtFreeHost, frees, NULL, ARG(0)),
	RT(rtFreeHostWithDevSync, frees, NULL, ARG(0)),
	RT(rtsFreeHost, frees, NULL, ARG(0)),
	RT(rtMemFreeManaged, frees, NULL, ARG(0)),
	RT(rtDvppFree, frees, NULL, ARG(0)),
	ACLRT(aclrtFree, frees, NULL, ARG(0)),
	ACLRT(aclrtFreeWithDevSync, frees, NULL, ARG(0)),
	ACLRT(aclrtFreeHost, frees, NULL, ARG(0)),
	ACLRT(aclrtFreeHostWithDevSync, frees, NULL, ARG(0)),

	HAL_INNER(halMemCreate, creates, ascend_physical, OUT(0), ARG(1), FIELD(2, 0), FIELD(2, 8)),
	RT(rtMallocPhysical, creates, ascend_runtime_physical, OUT(0), ARG(1), FIELD(2, 0),
	   FIELD(2, 8)),
	RT(rtsMemMallocPhysical, creates, ascend_runtime_physical, OUT(0), ARG(1)),
	ACLRT(aclrtMallocPhysical, creates, ascend_runtime_physical, OUT(0), ARG(1)),

	HAL_INNER(halMemRelease, releases, NULL, ARG(0)),
	RT(rtFreePhysical, releases, NULL, ARG(0)),
	RT(rtsMemFreePhysical, releases, NULL, IN(0, 0)),
	ACLRT(aclrtFreePhysical, releases, NULL, ARG(0)),

	HAL(halMemRetainAllocationHandle, retains, NULL, OUT(0)),
	RT(rtMemRetainAllocationHandle, retains, NULL, OUT(1)),
	ACLRT(aclrtMemRetainAllocationHandle, retains, NULL, OUT(1)),

	HAL(halMemMap, maps, ascend_mapping, ARG(0), ARG(1), ARG(3)),
	RT(rtMapMem, maps, ascend_mapping, ARG(0), ARG(1), ARG(3)),
	RT(rtsMemMap, maps, ascend_mapping, ARG(0), ARG(1), ARG(3)),
	RT(rtMemMapNoAccess, maps, ascend_mapping, ARG(0), ARG(1), ARG(3)),
	ACLRT(aclrtMapMem, maps, ascend_mapping, ARG(0), ARG(1), ARG(3)),
	ACLRT(aclrtMemMapNoAccess, maps, ascend_mapping, ARG(0), ARG(1), ARG(3)),

	/* The 910B's finds the handle by retaining it, and then releases it again. */
	{ "halMemUnmap", &unmaps, DRIVER, RETURN_ALL_SITES, { ARG(0) }, .flags = ROW_HIDES_INNER },
	RT(rtUnmapMem, unmaps, NULL, ARG(0)),
	RT(rtsMemUnmap, unmaps, NULL, ARG(0)),
	ACLRT(aclrtUnmapMem, unmaps, NULL, ARG(0)),

	HAL(halMemImportFromShareableHandle, imports, ascend_imported_handle, OUT(2), NO_OPERAND,
	    ARG(1)),
	HAL(halMemImportFromShareableHandleV2, imports, ascend_imported_handle, OUT(3), NO_OPERAND,
	    ARG(2)),
	RT(rtMemImportFromShareableHandle, imports, ascend_runtime_imported_handle, OUT(2)),
	RT(rtMemImportFromShareableHandleV2, imports, ascend_runtime_imported_handle, OUT(4)),
	ACLRT(aclrtMemImportFromShareableHandle, imports, ascend_runtime_imported_handle, OUT(2)),
	ACLRT(aclrtMemImportFromShareableHandleV2, imports, ascend_runtime_imported_handle, OUT(3)),

	HAL(halHostRegister, registers, ascend_registered, ARG(0), ARG(1), ARG(3), ARG(2)),
	RT(rtsHostRegister, registers, ascend_runtime_registered, ARG(0), ARG(1)),
	RT(rtHostRegisterV2, registers, ascend_runtime_registered, ARG(0), ARG(1)),
	ACLRT(aclrtHostRegister, registers, ascend_runtime_registered, ARG(0), ARG(1)),
	ACLRT(aclrtHostRegisterV2, registers, ascend_runtime_registered, ARG(0), ARG(1)),

	HAL(halHostUnregisterEx, unregisters, ascend_registered, ARG(0), NO_OPERAND, ARG(1), ARG(2)),
	HAL(halHostUnregister, unregisters, ascend_registered, ARG(0), NO_OPERAND, ARG(1)),
	RT(rtsHostUnregister, unregisters, NULL, ARG(0)),
	ACLRT(aclrtHostUnregister, unregisters, NULL, ARG(0)),

	/* The runtime closes an import by its key, so only the driver can pair the two. */
	HAL(halShmemOpenHandleV2, ipc_opens, ascend_imported, OUT(2), NO_OPERAND, ARG(0)),
	HAL(halShmemOpenHandleByDevId, ipc_opens, ascend_imported, OUT(2), NO_OPERAND, ARG(0)),
	HAL(halShmemOpenHandle, ipc_opens, ascend_imported, OUT(1), NO_OPERAND, NO_OPERAND, ARG(0)),
	RT(rtsIpcMemImportByKey, ipc_opens, ascend_name_only, NO_OPERAND),
	RT(rtIpcOpenMemory, ipc_opens, ascend_name_only, NO_OPERAND),
	ACLRT(aclrtIpcMemImportByKey, ipc_opens, ascend_name_only, NO_OPERAND),

	HAL(halShmemCloseHandle, ipc_closes, NULL, ARG(0)),
	RT(rtsIpcMemClose, ipc_closes, ascend_name_only, NO_OPERAND),
	RT(rtIpcCloseMemory, ipc_closes, ascend_name_only, NO_OPERAND),
	ACLRT(aclrtIpcMemClose, ipc_closes, ascend_name_only, NO_OPERAND),

	/* The runtime carves these blocks out itself, so the driver sees only the pool. */
	HAL(halMemPoolCreate, pool_devices, ascend_device, ON_DEVICE(1)),
	RT(rtMemPoolCreate, pool_creates, ascend_pool, OUT(0)),
	RT(rtMemPoolDestroy, pool_destroys, ascend_pool, ARG(0)),
	ACLRT(aclrtMemPoolDestroy, pool_destroys, ascend_pool, ARG(0)),
	{ "rtMemPoolMallocAsync", &pool_allocs, RUNTIME, RETURN_SITES, { OUT(0), ARG(1), ARG(2) },
	  ascend_pool_block, .sampling = SAMPLE_ALWAYS },
	ACLRT(aclrtMemPoolMallocAsync, pool_allocs, ascend_pool_block, OUT(0), ARG(1), ARG(2)),
	RT(rtMemPoolFreeAsync, pool_frees, NULL, ARG(0)),
	ACLRT(aclrtMemPoolFreeAsync, pool_frees, NULL, ARG(0)),

	HAL(halDeviceClose, closes, ascend_closed_device, ON_DEVICE(0), IN(1, 0)),
	HAL(halMemAgentClose, closes, ascend_device, ON_DEVICE(0)),
	HAL(drvMemDeviceClose, closes, ascend_device, ON_DEVICE(0)),

	{ "halMemGetInfo", &infos, DRIVER, RETURN_ALL_SITES, { ARG(0), ARG(1), ARG(2) },
	  .reads = READS(COPY_BYTES(FROM_OPERAND(2), 0, struct ascend_memory_info, sizes)),
	  .take = ascend_take_memory_info },

	ACL_ALONE(aclInit, inits),
	ACL_ALONE(aclFinalize, finis),
	ACL_ALONE(aclFinalizeReference, finis),
};

/* clang-format on */

const struct provider ascend_provider = {
	"ascend",
	rows,
	ARRAY_SIZE(rows),
	"Ascend's driver, runtime and ACL",
	.driver = &ascend_driver,
	.is_accelerator = true,
	.types = TYPES(&hal_type, &host_pinned_type, &host_registered_type, &ipc_import_type,
		       &acl_init_type, &acl_fini_type),
	.plumbing = PLUMBING("libascend*", "libruntime*", "libacl*", "halMem*", "rtMalloc*",
			     "aclrtMalloc*"),
};
