/* A driver with no Inner functions, whose entry points are IFUNCs: each symbol is a resolver. */
#include "driver.h"

static int chosen_alloc(void **ptr, uint64_t size, uint64_t flag)
{
	int err = driver_alloc(ptr, size, flag);

	STANDIN_KEEP_FRAME();
	return err;
}

static int chosen_free(void *ptr)
{
	int err = driver_free(ptr);

	STANDIN_KEEP_FRAME();
	return err;
}

__attribute__((used)) static __typeof__(&chosen_alloc) resolve_alloc(void)
{
	return chosen_alloc;
}

__attribute__((used)) static __typeof__(&chosen_free) resolve_free(void)
{
	return chosen_free;
}

int halMemAlloc(void **ptr, uint64_t size, uint64_t flag) __attribute__((ifunc("resolve_alloc")));
int halMemFree(void *ptr) __attribute__((ifunc("resolve_free")));
