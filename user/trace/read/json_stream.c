#include "trace/read/json_stream.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

#define BATCHES 3
/* Batches start small, as most parts of a long recording wait at their first lines. */
#define FIRST_BATCH_BYTES 1024
#define MAX_BATCH_BYTES (512U << 10)
#define THREAD_WORTHY_BYTES (32U << 10)

struct entry {
	size_t offset, length, root;
	struct parsed_line line;
};

struct batch {
	struct json_line *parser;
	char *text;
	size_t length, capacity;
	struct entry *entries;
	size_t count, entry_capacity;
	pthread_t thread;
	bool has_thread, is_parsed;
};

struct json_stream {
	struct lines *lines;
	struct batch batches[BATCHES];
	size_t current, given;
	size_t batch_bytes;
	bool is_drained;
	bool (*is_needless)(const char *text, size_t length);
};

struct json_stream *json_stream__new(struct lines *lines)
{
	struct json_stream *stream = xcalloc(1, sizeof(*stream));

	stream->lines = lines;
	stream->batch_bytes = FIRST_BATCH_BYTES;
	for (size_t i = 0; i < BATCHES; i++)
		stream->batches[i].parser = json_line__new();
	return stream;
}

void json_stream__skip(struct json_stream *stream,
		       bool (*is_needless)(const char *text, size_t length))
{
	stream->is_needless = is_needless;
}

static void *parse_batch(void *argument)
{
	struct batch *batch = argument;
	const char *problem = NULL;

	json_line__reset(batch->parser);
	for (size_t i = 0; i < batch->count && !problem; i++) {
		struct entry *entry = &batch->entries[i];

		problem = entry->line.problem = json_line__parse(
			batch->parser, batch->text + entry->offset, entry->length, &entry->root);
	}
	batch->is_parsed = true;
	return NULL;
}

static void join(struct batch *batch)
{
	if (batch->has_thread)
		pthread_join(batch->thread, NULL);
	batch->has_thread = false;
}

void json_stream__free(struct json_stream *stream)
{
	for (struct batch *batch = stream->batches; batch < stream->batches + BATCHES; batch++) {
		join(batch);
		json_line__free(batch->parser);
		free(batch->text);
		free(batch->entries);
	}
	free(stream);
}

static void add_line(struct batch *batch, const struct lines *lines, const char *text,
		     size_t length)
{
	if (batch->length + length > batch->capacity) {
		batch->capacity = 2 * (batch->length + length);
		batch->text = xreallocarray(batch->text, batch->capacity, 1);
	}
	if (batch->count == batch->entry_capacity) {
		batch->entry_capacity = 2 * batch->count + 1;
		batch->entries =
			xreallocarray(batch->entries, batch->entry_capacity, sizeof(struct entry));
	}
	batch->entries[batch->count++] = (struct entry){
		.offset = batch->length,
		.length = length,
		.line = { .number = lines->number,
			  .lacks_ending = lines->lacks_ending,
			  .parser = batch->parser },
	};
	memcpy(batch->text + batch->length, text, length);
	batch->length += length;
}

static int refill(struct json_stream *stream, struct batch *batch)
{
	batch->count = batch->length = 0;
	batch->is_parsed = false;
	while (!stream->is_drained && batch->length < stream->batch_bytes) {
		size_t length;
		char *text;
		int err = lines__next(stream->lines, &text, &length);

		if (err)
			return err;
		stream->is_drained = !text;
		if (text && strspn(text, " \t") < length &&
		    !(stream->is_needless && stream->is_needless(text, length)))
			add_line(batch, stream->lines, text, length);
	}
	if (stream->batch_bytes < MAX_BATCH_BYTES)
		stream->batch_bytes *= 2;
	batch->has_thread = batch->length >= THREAD_WORTHY_BYTES &&
			    !pthread_create(&batch->thread, NULL, parse_batch, batch);
	return 0;
}

int json_stream__next(struct json_stream *stream, struct parsed_line *line)
{
	struct batch *batch = &stream->batches[stream->current];
	const struct entry *entry;

	for (size_t tries = 0; stream->given == batch->count; tries++) {
		int err = refill(stream, batch);

		if (err || tries == BATCHES) {
			*line = (struct parsed_line){ 0 };
			return err;
		}
		stream->current = (stream->current + 1) % BATCHES;
		stream->given = 0;
		batch = &stream->batches[stream->current];
		join(batch);
		if (!batch->is_parsed)
			parse_batch(batch);
	}
	entry = &batch->entries[stream->given++];
	*line = entry->line;
	if (!line->problem)
		line->root = json_line__node(batch->parser, entry->root);
	return 0;
}
