#include "util/slab.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "util/mem.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

/* Also a chunk's alignment, by which an object finds its chunk. */
#define CHUNK_SIZE ((size_t)128 * 1024)

struct slab_chunk {
	LIST_ENTRY(slab_chunk) link;
	void *freed;   /* each holds the address of the next */
	size_t in_use; /* bytes */
	char objects[];
};

static struct slab_chunk *chunk_of(const void *address)
{
	return (struct slab_chunk *)((uintptr_t)address & ~(CHUNK_SIZE - 1));
}

static struct slab_chunk *map_chunk(void)
{
	char *area = mmap(NULL, 2 * CHUNK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			  -1, 0);
	char *chunk;

	if (area == MAP_FAILED)
		out_of_memory();
	chunk = (char *)chunk_of(area + CHUNK_SIZE);
	munmap(area, (size_t)(chunk - area));
	if (chunk < area + CHUNK_SIZE)
		munmap(chunk + CHUNK_SIZE, (size_t)(area + CHUNK_SIZE - chunk));
	return (struct slab_chunk *)chunk;
}

static bool is_full(const struct slab_chunk *chunk, size_t size)
{
	return sizeof(*chunk) + chunk->in_use + size > CHUNK_SIZE;
}

void *slab__alloc(struct slab *slab, size_t size)
{
	struct slab_chunk *chunk = LIST_FIRST(&slab->with_room);
	void **object;

	if (!chunk) {
		chunk = slab->spare ?: map_chunk();
		slab->spare = NULL;
		LIST_INSERT_HEAD(&slab->with_room, chunk, link);
	}
	/* With none freed, those in use have no gaps between them. */
	object = chunk->freed ?: chunk->objects + chunk->in_use;
	ASAN_UNPOISON_MEMORY_REGION(object, size);
	if (chunk->freed)
		chunk->freed = *object;
	chunk->in_use += size;
	if (is_full(chunk, size))
		LIST_REMOVE(chunk, link);
	return memset(object, 0, size);
}

void slab__free(struct slab *slab, void *object, size_t size)
{
	struct slab_chunk *chunk = chunk_of(object);

	if (is_full(chunk, size))
		LIST_INSERT_HEAD(&slab->with_room, chunk, link);
	*(void **)object = chunk->freed;
	ASAN_POISON_MEMORY_REGION(object, size);
	chunk->freed = object;
	chunk->in_use -= size;
	if (chunk->in_use)
		return;
	/* One empty chunk stays, so that a count that hovers costs no system calls. */
	LIST_REMOVE(chunk, link);
	slab__trim(slab);
	slab->spare = chunk;
}

void slab__trim(struct slab *slab)
{
	if (!slab->spare)
		return;
	ASAN_UNPOISON_MEMORY_REGION(slab->spare, CHUNK_SIZE);
	munmap(slab->spare, CHUNK_SIZE);
	slab->spare = NULL;
}
