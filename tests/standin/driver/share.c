/* Memory that the process maps but does not own: host registration and IPC. */
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

#define TABLE_SIZE 256
#define NAME_SIZE 64
#define REGISTER_TYPE_MASK 0xffff
#define DEVICE_ALIAS_BIT ((uintptr_t)1 << 50)

struct opened {
	char name[NAME_SIZE];
	void *va;
	uint32_t device;
	unsigned int references;
};

struct registration {
	void *ptr;
	uint32_t device;
	uint32_t type;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct registration registered[TABLE_SIZE];
static struct opened opened[TABLE_SIZE];
static const struct registration vacant;

static int replace_registered(struct registration old, struct registration replacement)
{
	int err = DRV_BAD_VALUE;

	pthread_mutex_lock(&lock);
	for (size_t i = 0; err && i < TABLE_SIZE; i++) {
		if (registered[i].ptr == old.ptr && registered[i].device == old.device) {
			registered[i] = replacement;
			err = 0;
		}
	}
	pthread_mutex_unlock(&lock);
	return err;
}

int halHostRegister(void *ptr, uint64_t size, uint32_t flag, uint32_t device, void **device_ptr)
{
	const struct registration entry = { ptr, device, flag & REGISTER_TYPE_MASK };
	int err = injected_alloc_error();

	if (!err)
		err = ptr && size ? replace_registered(vacant, entry) : DRV_BAD_VALUE;
	if (!err)
		*device_ptr = (void *)((uintptr_t)ptr | DEVICE_ALIAS_BIT);
	return err;
}

int halHostUnregisterEx(void *ptr, uint32_t device, uint32_t flag)
{
	const struct registration entry = { ptr, device, flag };

	return ptr ? replace_registered(entry, vacant) : DRV_BAD_VALUE;
}

int halHostUnregister(void *ptr, uint32_t device)
{
	uint32_t type = 0;

	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < TABLE_SIZE; i++)
		if (registered[i].ptr == ptr && registered[i].device == device)
			type = registered[i].type;
	pthread_mutex_unlock(&lock);
	return halHostUnregisterEx(ptr, device, type);
}

/* The name holds the size, so that any process can open it. */
int halShmemCreateHandle(void *va, uint64_t size, char *name, uint32_t length)
{
	int needed = snprintf(name, length, "%" PRIx64 "-%p", size, va);

	return (uint32_t)needed < length ? 0 : DRV_BAD_VALUE;
}

int halShmemDestroyHandle(const char *name)
{
	return name ? 0 : DRV_BAD_VALUE;
}

static int open_locked(const char *name, const struct charge *charge, void **va)
{
	struct opened *unused = NULL;
	int err;

	for (struct opened *entry = opened; entry < opened + TABLE_SIZE; entry++) {
		if (!entry->va) {
			unused = entry;
		} else if (STANDIN_GENERATION == 2 && !strcmp(entry->name, name)) {
			entry->references++;
			*va = entry->va;
			return 0;
		}
	}
	err = unused ? heap_take(RANGE_IMPORTED, charge, &unused->va) : DRV_OUT_OF_MEMORY;
	if (err)
		return err;
	snprintf(unused->name, sizeof(unused->name), "%s", name);
	unused->device = charge->device;
	unused->references = 1;
	*va = unused->va;
	return 0;
}

static int open_name(uint32_t device, const char *name, void **va)
{
	struct charge charge = { .size = strtoull(name, NULL, 16), .device = device };
	int err;

	if (device >= DEVICE_COUNT)
		return DRV_BAD_DEVICE;
	if (!charge.size)
		return DRV_BAD_VALUE;
	pthread_mutex_lock(&lock);
	err = open_locked(name, &charge, va);
	pthread_mutex_unlock(&lock);
	return err;
}

#if STANDIN_GENERATION == 3
int halShmemOpenHandleV2(uint32_t device, const char *name, void **va, uint64_t flag)
{
	return open_name(device, name, va);
}
#endif

int halShmemOpenHandleByDevId(uint32_t device, const char *name, void **va)
{
#if STANDIN_GENERATION == 3
	return halShmemOpenHandleV2(device, name, va, 0);
#else
	return open_name(device, name, va);
#endif
}

int halShmemOpenHandle(const char *name, void **va)
{
	return STANDIN_GENERATION == 2 ? halShmemOpenHandleByDevId(0, name, va) : DRV_UNSUPPORTED;
}

int halShmemCloseHandle(void *va)
{
	int err = DRV_BAD_VALUE;

	pthread_mutex_lock(&lock);
	for (struct opened *entry = opened; va && entry < opened + TABLE_SIZE; entry++) {
		if (entry->va != va)
			continue;
		err = --entry->references ? 0 : heap_give(RANGE_IMPORTED, va);
		if (!entry->references)
			entry->va = NULL;
	}
	pthread_mutex_unlock(&lock);
	return err;
}

void share_drop_device(uint32_t device)
{
	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < TABLE_SIZE; i++) {
		if (registered[i].device == device)
			registered[i] = vacant;
		if (opened[i].device == device)
			opened[i].va = NULL;
	}
	pthread_mutex_unlock(&lock);
}
