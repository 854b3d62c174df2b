/* Reserved addresses, reference-counted physical memory, its sharing, and stream-ordered pools. */
#include <pthread.h>

#include "driver.h"

#define TABLE_SIZE 1024
#define MAX_PHYSICAL_SIZE (64 * GIB)

struct physical {
	struct charge charge;
	unsigned int references;
	bool imported;
};

struct mapping {
	void *va;
	struct physical *physical;
};

struct pool {
	uint64_t id, va, size;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct physical physicals[TABLE_SIZE];
static struct mapping mappings[TABLE_SIZE];
static struct pool pools[TABLE_SIZE];

static struct physical *find_physical(const void *handle)
{
	for (struct physical *physical = physicals; physical < physicals + TABLE_SIZE; physical++)
		if (physical == handle && physical->references)
			return physical;
	return NULL;
}

/* A null address finds an unused entry. */
static struct mapping *find_mapping(const void *va)
{
	for (struct mapping *mapping = mappings; mapping < mappings + TABLE_SIZE; mapping++)
		if (mapping->va == va)
			return mapping;
	return NULL;
}

static int open_handle(void **handle, const struct charge *charge, bool imported)
{
	int err = DRV_OUT_OF_MEMORY;

	pthread_mutex_lock(&lock);
	for (struct physical *physical = physicals; physical < physicals + TABLE_SIZE; physical++) {
		if (physical->references)
			continue;
		*physical = (struct physical){ *charge, 1, imported };
		if (!imported)
			heap_charge(charge);
		*handle = physical;
		err = 0;
		break;
	}
	pthread_mutex_unlock(&lock);
	return err;
}

static void drop_reference(struct physical *physical)
{
	if (!--physical->references && !physical->imported)
		heap_refund(&physical->charge);
}

void vmm_drop_device(uint32_t device)
{
	pthread_mutex_lock(&lock);
	for (struct mapping *mapping = mappings; mapping < mappings + TABLE_SIZE; mapping++)
		if (mapping->va && mapping->physical->charge.device == device)
			mapping->va = NULL;
	for (struct physical *physical = physicals; physical < physicals + TABLE_SIZE; physical++)
		while (physical->references && physical->charge.device == device)
			drop_reference(physical);
	pthread_mutex_unlock(&lock);
}

int halMemAddressReserve(void **va, uint64_t size, uint64_t align, void *hint, uint64_t flag)
{
	struct charge charge = { .size = size };

	return size ? heap_take(RANGE_RESERVED, &charge, va) : DRV_BAD_VALUE;
}

int halMemAddressFree(void *va)
{
	return heap_give(RANGE_RESERVED, va) ? DRV_BAD_PARAMETER : 0;
}

#if STANDIN_GENERATION == 3

int halMemCreate(void **handle, uint64_t size, const struct drv_mem_prop *prop, uint64_t flag)
{
	return halMemCreateInner(handle, size, prop, flag);
}

int halMemRelease(void *handle)
{
	return halMemReleaseInner(handle);
}

#define MEM_CREATE halMemCreateInner
#define MEM_RELEASE halMemReleaseInner
#else
#define MEM_CREATE halMemCreate
#define MEM_RELEASE halMemRelease
#endif

int MEM_CREATE(void **handle, uint64_t size, const struct drv_mem_prop *prop, uint64_t flag)
{
	struct charge charge = {
		.size = size,
		.device = prop->side == SIDE_DEVICE ? prop->device : HOST_DEVICE,
		.module = prop->module,
		.pages = prop->page_type,
	};
	int err = injected_alloc_error();

	if (err)
		return err;
	if (!size || prop->side > SIDE_HOST_NUMA || prop->page_type > PAGES_GIANT)
		return DRV_BAD_VALUE;
	if (prop->side == SIDE_DEVICE && prop->device >= DEVICE_COUNT)
		return DRV_BAD_DEVICE;
	return size > MAX_PHYSICAL_SIZE ? DRV_OUT_OF_MEMORY : open_handle(handle, &charge, false);
}

int MEM_RELEASE(void *handle)
{
	int err = injected_free_error();
	struct physical *physical;

	if (err)
		return err;
	pthread_mutex_lock(&lock);
	physical = find_physical(handle);
	if (physical)
		drop_reference(physical);
	pthread_mutex_unlock(&lock);
	return physical ? 0 : DRV_BAD_VALUE;
}

int halMemMap(void *va, uint64_t size, uint64_t offset, void *handle, uint64_t flag)
{
	struct physical *physical;
	struct mapping *mapping;
	int err = DRV_BAD_VALUE;

	pthread_mutex_lock(&lock);
	physical = find_physical(handle);
	mapping = find_mapping(NULL);
	if (physical && mapping && !find_mapping(va) && offset + size <= physical->charge.size) {
		*mapping = (struct mapping){ va, physical };
		physical->references++;
		err = 0;
	}
	pthread_mutex_unlock(&lock);
	return err;
}

static int unmap(void *va)
{
	int err = injected_free_error();
	struct mapping *mapping;

	if (err)
		return err;
	pthread_mutex_lock(&lock);
	mapping = va ? find_mapping(va) : NULL;
	if (mapping) {
		drop_reference(mapping->physical);
		mapping->va = NULL;
	}
	pthread_mutex_unlock(&lock);
	return mapping ? 0 : DRV_BAD_VALUE;
}

/* The 910B's holds the handle meanwhile, and does so through the exported functions. */
int halMemUnmap(void *va)
{
	void *handle;
	int err;

	if (STANDIN_GENERATION == 3)
		return unmap(va);
	err = halMemRetainAllocationHandle(&handle, va);
	if (err)
		return err;
	err = unmap(va);
	halMemRelease(handle);
	return err;
}

int halMemRetainAllocationHandle(void **handle, void *va)
{
	struct mapping *mapping;

	pthread_mutex_lock(&lock);
	mapping = va ? find_mapping(va) : NULL;
	if (mapping) {
		mapping->physical->references++;
		*handle = mapping->physical;
	}
	pthread_mutex_unlock(&lock);
	return mapping ? 0 : DRV_BAD_VALUE;
}

/* A shareable handle is the size inverted: any process can import it, and none can misread it. */
int halMemExportToShareableHandle(void *handle, int type, uint64_t flags, uint64_t *shareable)
{
	const struct physical *physical;

	pthread_mutex_lock(&lock);
	physical = find_physical(handle);
	if (physical)
		*shareable = ~physical->charge.size;
	pthread_mutex_unlock(&lock);
	return physical ? 0 : DRV_BAD_VALUE;
}

int halMemExportToShareableHandleV2(void *handle, int type, uint64_t flags,
				    struct drv_share_blob *blob)
{
	return halMemExportToShareableHandle(handle, type, flags, blob->words);
}

static int import(uint64_t shareable, uint32_t device, void **handle)
{
	struct charge charge = { .size = ~shareable, .device = device };

	if (device >= DEVICE_COUNT)
		return DRV_BAD_DEVICE;
	return charge.size > MAX_PHYSICAL_SIZE ? DRV_BAD_VALUE : open_handle(handle, &charge, true);
}

int halMemImportFromShareableHandleV2(int type, const struct drv_share_blob *blob, uint32_t device,
				      void **handle)
{
	return import(blob->words[0], device, handle);
}

int halMemImportFromShareableHandle(uint64_t shareable, uint32_t device, void **handle)
{
	struct drv_share_blob blob = { { shareable } };

	if (STANDIN_GENERATION == 3)
		return halMemImportFromShareableHandleV2(0, &blob, device, handle);
	return import(shareable, device, handle);
}

static int replace_pool(uint64_t id, struct pool replacement)
{
	int err = DRV_BAD_VALUE;

	pthread_mutex_lock(&lock);
	for (struct pool *pool = pools; err && pool < pools + TABLE_SIZE; pool++) {
		if (pool->id == id) {
			*pool = replacement;
			err = 0;
		}
	}
	pthread_mutex_unlock(&lock);
	return err;
}

int halMemPoolCreate(struct drv_pool pool, struct drv_pool_prop prop)
{
	return replace_pool(0, (struct pool){ pool.id, prop.va, prop.max_size });
}

int halMemPoolDestroy(struct drv_pool pool)
{
	return replace_pool(pool.id, (struct pool){ 0 });
}

bool pool_contains(const void *address)
{
	bool found = false;

	pthread_mutex_lock(&lock);
	for (const struct pool *pool = pools; !found && pool < pools + TABLE_SIZE; pool++)
		found = (uintptr_t)address - pool->va < pool->size;
	pthread_mutex_unlock(&lock);
	return found;
}
