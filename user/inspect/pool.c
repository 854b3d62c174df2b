/* A segment is a doubly linked list of blocks that lie end to end. The allocator splits and merges
 * them while they are read, so each link is checked, and the whole against the allocator's totals.
 */
#include <string.h>

#include "inspect/memory.h"
#include "inspect/pool_layout.h"
#include "util/clock.h"

#define MAX_ATTEMPTS 8
/* For one attempt. */
#define MAX_STEPS (1 << 24)
#define MAX_REPAIRS 256
#define MAX_BLOCK_BYTES (UINT64_C(1) << 48)

/* The start of a Block. Some releases have one more word before `bytes`. */
struct block {
	int8_t device;
	uint64_t stream;
	uint64_t other_streams[3], other_stream_count;
	uint64_t bytes, requested_bytes, size_class, address;
	uint8_t is_allocated, is_mapped;
	uint64_t previous, next;
	int32_t events;
};

struct link {
	uint64_t at;
	struct block block;
};

struct reader {
	struct memory *memory;
	struct caching_pool *pool;
	struct table classes; /* by address */
	struct table seen;    /* blocks */
	struct link *chain;
	size_t length;
	uint64_t steps, repairs;
};

static const struct allocator {
	const char *library, *symbol, *name;
	enum torch_device_type device_type;
} allocators[] = {
	{ "libc10_cuda.", "_ZN3c104cuda20CUDACachingAllocator9allocatorE", "CUDA",
	  TORCH_DEVICE_CUDA },
	{ "libtorch_npu.", "_ZN7c10_npu19NPUCachingAllocator9allocatorE", "NPU", TORCH_DEVICE_NPU },
};

static bool read_block(struct reader *reader, uint64_t at, struct block *block)
{
	const size_t tail = offsetof(struct block, bytes);

	if (reader->steps++ >= MAX_STEPS ||
	    !memory__read(reader->memory, at, block, sizeof(*block)))
		return false;
	if (!table__get(&reader->classes, block->size_class))
		memory__read(reader->memory, at + tail + 8, (char *)block + tail,
			     sizeof(*block) - tail);
	return block->device == reader->pool->device && block->bytes &&
	       block->bytes < MAX_BLOCK_BYTES && block->address &&
	       block->address <= UINT64_MAX - block->bytes && block->is_allocated <= 1 &&
	       block->is_mapped <= 1 && table__get(&reader->classes, block->size_class) &&
	       (!block->is_allocated || block->requested_bytes <= block->bytes);
}

static bool are_linked(const struct link *first, const struct link *second)
{
	return first->block.next == second->at && second->block.previous == first->at &&
	       first->block.address + first->block.bytes == second->block.address &&
	       first->block.stream == second->block.stream &&
	       first->block.size_class == second->block.size_class;
}

static bool may_repair(struct reader *reader)
{
	if (reader->repairs++ >= MAX_REPAIRS)
		return false;
	memory__forget(reader->memory);
	return true;
}

static bool find_head(struct reader *reader, struct link *link)
{
	if (!read_block(reader, link->at, &link->block))
		return false;
	while (link->block.previous) {
		struct link before = { .at = link->block.previous };

		if (read_block(reader, before.at, &before.block) && are_linked(&before, link))
			*link = before;
		else if (!may_repair(reader) || !read_block(reader, link->at, &link->block))
			return false;
	}
	return true;
}

/* Steps back to a block that still starts where it did, and reads that one anew. */
static bool step_back(struct reader *reader)
{
	for (; reader->length; reader->length--) {
		struct link *last = &reader->chain[reader->length - 1];
		struct block now;

		if (read_block(reader, last->at, &now) && now.address == last->block.address) {
			last->block = now;
			return true;
		}
	}
	return false;
}

static bool read_chain(struct reader *reader, struct link link)
{
	reader->length = 0;
	for (bool is_good = true;;) {
		const struct link *last;

		if (is_good) {
			reader->chain = array_grow(reader->chain, reader->length, sizeof(link));
			reader->chain[reader->length++] = link;
		} else if (!may_repair(reader) || !step_back(reader)) {
			return false;
		}
		last = &reader->chain[reader->length - 1];
		if (!last->block.next)
			return true;
		link.at = last->block.next;
		is_good = read_block(reader, link.at, &link.block) && are_linked(last, &link);
	}
}

static void add_block(struct pool_segment *segment, const struct block *block)
{
	enum pool_block_state state = POOL_BLOCK_FREE;

	if (block->is_allocated)
		state = POOL_BLOCK_ALLOCATED;
	else if (block->events > 0 || block->other_stream_count)
		state = POOL_BLOCK_WAITING;
	segment->blocks =
		array_grow(segment->blocks, segment->block_count, sizeof(*segment->blocks));
	segment->blocks[segment->block_count++] =
		(struct pool_block){ block->address, block->bytes, block->requested_bytes, state };
	segment->bytes += block->bytes;
}

/* An expandable segment reserves far more addresses than it is likely to use, so some of its blocks
 * are unmapped. As in PyTorch's own snapshot, each mapped stretch is given as a segment.
 */
static void add_segments(struct reader *reader)
{
	struct caching_pool *pool = reader->pool;
	bool is_expandable = false;

	for (size_t i = 0; i < reader->length; i++) {
		is_expandable |= !reader->chain[i].block.is_mapped;
		table__put(&reader->seen, reader->chain[i].at, reader);
	}
	for (size_t i = 0; i < reader->length; i++) {
		const struct block *block = &reader->chain[i].block;
		const struct size_class *class = table__get(&reader->classes, block->size_class);

		if (!block->is_mapped)
			continue;
		if (!i || !reader->chain[i - 1].block.is_mapped) {
			pool->segments = array_grow(pool->segments, pool->segment_count,
						    sizeof(*pool->segments));
			pool->segments[pool->segment_count++] = (struct pool_segment){
				.address = block->address,
				.stream = block->stream,
				.pool_id = { class->pool_id[0], class->pool_id[1] },
				.is_small = class->is_small,
				.is_expandable = is_expandable,
			};
		}
		add_block(&pool->segments[pool->segment_count - 1], block);
	}
}

/* By address, and the longest first. */
static int compare_segments(const void *left, const void *right)
{
	const struct pool_segment *a = left, *b = right;

	if (a->address != b->address)
		return a->address < b->address ? -1 : 1;
	return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

/* A segment that changed may have been read twice. Returns the bytes of those that are left. */
static uint64_t drop_overlaps(struct caching_pool *pool)
{
	uint64_t end = 0, bytes = 0;
	size_t kept = 0;

	if (pool->segment_count)
		qsort(pool->segments, pool->segment_count, sizeof(*pool->segments),
		      compare_segments);
	for (size_t i = 0; i < pool->segment_count; i++) {
		const struct pool_segment segment = pool->segments[i];

		if (segment.address < end) {
			free(segment.blocks);
			continue;
		}
		end = segment.address + segment.bytes;
		bytes += segment.bytes;
		pool->segments[kept++] = segment;
	}
	pool->segment_count = kept;
	return bytes;
}

static void sum_blocks(struct caching_pool *pool, const struct pool_segment *segment)
{
	const bool is_private = segment->pool_id[0] || segment->pool_id[1];

	pool->private_reserved_bytes += is_private ? segment->bytes : 0;
	for (size_t i = 0; i < segment->block_count; i++) {
		const struct pool_block *block = &segment->blocks[i];

		if (block->state == POOL_BLOCK_ALLOCATED) {
			pool->private_allocated_bytes += is_private ? block->bytes : 0;
		} else if (block->state == POOL_BLOCK_WAITING) {
			pool->waiting_bytes += block->bytes;
			pool->waiting_blocks++;
		} else if (!is_private && block->bytes > pool->largest_free_bytes) {
			pool->largest_free_bytes = block->bytes;
		}
	}
}

static void forget_segments(struct caching_pool *pool)
{
	for (size_t i = 0; i < pool->segment_count; i++)
		free(pool->segments[i].blocks);
	pool->segment_count = 0;
}

/* Adds to the segments of earlier attempts, since each may miss others, unless one may have gone.
 */
static void attempt(struct memory *memory, uint64_t device, struct caching_pool *pool)
{
	struct reader reader = { .memory = memory, .pool = pool };
	struct pool_parts parts = { 0 };
	struct pool_totals totals;

	memory__forget(memory);
	if (!pool_layout__totals(memory, device, &totals) ||
	    !pool_layout__parts(memory, device, &parts))
		return;
	if (totals.reserved != pool->reserved_bytes || drop_overlaps(pool) > totals.reserved)
		forget_segments(pool);
	for (size_t i = 0; i < parts.class_count; i++)
		table__put(&reader.classes, parts.classes[i].address, &parts.classes[i]);
	for (size_t i = 0; i < parts.blocks.count; i++) {
		struct link link = { .at = parts.blocks.items[i] };

		if (!table__get(&reader.seen, link.at) && find_head(&reader, &link) &&
		    !table__get(&reader.seen, link.at) && read_chain(&reader, link))
			add_segments(&reader);
	}
	pool->allocated_bytes = totals.allocated;
	pool->requested_bytes = totals.requested;
	pool->reserved_bytes = totals.reserved;
	pool->allocated_at = totals.allocated_at;
	pool->reserved_at = totals.has_reserved ? totals.reserved_at : 0;
	pool->is_complete = drop_overlaps(pool) == totals.reserved;
	table__clear(&reader.classes, NULL);
	table__clear(&reader.seen, NULL);
	free(reader.chain);
	pool_parts__clear(&parts);
}

/* False if it made no sense of the device. */
static bool read_device(struct memory *memory, uint64_t device, struct caching_pool *pool)
{
	for (int i = 0; i < MAX_ATTEMPTS && !pool->is_complete; i++)
		attempt(memory, device, pool);
	for (size_t i = 0; i < pool->segment_count; i++)
		sum_blocks(pool, &pool->segments[i]);
	return pool->is_complete || pool->segment_count;
}

/* A C++ program that names the variable has a copy of its own, and then the library's stays 0. */
static uint64_t find_allocator(struct memory *memory, const struct region *library,
			       const char *symbol)
{
	const struct region *program = memory__find_file(memory, "");
	uint64_t variable;

	memory__symbols(memory, library, &symbol, 1, &variable);
	if (!memory__u64(memory, variable))
		memory__symbols(memory, program, &symbol, 1, &variable);
	return memory__u64(memory, variable);
}

/* Returns why not, as the end of a sentence, or NULL. */
static const char *read_allocator(struct rtti *rtti, const struct allocator *allocator,
				  uint64_t object, struct pools *pools)
{
	struct addresses devices = { 0 };
	const char *problem = NULL;

	if (!(rtti__kinds(rtti, object) & CLASS_CACHING_ALLOCATOR))
		return "is not the usual caching one";
	for (int i = 0; i < MAX_ATTEMPTS && !pool_layout__devices(rtti->memory, object, &devices);
	     i++)
		memory__forget(rtti->memory);
	if (!devices.count && pool_layout__was_used(rtti->memory, object))
		return "has an unknown layout";
	for (size_t i = 0; i < devices.count; i++) {
		struct caching_pool pool = { .device_type = allocator->device_type,
					     .device = (int)i };

		if (!read_device(rtti->memory, devices.items[i], &pool))
			problem = "has an unknown layout";
		/* One that has given all back is listed, so that its old figures do not stand. */
		if (!pool.segment_count && !(pool.is_complete && pool.reserved_at)) {
			free(pool.segments);
			continue;
		}
		pools->pools = array_grow(pools->pools, pools->count, sizeof(pool));
		pools->pools[pools->count++] = pool;
	}
	free(devices.items);
	return problem;
}

void pools__read(struct memory *memory, struct pools *pools)
{
	struct rtti rtti = { .memory = memory };

	*pools = (struct pools){ .read_ns = now_ns() };
	for (size_t i = 0; i < ARRAY_SIZE(allocators); i++) {
		const struct allocator *allocator = &allocators[i];
		const struct region *library = memory__find_file(memory, allocator->library);
		const char *problem;

		if (!library)
			continue;
		problem = read_allocator(&rtti, allocator,
					 find_allocator(memory, library, allocator->symbol), pools);
		if (problem && !pools->problem)
			pools->problem =
				xasprintf("PyTorch's %s allocator %s, so its pool is left out",
					  allocator->name, problem);
	}
	rtti__clear(&rtti);
}

void pools__clear(struct pools *pools)
{
	for (size_t i = 0; i < pools->count; i++) {
		forget_segments(&pools->pools[i]);
		free(pools->pools[i].segments);
	}
	free(pools->pools);
	free(pools->problem);
	*pools = (struct pools){ 0 };
}
