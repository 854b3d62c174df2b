/* A runtime that retries, and whose error path ends in a jump that leaves its file. */
#include <stdlib.h>

#include "../ascend.h"

#define DEVICE_MEMORY 0x2100000000904400

/* Volatile, or the compiler would work out the result in place. */
static int (*volatile translate)(int) = abs;

int rtMalloc(void **ptr, uint64_t size, uint32_t type, uint16_t module)
{
	int err = halMemAlloc(ptr, size, DEVICE_MEMORY);

	if (err)
		err = halMemAlloc(ptr, size, DEVICE_MEMORY);
	if (err)
		return translate(err);
	return 0;
}
