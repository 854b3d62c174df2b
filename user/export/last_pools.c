/* Rebuilds a process's pools from the last inspection in a trace, for PyTorch's snapshot. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "export/export.h"
#include "export/torch_snapshot.h"
#include "util/log.h"
#include "util/mem.h"

/* A pool's segments come first, and then its own reading, which makes them the last. */
struct track {
	const struct process *process;
	const struct type *type;
	struct caching_pool coming, last;
	struct table stacks; /* of the last, by address */
	uint64_t read_ns;
	bool is_damaged;
};

struct last_pools {
	struct listener listener;
	struct keyed tracks;
	struct torch_snapshot_frame *frames;
	char **names;
	size_t frame_count;
};

static void clear_segments(struct caching_pool *pool)
{
	for (size_t i = 0; i < pool->segment_count; i++)
		free(pool->segments[i].blocks);
	free(pool->segments);
	*pool = (struct caching_pool){ 0 };
}

static bool add_blocks(struct pool_segment *segment, const char *text)
{
	while (*text) {
		const char *letter = strchr(POOL_BLOCK_LETTERS, *text);
		struct pool_block block = { .address = segment->address + segment->bytes };
		char *end;

		block.bytes = strtoull(text + 1, &end, 10);
		if (*end == '/')
			block.requested_bytes = strtoull(end + 1, &end, 10);
		if (!letter || !block.bytes || block.requested_bytes > block.bytes ||
		    block.bytes > UINT64_MAX - block.address || (*end && *end != ' '))
			return false;
		block.state = (enum pool_block_state)(letter - POOL_BLOCK_LETTERS);
		segment->blocks = array_grow(segment->blocks, segment->block_count, sizeof(block));
		segment->blocks[segment->block_count++] = block;
		segment->bytes += block.bytes;
		text = end + !!*end;
	}
	return true;
}

/* A segment with many blocks takes several readings. */
static void add_segment(struct track *track, const struct reading *reading)
{
	const uint64_t address = reading__number(reading, "address");
	const struct attr_list *attrs = &reading->attrs;
	struct caching_pool *pool = &track->coming;

	if (!pool->segment_count || pool->segments[pool->segment_count - 1].address != address) {
		struct pool_segment segment = {
			.address = address,
			.stream = reading__number(reading, "stream"),
			.is_small = !strcmp(attr_list__text(attrs, "size_class") ?: "", "small"),
			.is_expandable = reading__number(reading, "expandable"),
		};
		char *rest;

		segment.pool_id[0] =
			strtoull(attr_list__text(attrs, "private_pool") ?: "", &rest, 10);
		segment.pool_id[1] = strtoull(rest, NULL, 10);
		pool->segments = array_grow(pool->segments, pool->segment_count, sizeof(segment));
		pool->segments[pool->segment_count++] = segment;
	}
	track->is_damaged |= !add_blocks(&pool->segments[pool->segment_count - 1],
					 attr_list__text(attrs, "blocks") ?: "?");
}

/* One that began after the pool was read has only taken the address of the one that was in it. */
static void note_stack(void *context, const struct block *block)
{
	struct track *track = context;
	const struct origin *origin = block->origin;

	if (origin->stack && origin->pool->type == track->type &&
	    origin->pool->device == track->last.device &&
	    (block->start_ns <= track->read_ns || block->is_restated))
		table__put(&track->stacks, block->address, (void *)origin->stack);
}

static void finish_pool(struct track *track, const struct reading *reading)
{
	uint64_t bytes = 0;

	clear_segments(&track->last);
	table__clear(&track->stacks, NULL);
	track->last = track->coming;
	track->coming = (struct caching_pool){ 0 };
	for (size_t i = 0; i < track->last.segment_count; i++)
		bytes += track->last.segments[i].bytes;
	track->last.device = reading->device;
	track->last.is_complete = bytes == reading__number(reading, "reserved");
	track->process = reading->process;
	track->type = reading->type;
	track->read_ns = reading__number(reading, "read_ns");
	process__visit_blocks(reading->process, note_stack, track);
}

static void on_reading(struct listener *listener, const struct reading *reading)
{
	struct last_pools *pools = (struct last_pools *)listener;
	struct track *track;

	if ((reading->kind != READING_SEGMENT && reading->kind != READING_POOL) ||
	    reading->device < 0 || reading->device > INT16_MAX)
		return;
	track = keyed__at(&pools->tracks, reading->process->id, (uint64_t)reading->device, 0,
			  sizeof(*track));
	if (reading->kind == READING_SEGMENT)
		add_segment(track, reading);
	else
		finish_pool(track, reading);
}

static void clear_frames(struct last_pools *pools)
{
	for (size_t i = 0; i < pools->frame_count; i++)
		free(pools->names[i]);
	free(pools->names);
	free(pools->frames);
}

static size_t stack_of(void *context, const struct caching_pool *pool,
		       const struct pool_block *block, const struct torch_snapshot_frame **frames)
{
	struct last_pools *pools = context;
	const struct stack *stack = NULL;
	const struct frame **path;
	uint32_t count;

	for_each_item(const struct track, track, &pools->tracks)
		if (track->process && track->last.device == pool->device)
			stack = table__get(&track->stacks, block->address);
	if (!stack)
		return 0;
	clear_frames(pools);
	path = stack__call_path(stack, &count);
	pools->names = xcalloc(count, sizeof(*pools->names));
	*frames = pools->frames = xcalloc(count, sizeof(*pools->frames));
	for (uint32_t i = 0; i < count; i++) {
		pools->names[i] = frame__name(path[i]);
		pools->frames[i] = (struct torch_snapshot_frame){ pools->names[i],
								  path[i]->file ?: path[i]->module,
								  path[i]->line };
	}
	free(path);
	return pools->frame_count = count;
}

/* Returns how many of the tracks are in @chosen, or logs why there are none. */
static size_t choose(const struct last_pools *pools, struct caching_pool *chosen)
{
	const struct process *process = NULL;
	size_t count = 0;

	for_each_item(const struct track, track, &pools->tracks) {
		if (!track->process)
			continue;
		if (process && process != track->process) {
			log_line(
				"a snapshot is of one process, but pids %d and %d both have a pool; "
				"choose one with --pid",
				process->pid, track->process->pid);
			return 0;
		}
		if (track->is_damaged) {
			log_line("the trace has a damaged segment for pid %d; inspect it again",
				 track->process->pid);
			return 0;
		}
		process = track->process;
		chosen[count++] = track->last;
	}
	if (!count)
		log_line(
			"the input has no inspection of PyTorch's pool on a GPU or an NPU; take one "
			"with `memscope-bpf inspect -p PID -o FILE`");
	for (size_t i = 0; i < count; i++)
		if (!chosen[i].is_complete)
			log_line(
				"the pool of device %d kept changing while it was read, so some of "
				"its segments are missing",
				chosen[i].device);
	return count;
}

int export_torch_snapshot(struct reader *reader, struct whole_file *out)
{
	struct last_pools pools = { .listener.reading = on_reading };
	struct caching_pool *chosen;
	size_t count;
	int err;

	stream__listen(reader__stream(reader), &pools.listener);
	err = reader__run(reader);
	stream__unlisten(reader__stream(reader), &pools.listener);
	chosen = xcalloc(pools.tracks.count, sizeof(*chosen));
	count = err ? 0 : choose(&pools, chosen);
	if (count)
		torch_snapshot__write(out->stream, chosen, count, stack_of, &pools);
	free(chosen);
	clear_frames(&pools);
	for_each_item(struct track, track, &pools.tracks) {
		clear_segments(&track->coming);
		clear_segments(&track->last);
		table__clear(&track->stacks, NULL);
	}
	keyed__clear(&pools.tracks);
	return err ?: count ? 0 : -ENODATA;
}
