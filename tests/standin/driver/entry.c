/* The allocation and device entry points, layered as each driver generation layers them. */
#include <pthread.h>

#include "driver.h"

/* The real functions are large, and so begin with a push, which the kernel emulates. A bare
 * wrapper, as in entry_versioned.c, begins with a `sub`, which it has to single-step.
 */
#ifdef __x86_64__
#define SAVE_A_REGISTER() __asm__ volatile("" ::: "rbx", "memory")
#else
#define SAVE_A_REGISTER() __asm__ volatile("" ::: "x19", "memory")
#endif

static pthread_rwlock_t device_lock = PTHREAD_RWLOCK_INITIALIZER;

/* The real driver is built with -fstack-protector-strong, which guards a function that hands out
 * the address of a local, as its allocation and the 910B's free do.
 */
#define HAND_OUT(local) __asm__ volatile("" : : "r"(&(local)) : "memory")

int halMemAllocInner(void **ptr, uint64_t size, uint64_t flag)
{
	int err = driver_alloc(ptr, size, flag);

	SAVE_A_REGISTER();
	HAND_OUT(err);
	return err;
}

#if STANDIN_GENERATION == 2

STANDIN_API int devmm_free_managed(void *ptr)
{
	int err = driver_free(ptr);

	HAND_OUT(err);
	return err;
}

/* It ends in a jump through the PLT. */
int halMemFreeInner(void *ptr)
{
	SAVE_A_REGISTER();
	return devmm_free_managed(ptr);
}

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

int halMemFreeInner(void *ptr)
{
	int err = driver_free(ptr);

	SAVE_A_REGISTER();
	return err;
}

int halMemAlloc(void **ptr, uint64_t size, uint64_t flag)
{
	return halMemAllocInner(ptr, size, flag);
}

int halMemFree(void *ptr)
{
	return halMemFreeInner(ptr);
}

#endif

/* All that the process has on the device goes, with no call of its own for any of it. */
static int close_device(uint32_t device)
{
	if (device >= DEVICE_COUNT)
		return DRV_BAD_DEVICE;
	pthread_rwlock_wrlock(&device_lock);
	share_drop_device(device);
	vmm_drop_device(device);
	heap_drop_device(device);
	pthread_rwlock_unlock(&device_lock);
	return 0;
}

int drvMemDeviceClose(uint32_t device)
{
	return close_device(device);
}

int halMemAgentClose(uint32_t device, uint32_t side)
{
	return side > 1 ? DRV_BAD_DEVICE : close_device(device);
}

int halDeviceClose(uint32_t device, const uint32_t *close_type)
{
	/* DEV_CLOSE_HOST_USER, the first step of restoring a snapshot. */
	if (close_type && *close_type == 2)
		return 0;
	return close_device(device);
}

/* Despite its name, it closes only the task scheduler. */
int drvDeviceClose(uint32_t device)
{
	return device < DEVICE_COUNT ? 0 : DRV_BAD_DEVICE;
}
