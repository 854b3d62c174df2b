/* Objects of one size, without the 8 to 23 bytes that malloc adds to each. All zeroes is empty. */
#pragma once

#include <stddef.h>
#include <sys/queue.h>

struct slab {
	LIST_HEAD(, slab_chunk) with_room;
	struct slab_chunk *spare;
};

/* Returns zeroes. @size is the same at every call: a multiple of 8, and at most a few KiB. */
void *slab__alloc(struct slab *slab, size_t size);
void slab__free(struct slab *slab, void *object, size_t size);
/* Gives back its empty chunk. Once every object has been freed, that is all it holds. */
void slab__trim(struct slab *slab);
