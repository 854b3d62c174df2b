/* The allocator that the example of docs/providers.md traces. It has addresses and no memory. */
#include <stdint.h>

#include "../ascend.h"

STANDIN_API void *arena_alloc(void *arena, uint64_t size);
STANDIN_API void arena_free(void *arena, void *pointer);

static uintptr_t next = 0x200000000000;

void *arena_alloc(void *arena, uint64_t size)
{
	next += size;
	return (void *)(next - size);
}

void arena_free(void *arena, void *pointer)
{
	STANDIN_KEEP_FRAME();
}
