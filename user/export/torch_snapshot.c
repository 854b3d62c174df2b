/* The viewer has its own unpickler, which knows only some opcodes: those of plain data. */
#include "export/torch_snapshot.h"

#include <stdlib.h>
#include <string.h>

#include "util/intern.h"
#include "util/utf8.h"

#define PROTOCOL 2

enum opcode {
	OP_STOP = '.',
	OP_BININT = 'J',
	OP_BINUNICODE = 'X',
	OP_EMPTY_LIST = ']',
	OP_APPEND = 'a',
	OP_LONG_BINGET = 'j',
	OP_LONG_BINPUT = 'r',
	OP_SETITEM = 's',
	OP_EMPTY_DICT = '}',
	OP_PROTO = 0x80,
	OP_TUPLE2 = 0x86,
	OP_NEWTRUE = 0x88,
	OP_NEWFALSE = 0x89,
	OP_LONG1 = 0x8a,
};

struct writer {
	FILE *out;
	torch_snapshot_stack *stack;
	void *context;
	struct intern texts; /* each followed by its place in the pickle's memo */
	uint32_t text_count;
};

static const char *const state_names[] = {
	[POOL_BLOCK_FREE] = "inactive",
	[POOL_BLOCK_ALLOCATED] = "active_allocated",
	[POOL_BLOCK_WAITING] = "active_pending_free",
};

static void put(struct writer *writer, uint8_t byte)
{
	putc(byte, writer->out);
}

static void put_little_endian(struct writer *writer, uint64_t value, size_t size)
{
	for (size_t i = 0; i < size; i++, value >>= 8)
		put(writer, value);
}

static void put_number(struct writer *writer, uint64_t value)
{
	/* Numbers are signed, and the viewer gives one of nine bytes another type. */
	const size_t size = value <= INT32_MAX ? 4 : value <= INT64_MAX ? 8 : 9;

	put(writer, size == 4 ? OP_BININT : OP_LONG1);
	if (size != 4)
		put(writer, size);
	put_little_endian(writer, value, size);
}

/* One byte that is not UTF-8 would keep Python from loading the file. */
static void put_new_text(struct writer *writer, const char *text)
{
	char *repaired = utf8_repaired(text);

	put(writer, OP_BINUNICODE);
	put_little_endian(writer, strlen(repaired ?: text), 4);
	fputs(repaired ?: text, writer->out);
	free(repaired);
}

static void put_text(struct writer *writer, const char *text)
{
	const size_t size = strlen(text) + 1;
	uint32_t place;
	bool is_new;
	char *kept = intern__bytes(&writer->texts, text, size, sizeof(place), &is_new);

	if (is_new) {
		memcpy(kept + size, &writer->text_count, sizeof(place));
		writer->text_count++;
		put_new_text(writer, text);
	}
	memcpy(&place, kept + size, sizeof(place));
	put(writer, is_new ? OP_LONG_BINPUT : OP_LONG_BINGET);
	put_little_endian(writer, place, sizeof(place));
}

static void set_number(struct writer *writer, const char *key, uint64_t value)
{
	put_text(writer, key);
	put_number(writer, value);
	put(writer, OP_SETITEM);
}

static void set_text(struct writer *writer, const char *key, const char *text)
{
	put_text(writer, key);
	put_text(writer, text);
	put(writer, OP_SETITEM);
}

/* OP_SETITEM ends it. */
static void begin_list(struct writer *writer, const char *key)
{
	put_text(writer, key);
	put(writer, OP_EMPTY_LIST);
}

static void set_frames(struct writer *writer, const struct torch_snapshot_frame *frames,
		       size_t count)
{
	begin_list(writer, "frames");
	for (size_t i = 0; i < count; i++) {
		put(writer, OP_EMPTY_DICT);
		set_text(writer, "name", frames[i].function ?: "??");
		set_text(writer, "filename", frames[i].file ?: "??");
		set_number(writer, "line", frames[i].line);
		put(writer, OP_APPEND);
	}
	put(writer, OP_SETITEM);
}

static void append_block(struct writer *writer, const struct caching_pool *pool,
			 const struct pool_block *block)
{
	const struct torch_snapshot_frame *frames = NULL;
	size_t depth = 0;

	if (writer->stack && block->state != POOL_BLOCK_FREE)
		depth = writer->stack(writer->context, pool, block, &frames);
	put(writer, OP_EMPTY_DICT);
	set_number(writer, "address", block->address);
	set_number(writer, "size", block->bytes);
	set_number(writer, "requested_size", block->requested_bytes);
	set_text(writer, "state", state_names[block->state]);
	set_frames(writer, frames, depth);
	put(writer, OP_APPEND);
}

static void set_blocks(struct writer *writer, const struct caching_pool *pool,
		       const struct pool_segment *segment)
{
	uint64_t allocated = 0, active = 0, requested = 0;

	begin_list(writer, "blocks");
	for (size_t i = 0; i < segment->block_count; i++) {
		const struct pool_block *block = &segment->blocks[i];

		append_block(writer, pool, block);
		if (block->state == POOL_BLOCK_FREE)
			continue;
		allocated += block->state == POOL_BLOCK_ALLOCATED ? block->bytes : 0;
		active += block->bytes;
		requested += block->requested_bytes;
	}
	put(writer, OP_SETITEM);
	set_number(writer, "allocated_size", allocated);
	set_number(writer, "active_size", active);
	set_number(writer, "requested_size", requested);
}

static void append_segment(struct writer *writer, const struct caching_pool *pool,
			   const struct pool_segment *segment)
{
	put(writer, OP_EMPTY_DICT);
	set_number(writer, "device", pool->device);
	set_number(writer, "address", segment->address);
	set_number(writer, "total_size", segment->bytes);
	set_number(writer, "stream", segment->stream);
	set_text(writer, "segment_type", segment->is_small ? "small" : "large");
	put_text(writer, "segment_pool_id");
	put_number(writer, segment->pool_id[0]);
	put_number(writer, segment->pool_id[1]);
	put(writer, OP_TUPLE2);
	put(writer, OP_SETITEM);
	put_text(writer, "is_expandable");
	put(writer, segment->is_expandable ? OP_NEWTRUE : OP_NEWFALSE);
	put(writer, OP_SETITEM);
	set_frames(writer, NULL, 0);
	set_blocks(writer, pool, segment);
	put(writer, OP_APPEND);
}

void torch_snapshot__write(FILE *out, const struct caching_pool *pools, size_t count,
			   torch_snapshot_stack *stack, void *context)
{
	struct writer writer = { .out = out, .stack = stack, .context = context };
	int last_device = 0;

	put(&writer, OP_PROTO);
	put(&writer, PROTOCOL);
	put(&writer, OP_EMPTY_DICT);
	begin_list(&writer, "segments");
	for (size_t next = 0; next < count; next++) {
		const struct caching_pool *pool = &pools[next];

		for (size_t i = 0; i < pool->segment_count; i++)
			append_segment(&writer, pool, &pool->segments[i]);
		last_device = pool->device > last_device ? pool->device : last_device;
	}
	put(&writer, OP_SETITEM);
	/* The viewer offers the devices that have a history, even an empty one, and segments. */
	begin_list(&writer, "device_traces");
	for (int device = 0; device <= last_device; device++) {
		put(&writer, OP_EMPTY_LIST);
		put(&writer, OP_APPEND);
	}
	put(&writer, OP_SETITEM);
	put(&writer, OP_STOP);
	intern__clear(&writer.texts);
}
