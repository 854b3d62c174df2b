/* The allocation and device entry points, layered as each driver generation layers them. */
#include <pthread.h>

#include "driver.h"

static pthread_rwlock_t device_lock = PTHREAD_RWLOCK_INITIALIZER;

int halMemAllocInner(void **ptr, uint64_t size, uint64_t flag)
{
	int err = driver_alloc(ptr, size, flag);

	STANDIN_KEEP_FRAME();
	return err;
}

int halMemFreeInner(void *ptr)
{
	int err = driver_free(ptr);

	STANDIN_KEEP_FRAME();
	return err;
}

#if STANDIN_GENERATION == 2

int halMemAlloc(void **ptr, uint64_t size, uint64_t flag)
{
	int err;

	pthread_rwlock_rdlock(&device_lock);
	err = halMemAllocInner(ptr, size, flag);
	pthread_rwlock_unlock(&device_lock);
	return err;
}

int halMemFree(void *ptr)
{
	int err;

	pthread_rwlock_rdlock(&device_lock);
	err = halMemFreeInner(ptr);
	pthread_rwlock_unlock(&device_lock);
	return err;
}

#else

int halMemAlloc(void **ptr, uint64_t size, uint64_t flag)
{
	return halMemAllocInner(ptr, size, flag);
}

int halMemFree(void *ptr)
{
	return halMemFreeInner(ptr);
}

#endif

/* The device's blocks go with no halMemFree for any of them. */
int drvMemDeviceClose(uint32_t device)
{
	if (device >= DEVICE_COUNT)
		return DRV_BAD_DEVICE;
	pthread_rwlock_wrlock(&device_lock);
	heap_drop_device(device);
	pthread_rwlock_unlock(&device_lock);
	return 0;
}

int drvDeviceClose(uint32_t device)
{
	return drvMemDeviceClose(device) ? DRV_BAD_DEVICE : 0;
}

int halDeviceClose(uint32_t device, void *info)
{
	return drvMemDeviceClose(device) ? DRV_BAD_DEVICE : 0;
}
