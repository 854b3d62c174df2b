/* A driver with no Inner functions and two versions of each entry point, at two addresses. */
#include "driver.h"

#define DEFINE_VERSION(suffix, version)                                           \
	STANDIN_API int alloc_##suffix(void **ptr, uint64_t size, uint64_t flag); \
	STANDIN_API int free_##suffix(void *ptr);                                 \
	int alloc_##suffix(void **ptr, uint64_t size, uint64_t flag)              \
	{                                                                         \
		int err = driver_alloc(ptr, size, flag);                          \
		STANDIN_KEEP_FRAME();                                             \
		return err;                                                       \
	}                                                                         \
	int free_##suffix(void *ptr)                                              \
	{                                                                         \
		int err = driver_free(ptr);                                       \
		STANDIN_KEEP_FRAME();                                             \
		return err;                                                       \
	}                                                                         \
	__asm__(".symver alloc_" #suffix ", halMemAlloc" version "\n"             \
		".symver free_" #suffix ", halMemFree" version)

DEFINE_VERSION(old, "@HAL_1");
DEFINE_VERSION(new, "@@HAL_2");
