/* libruntime_v100.so: turns runtime requests into driver calls, with the real retries. */
#include "chip.h"

#include <array>
#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "../hooks.h"

namespace {

constexpr int32_t device_count = 8;
constexpr uint32_t no_device = HAL_DEVICE_MASK;
constexpr uint64_t pool_unit = 2 * MIB;

/* What the runtime allocates for itself when a device is first set. */
struct context {
	void *device_pool;
	void *host_word;
};

struct pool {
	drv_pool id;
	char *va;
	uint64_t size;
};

struct state {
	std::mutex lock;
	std::array<context, device_count> contexts{};
	std::map<std::string, void *> ipc_names;
	std::map<char *, uint64_t> pool_blocks;
	std::vector<void *> deferred_frees;
};

using guard = std::lock_guard<std::mutex>;

state &shared()
{
	static state instance;

	return instance;
}

/* A thread that has never set a device works on device 0, which spares most tests that call. */
enum class binding {
	unset,
	set,
	reset
};

std::atomic<int32_t> default_device{ -1 };
thread_local binding thread_binding;
thread_local int32_t user_device;
thread_local uint32_t logical_device;

uint32_t to_logical(int32_t device)
{
	const char *list = getenv("ASCEND_RT_VISIBLE_DEVICES");

	if (device < 0 || device >= device_count)
		return no_device;
	if (!list)
		return device;
	for (char *end = nullptr;; list = end + 1) {
		unsigned long id = strtoul(list, &end, 10);

		if (end == list || id >= device_count)
			return no_device;
		if (device-- == 0)
			return id;
		if (*end != ',')
			return no_device;
	}
}

/* Gives each driver call a frame in this library, as the real error handling does. */
int checked(int err)
{
	STANDIN_KEEP_FRAME();
	return err;
}

int set_device(int32_t device)
{
	uint32_t logical = to_logical(device);

	if (logical == no_device)
		return DRV_BAD_DEVICE;
	thread_binding = binding::set;
	user_device = device;
	logical_device = logical;

	guard held(shared().lock);
	context &own = shared().contexts.at(logical);
	if (own.device_pool)
		return 0;
	int err = halMemAlloc(&own.device_pool, 2 * MIB,
			      hal_flag(SPACE_DEVICE, logical, MODULE_RUNTIME) | HAL_HBM | HAL_HUGE);
	return err ? err : halMemAlloc(&own.host_word, 2, hal_flag(SPACE_HOST, 0, MODULE_RUNTIME));
}

int reset_device(int32_t device)
{
	uint32_t logical = to_logical(device);

	if (logical == no_device)
		return DRV_BAD_DEVICE;
	if (logical == logical_device)
		thread_binding = binding::reset;

	guard held(shared().lock);
	context &own = shared().contexts.at(logical);
	if (own.device_pool) {
		halMemFree(own.device_pool);
		halMemFree(own.host_word);
		own = {};
	}
	return halDeviceClose(logical, nullptr);
}

/* With a default device, a thread's first call that needs a context opens the device. */
int find_context()
{
	if (thread_binding != binding::set && default_device >= 0)
		return set_device(default_device);
	return thread_binding == binding::reset ? CHIP_NO_CONTEXT : 0;
}

/* One or two driver calls. Any error of the huge-page attempt leads to the second. */
int try_policy(void **ptr, uint64_t size, int policy, uint16_t module)
{
	bool p2p = policy >= POLICY_HUGE_FIRST_P2P && policy != POLICY_GIANT_ONLY;
	uint64_t flag = hal_flag(SPACE_DEVICE, logical_device, module) | (p2p ? HAL_P2P : HAL_HBM);

	if (policy >= POLICY_GIANT_ONLY)
		return halMemAlloc(ptr, size, flag | HAL_GIANT);
	flag |= HAL_ALIGN_512;
	if (p2p)
		policy -= POLICY_HUGE_FIRST_P2P;
	if (policy == POLICY_HUGE_ONLY)
		return halMemAlloc(ptr, size, flag | HAL_HUGE);
	if (policy == POLICY_HUGE_FIRST && size > MIB && !halMemAlloc(ptr, size, flag | HAL_HUGE))
		return 0;
	return halMemAlloc(ptr, size, flag);
}

int alloc_device(void **ptr, uint64_t size, int policy, uint16_t module, int rounds)
{
	int err = find_context();

	if (err)
		return err;
	standin_visit(STANDIN_RUNTIME_ALLOC);
	do
		err = try_policy(ptr, round_up(size, 32), policy, module);
	while (err && --rounds > 0);
	if (!err)
		standin_visit(STANDIN_RUNTIME_ALLOCATED);
	return err;
}

int alloc_space(void **ptr, uint64_t size, uint32_t space, uint16_t module)
{
	if (int err = find_context())
		return err;

	bool host = space == SPACE_HOST || space == SPACE_HOST_UVA;
	uint64_t flag = hal_flag(space, host ? 0 : logical_device, module) | HAL_ALIGN_512;

	if (space == SPACE_UVM) {
		size = round_up(size, 2 * MIB);
		flag = hal_flag(space, 0, 0) | HAL_HUGE;
	} else if (space != SPACE_SVM) {
		size = round_up(size, 32);
	}
	return checked(halMemAlloc(ptr, size, flag));
}

bool forget_pool_block(void *ptr)
{
	guard held(shared().lock);

	return shared().pool_blocks.erase(static_cast<char *>(ptr)) != 0;
}

int free_block(void *ptr)
{
	standin_visit(STANDIN_RUNTIME_FREE);
	forget_pool_block(ptr);
	return checked(halMemFree(ptr));
}

int create(void **handle, uint64_t size, drv_mem_prop *prop)
{
	if (prop->side == SIDE_DEVICE)
		prop->device = to_logical(static_cast<int32_t>(prop->device));
	else if (prop->side == ACL_LOCATION_HOST_NUMA)
		prop->side = SIDE_HOST_NUMA;
	return checked(halMemCreate(handle, size, prop, 0));
}

int ipc_open(void **ptr, const char *name)
{
	int err = halShmemOpenHandleByDevId(logical_device, name, ptr);
	guard held(shared().lock);

	if (!err)
		shared().ipc_names[name] = *ptr;
	return err;
}

/* The importer closes its mapping; the exporter withdraws the name. */
int ipc_close_name(const char *name)
{
	guard held(shared().lock);
	auto entry = shared().ipc_names.extract(name);

	return entry ? halShmemCloseHandle(entry.mapped()) : halShmemDestroyHandle(name);
}

int pool_create(void **handle, const rt_pool_props *props)
{
	uint32_t device = to_logical(static_cast<int32_t>(props->device));
	uint64_t size = props->max_size ? props->max_size : GIB;
	void *va = nullptr;
	int err = halMemAddressReserve(&va, size, 0, nullptr, 0);

	if (err)
		return err;

	auto address = reinterpret_cast<uintptr_t>(va);
	drv_pool id = { address, device };
	drv_pool_prop prop = {
		0, { SIDE_DEVICE, device, MODULE_ACL, PAGES_HUGE, 0, 0 }, address, size
	};
	err = halMemPoolCreate(id, prop);
	if (!err)
		*handle = new pool{ id, static_cast<char *>(va), size };
	return err;
}

int pool_destroy(void *handle)
{
	auto *owner = static_cast<pool *>(handle);
	guard held(shared().lock);
	auto block = shared().pool_blocks.lower_bound(owner->va);

	if (block != shared().pool_blocks.end() && block->first < owner->va + owner->size)
		return DRV_BUSY;
	halMemPoolDestroy(owner->id);
	halMemAddressFree(owner->va);
	delete owner;
	return 0;
}

/* First fit, with no driver call. */
int pool_alloc(void **ptr, uint64_t size, void *handle)
{
	const auto *owner = static_cast<const pool *>(handle);
	guard held(shared().lock);
	auto &blocks = shared().pool_blocks;
	char *start = owner->va;

	size = round_up(size, pool_unit);
	if (!size || size > owner->size)
		return size ? DRV_OUT_OF_MEMORY : DRV_BAD_VALUE;
	for (auto next = blocks.lower_bound(start);
	     next != blocks.end() && next->first < start + size; ++next)
		start = next->first + next->second;
	if (start + size > owner->va + owner->size)
		return DRV_OUT_OF_MEMORY;
	blocks[start] = size;
	*ptr = start;
	return 0;
}

/* An ordinary block is freed only when the stream reaches it. */
int pool_free(void *ptr)
{
	if (!forget_pool_block(ptr)) {
		guard held(shared().lock);

		shared().deferred_frees.push_back(ptr);
	}
	return 0;
}

int synchronize()
{
	guard held(shared().lock);

	for (void *ptr : shared().deferred_frees)
		halMemFree(ptr);
	shared().deferred_frees.clear();
	return 0;
}

constexpr chip operations = {
	.set_device = set_device,
	.set_default_device = [](int32_t device) { default_device = device; },
	.reset_device = reset_device,
	.current_device = [] { return user_device; },
	.alloc_device = alloc_device,
	.alloc_space = alloc_space,
	.free = free_block,
	.reserve =
		[](void **va, uint64_t size) {
			return checked(halMemAddressReserve(va, size, 0, nullptr, 0));
		},
	.unreserve = [](void *va) { return checked(halMemAddressFree(va)); },
	.create = create,
	.release = [](void *handle) { return checked(halMemRelease(handle)); },
	.map = [](void *va, uint64_t size, uint64_t offset,
		  void *handle) { return checked(halMemMap(va, size, offset, handle, 0)); },
	.unmap = [](void *va) { return checked(halMemUnmap(va)); },
	.retain = [](void *va,
		     void **handle) { return checked(halMemRetainAllocationHandle(handle, va)); },
	.export_handle =
		[](void *handle, uint64_t *shareable) {
			return checked(halMemExportToShareableHandle(handle, 0, 0, shareable));
		},
	.export_blob =
		[](void *handle, drv_share_blob *blob) {
			return checked(halMemExportToShareableHandleV2(handle, 0, 0, blob));
		},
	.import_handle =
		[](uint64_t shareable, int32_t device, void **handle) {
			return checked(halMemImportFromShareableHandle(shareable,
								       to_logical(device), handle));
		},
	.import_blob =
		[](const drv_share_blob *blob, int32_t device, void **handle) {
			return checked(halMemImportFromShareableHandleV2(
				0, blob, to_logical(device), handle));
		},
	.host_register =
		[](void *ptr, uint64_t size, uint32_t flag, void **device_ptr) {
			return checked(
				halHostRegister(ptr, size, flag, logical_device, device_ptr));
		},
	.host_unregister =
		[](void *ptr) { return checked(halHostUnregister(ptr, logical_device)); },
	.ipc_export =
		[](void *ptr, uint64_t size, char *name, uint32_t length) {
			return checked(halShmemCreateHandle(ptr, size, name, length));
		},
	.ipc_open = ipc_open,
	.ipc_close = [](void *ptr) { return checked(halShmemCloseHandle(ptr)); },
	.ipc_close_name = ipc_close_name,
	.pool_create = pool_create,
	.pool_destroy = pool_destroy,
	.pool_alloc = pool_alloc,
	.pool_free = pool_free,
	.synchronize = synchronize,
};

} // namespace

const chip *ConstructRuntimeImpl()
{
	return &operations;
}
