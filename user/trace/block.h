/* A block: one allocation, from its start to its end. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "trace/types.h"

/* A device is a number from 0 up, or one of these. A trace writes both as null. */
#define NO_DEVICE (-1) /* the host, or for an event, no memory at all */
#define UNKNOWN_DEVICE (-2)
#define DEVICE_NAME_SIZE sizeof("-2147483648")

/* What many blocks have in common. The strings outlive the blocks, and may be NULL. */
struct block_kind {
	const struct type *type;
	const char *space;
	const char *owner;
	const char *page_type;
	const char *alloc_type;
	int device;
	int host_device;
	uint64_t group;	       /* the allocator's pool that it was taken from, or 0 */
	uint64_t sample_bytes; /* what a smaller block, kept by chance, stands for; or 0 */
};

enum block_state {
	BLOCK_FREED,
	BLOCK_LIVE,    /* when the trace ended */
	BLOCK_UNKNOWN, /* its free may have gone unseen */
	BLOCK_LEFT,    /* its process exited, or ran another program, without freeing it */
};

/* The names of a thread's open ranges, outermost first and joined by @. Names can be unique to a
 * request, so they last only as long as a block or the thread needs them.
 */
struct label {
	uint32_t references;
	char text[];
};

enum permission {
	PERMISSION_READ = 1,
	PERMISSION_WRITE = 2,
	PERMISSION_SHARED = 4,
	PERMISSIONS_KNOWN = 8,
};

#define MAX_STEP ((1U << 26) - 1)

struct block {
	uint64_t address;
	uint64_t id; /* from 1, and unique in its stream */
	uint64_t size;
	uint64_t requested_size;
	uint64_t start_ns;
	uint64_t parent_id;    /* of the driver block that it lies in, or 0 */
	uint64_t kernel_index; /* of the last launch before it, or 0 */
	const struct block_kind *kind;
	struct origin *origin; /* its process, pool and stack */
	struct label *label;   /* may be NULL */
	pid_t tid;
	uint32_t step : 26;	     /* 0 before the first */
	uint32_t is_restated : 1;    /* older than this part of a recording */
	uint32_t began_in_doubt : 1; /* it raises no peak, and ends right after its event */
	uint32_t permissions : 4;
};

/* The bytes that it stands for: an unbiased estimate, and its size unless it was sampled. */
static inline uint64_t block__bytes(const struct block *block)
{
	return block->size > block->kind->sample_bytes ? block->size : block->kind->sample_bytes;
}

/* How many blocks it stands for: 1, or the inverse of its chance of being sampled. */
static inline double block__count(const struct block *block)
{
	uint64_t bytes = block__bytes(block);

	return bytes == block->size || !block->size ? 1 : (double)bytes / (double)block->size;
}

static inline bool is_never_freed(enum block_state state)
{
	return state == BLOCK_LIVE || state == BLOCK_LEFT;
}

/* Tells apart the two devices that have no number: by @space, or if that is NULL, by @type. */
int memory_device(int device, const struct type *type, const char *space);
/* The number, "host" or "unknown". */
const char *device_name(char text[DEVICE_NAME_SIZE], int device);
