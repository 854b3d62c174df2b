/* usage: torch-json PID SNAPSHOT [OBJECT...]
 *
 * Prints what the readers of tensors and pools find in a process, with no walk of Python's heap:
 * each OBJECT is the address of a Python object to ask about. Writes the pools to the file
 * SNAPSHOT.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "export/torch_snapshot.h"
#include "inspect/memory.h"

static const char *const link_names[] = { "own", "grad", "saved" };
static const char *const backing_names[] = { "private", "pinned", "shared", "file" };
static const char *const state_names[] = { "inactive", "active_allocated", "active_pending_free" };

static const char *device_name(enum torch_device_type type)
{
	if (type == TORCH_DEVICE_CPU)
		return "cpu";
	return type == TORCH_DEVICE_CUDA ? "cuda" : type == TORCH_DEVICE_NPU ? "npu" : "other";
}

static void print_problem(const char *problem)
{
	if (problem)
		printf("{\"is\":\"problem\",\"text\":\"%s\"}\n", problem);
}

static void print_link(void *context, size_t index, enum torch_link link)
{
	printf("{\"is\":\"link\",\"from\":%s,\"index\":%zu,\"link\":\"%s\"}\n", (char *)context,
	       index, link_names[link]);
}

static void print_object(void *context, uint64_t object, enum torch_link link)
{
	printf("{\"is\":\"object\",\"from\":%s,\"object\":%" PRIu64 ",\"link\":\"%s\"}\n",
	       (char *)context, object, link_names[link]);
}

static void print_storage(const struct torch_storage *storage, size_t index)
{
	printf("{\"is\":\"storage\",\"index\":%zu,\"address\":%" PRIu64 ",\"bytes\":%" PRIu64
	       ",\"used\":%" PRIu64 ",\"device\":\"%s:%d\",\"backing\":\"%s\",\"views\":%u,"
	       "\"dtype\":\"%s\",\"rank\":%u,\"shape\":[",
	       index, storage->address, storage->bytes, storage->used_bytes,
	       device_name(storage->device_type), storage->device, backing_names[storage->backing],
	       storage->views, storage->dtype ?: "", storage->rank);
	for (size_t i = 0; i < storage->rank && i < TORCH_MAX_RANK; i++)
		printf("%s%" PRId64, i ? "," : "", storage->shape[i]);
	puts("]}");
}

static void print_tensors(struct memory *memory, char **objects)
{
	struct torch_heap *heap = torch_heap__new(memory);
	struct torch_visitor visitor = { print_link, print_object, NULL };
	const struct torch_storage *storages;
	size_t count;

	if (!heap)
		return;
	for (char **object = objects; (visitor.context = *object); object++)
		torch_heap__visit(heap, strtoull(*object, NULL, 10), &visitor);
	for (char **object = objects; (visitor.context = *object); object++)
		torch_heap__visit_graph(heap, strtoull(*object, NULL, 10), &visitor);
	memory__scan(memory, torch_heap__scan, heap);
	print_problem(torch_heap__finish(heap));
	storages = torch_heap__storages(heap, &count);
	for (size_t i = 0; i < count; i++)
		if (!storages[i].is_gone)
			print_storage(&storages[i], i);
	printf("{\"is\":\"scan\",\"bytes\":%" PRIu64 "}\n", memory__counts(memory).scanned_bytes);
	torch_heap__free(heap);
}

static void print_segment(const struct pool_segment *segment)
{
	printf("{\"address\":%" PRIu64 ",\"total_size\":%" PRIu64 ",\"stream\":%" PRIu64
	       ",\"segment_pool_id\":[%" PRIu64 ",%" PRIu64 "],\"segment_type\":\"%s\","
	       "\"is_expandable\":%d,\"blocks\":[",
	       segment->address, segment->bytes, segment->stream, segment->pool_id[0],
	       segment->pool_id[1], segment->is_small ? "small" : "large", segment->is_expandable);
	for (size_t i = 0; i < segment->block_count; i++) {
		const struct pool_block *block = &segment->blocks[i];

		printf("%s{\"address\":%" PRIu64 ",\"size\":%" PRIu64 ",\"requested_size\":%" PRIu64
		       ",\"state\":\"%s\"}",
		       i ? "," : "", block->address, block->bytes, block->requested_bytes,
		       state_names[block->state]);
	}
	printf("]}");
}

static void print_pool(const struct caching_pool *pool)
{
	printf("{\"is\":\"pool\",\"device\":\"%s:%d\",\"allocated\":%" PRIu64
	       ",\"requested\":%" PRIu64 ",\"reserved\":%" PRIu64 ",\"largest_free\":%" PRIu64
	       ",\"waiting\":%" PRIu64 ",\"waiting_blocks\":%" PRIu64
	       ",\"private_reserved\":%" PRIu64 ",\"private_allocated\":%" PRIu64
	       ",\"is_complete\":%d,\"segments\":[",
	       device_name(pool->device_type), pool->device, pool->allocated_bytes,
	       pool->requested_bytes, pool->reserved_bytes, pool->largest_free_bytes,
	       pool->waiting_bytes, pool->waiting_blocks, pool->private_reserved_bytes,
	       pool->private_allocated_bytes, pool->is_complete);
	for (size_t i = 0; i < pool->segment_count; i++) {
		printf("%s", i ? "," : "");
		print_segment(&pool->segments[i]);
	}
	puts("]}");
}

/* A block of a whole number of KiB gets a stack, with the awkward names that a trace can have. */
static size_t stack_of(void *context, const struct caching_pool *pool,
		       const struct pool_block *block, const struct torch_snapshot_frame **frames)
{
	static const struct torch_snapshot_frame stack[] = {
		{ "forward", "/srv/mod\xc3\xa8le.py", 12 },
		{ "bad\xff", NULL, 0 },
		{ NULL, "main.py", 3000000000 },
	};

	(void)context, (void)pool;
	*frames = stack;
	return block->requested_bytes % 1024 ? 0 : 3;
}

int main(int argc, char **argv)
{
	struct memory_source *source;
	struct memory *memory;
	struct pools pools;
	FILE *snapshot;
	int error;

	if (argc < 3)
		return 2;
	error = process_source__open((pid_t)strtol(argv[1], NULL, 10), &source);
	if (error) {
		fprintf(stderr, "torch-json: %s\n", strerror(-error));
		return 1;
	}
	memory = memory__new(source, NULL);
	print_tensors(memory, argv + 3);
	pools__read(memory, &pools);
	memory__free(memory);
	print_problem(pools.problem);
	for (size_t i = 0; i < pools.count; i++)
		print_pool(&pools.pools[i]);
	snapshot = fopen(argv[2], "we");
	if (snapshot)
		torch_snapshot__write(snapshot, pools.pools, pools.count, stack_of, NULL);
	pools__clear(&pools);
	return !snapshot || fclose(snapshot);
}
