#include "inspect/publish_pools.h"

#include <inttypes.h>
#include <stdlib.h>

#include "target/environment.h"
#include "util/mem.h"

/* Keeps a line far below the longest that can be read back. */
#define MAX_LINE_BLOCKS 4096

struct numbering {
	pid_t pid;
	struct call_reader *reader;
	struct call_reader without_probes;
};

static int trace_device(struct numbering *numbering, int device)
{
	if (!numbering->reader) {
		char **environment = environment__read(numbering->pid);

		numbering->reader = &numbering->without_probes;
		call_reader__set_visible_devices(
			numbering->reader,
			environment__get(environment, "ASCEND_RT_VISIBLE_DEVICES") ?: "");
		environment__free(environment);
	}
	call_reader__use_devices(numbering->reader);
	if (device < 0 || device >= MAX_USER_DEVICES || !numbering->reader->logical_devices[device])
		return device;
	return numbering->reader->logical_devices[device] - 1;
}

void inspection__use_trace_devices(struct inspection *inspection, struct call_reader *reader)
{
	struct numbering numbering = { inspection->pid, .reader = reader };

	for (size_t i = 0; i < inspection->row_count; i++) {
		struct held_device *device = &inspection->rows[i].device;

		if (device->type == HELD_ON_NPU)
			device->index = trace_device(&numbering, device->index);
	}
	for (size_t i = 0; i < inspection->pools.count; i++) {
		struct caching_pool *pool = &inspection->pools.pools[i];

		if (pool->device_type == TORCH_DEVICE_NPU)
			pool->device = trace_device(&numbering, pool->device);
	}
}

static char *describe_blocks(const struct pool_block *blocks, size_t count)
{
	char *text;
	size_t size;
	FILE *out = xmemstream(&text, &size);

	for (size_t i = 0; i < count; i++) {
		fprintf(out, "%s%c%" PRIu64, i ? " " : "", POOL_BLOCK_LETTERS[blocks[i].state],
			blocks[i].bytes);
		if (blocks[i].state != POOL_BLOCK_FREE)
			fprintf(out, "/%" PRIu64, blocks[i].requested_bytes);
	}
	if (fclose(out))
		out_of_memory();
	return text;
}

static void publish_segment(struct stream *stream, struct reading reading,
			    const struct pool_segment *segment)
{
	char *pool_id = xasprintf("%" PRIu64 " %" PRIu64, segment->pool_id[0], segment->pool_id[1]);

	reading.kind = READING_SEGMENT;
	for (size_t done = 0; done < segment->block_count; done += MAX_LINE_BLOCKS) {
		size_t left = segment->block_count - done;
		char *blocks = describe_blocks(segment->blocks + done,
					       left < MAX_LINE_BLOCKS ? left : MAX_LINE_BLOCKS);
		struct attrs attrs = { 0 };

		attrs__address(&attrs, "address", segment->address);
		attrs__unsigned(&attrs, "bytes", segment->bytes);
		attrs__address(&attrs, "stream", segment->stream);
		attrs__text(&attrs, "size_class", segment->is_small ? "small" : "large");
		attrs__unsigned(&attrs, "expandable", segment->is_expandable);
		if (segment->pool_id[0] || segment->pool_id[1])
			attrs__text(&attrs, "private_pool", pool_id);
		attrs__text(&attrs, "blocks", blocks);
		reading.attrs = attrs__list(&attrs);
		stream__reading(stream, reading);
		free(blocks);
	}
	free(pool_id);
}

/* The last five are sums over the blocks, so they are wrong if a segment is missing. */
static void publish_figures(struct stream *stream, struct reading reading,
			    const struct caching_pool *pool, uint64_t read_ns)
{
	const bool is_known = pool->is_complete;
	struct attrs attrs = { 0 };

	attrs__time(&attrs, "read_ns", read_ns);
	attrs__unsigned(&attrs, "allocated", pool->allocated_bytes);
	attrs__unsigned(&attrs, "requested", pool->requested_bytes);
	attrs__unsigned(&attrs, "reserved", pool->reserved_bytes);
	attrs__if_known(&attrs, "largest_free", pool->largest_free_bytes, is_known);
	attrs__if_known(&attrs, "waiting", pool->waiting_bytes, is_known);
	attrs__if_known(&attrs, "waiting_blocks", pool->waiting_blocks, is_known);
	attrs__if_known(&attrs, "private_reserved", pool->private_reserved_bytes, is_known);
	attrs__if_known(&attrs, "private_allocated", pool->private_allocated_bytes, is_known);
	reading.attrs = attrs__list(&attrs);
	stream__reading(stream, reading);
}

static void watch_counters(struct call_reader *reader, const struct type *type,
			   const struct caching_pool *pool)
{
	const struct block_kind kind = { type, "device", type->name, .device = pool->device,
					 .host_device = NO_DEVICE };

	pool_counters__add(&reader->pool_counters, call_reader__account(reader, &kind),
			   pool->allocated_at, pool->reserved_at);
}

void publish_pools(struct stream *stream, struct process *process, struct call_reader *reader,
		   const struct pools *pools)
{
	for (size_t i = 0; i < pools->count; i++) {
		const struct caching_pool *pool = &pools->pools[i];
		const char *type = pool->device_type == TORCH_DEVICE_NPU ? "PTA" : "TORCH_CUDA";
		const struct reading reading = { READING_POOL, process,
						 catalog__type(&stream->catalog, type),
						 .device = pool->device };

		for (size_t k = 0; k < pool->segment_count; k++)
			publish_segment(stream, reading, &pool->segments[k]);
		publish_figures(stream, reading, pool, pools->read_ns);
		if (reader)
			watch_counters(reader, reading.type, pool);
	}
}
