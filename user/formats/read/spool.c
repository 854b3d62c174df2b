/* A merge sort. Records are packed into a batch, each full batch is sorted and appended to the
 * file, and reading merges the batches through a heap. The last batch never leaves memory.
 */
#include "formats/read/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/log.h"
#include "util/mem.h"
#include "util/write_all.h"

#define BATCH_BYTES (2U << 20)
#define READ_BYTES (8U << 10)

struct bytes {
	char *data;
	size_t length, capacity;
};

/* In a sorted batch, it leads each packed record. */
struct key {
	uint64_t time_ns, rank, number;
	uint32_t start, size; /* of the record, among the unsorted ones */
};

struct batch {
	struct key next;
	struct bytes window; /* what has been read of it, with the record of `next` at `start` */
	size_t start;
	off_t offset, end; /* of the rest, in the file */
};

struct spool {
	struct bytes keys, unsorted, sorted;
	uint64_t added;
	int fd;
	off_t file_size;
	struct batch *batches;
	size_t batch_count;
	size_t heap_count; /* those not read to their end come first, as a heap */
	bool is_reading;
	struct record record;
	struct attr attrs[MAX_SAVED_ATTRS];
};

struct spool *spool__new(void)
{
	struct spool *spool = xcalloc(1, sizeof(*spool));

	spool->fd = -1;
	return spool;
}

void spool__free(struct spool *spool)
{
	if (!spool)
		return;
	if (spool->fd >= 0)
		close(spool->fd);
	for (size_t i = 0; i < spool->batch_count; i++)
		free(spool->batches[i].window.data);
	free(spool->batches);
	free(spool->keys.data);
	free(spool->unsorted.data);
	free(spool->sorted.data);
	free(spool);
}

static int fail(int err)
{
	log_line("cannot sort the input by time: %s; point TMPDIR at a directory with room for it",
		 strerror(-err));
	return -EIO;
}

static inline char *make_room(struct bytes *bytes, size_t size)
{
	if (!bytes->data || bytes->length + size > bytes->capacity) {
		bytes->capacity = 2 * bytes->length + size;
		bytes->data = xreallocarray(bytes->data, bytes->capacity, 1);
	}
	return bytes->data + bytes->length;
}

static inline void pack(struct bytes *bytes, const void *data, size_t size)
{
	memcpy(make_room(bytes, size), data, size);
	bytes->length += size;
}

static void pack_text(struct bytes *bytes, const char *text)
{
	pack(bytes, text, strlen(text) + 1);
}

/* The catalog's pointers stay valid, so only the name and the attributes need copying. */
static void pack_record(struct bytes *bytes, const struct record *record)
{
	pack(bytes, record, sizeof(*record));
	if (record->name)
		pack_text(bytes, record->name);
	for (size_t i = 0; i < record->attrs.count; i++) {
		const struct attr *attr = &record->attrs.items[i];

		pack(bytes, &(char){ (char)attr->type }, 1);
		pack_text(bytes, attr->key);
		if (attr->type == ATTR_TEXT)
			pack_text(bytes, attr->as_text);
		else
			pack(bytes, &attr->as_unsigned, sizeof(attr->as_unsigned));
	}
}

static void unpack(const char **cursor, void *data, size_t size)
{
	memcpy(data, *cursor, size);
	*cursor += size;
}

static const char *unpack_text(const char **cursor)
{
	const char *text = *cursor;

	*cursor += strlen(text) + 1;
	return text;
}

static void unpack_record(const char *cursor, struct record *record, struct attr *attrs)
{
	unpack(&cursor, record, sizeof(*record));
	if (record->name)
		record->name = unpack_text(&cursor);
	record->attrs.items = attrs;
	for (struct attr *attr = attrs; attr < attrs + record->attrs.count; attr++) {
		attr->type = (enum attr_type)(unsigned char)*cursor++;
		attr->key = unpack_text(&cursor);
		if (attr->type == ATTR_TEXT)
			attr->as_text = unpack_text(&cursor);
		else
			unpack(&cursor, &attr->as_unsigned, sizeof(attr->as_unsigned));
	}
}

static bool is_before(const struct key *a, const struct key *b)
{
	if (a->time_ns != b->time_ns)
		return a->time_ns < b->time_ns;
	return a->rank != b->rank ? a->rank < b->rank : a->number < b->number;
}

static int compare_keys(const void *left, const void *right)
{
	return is_before(left, right) ? -1 : is_before(right, left);
}

/* Moves the records from `unsorted` to `sorted`, and returns their new batch. */
static struct batch *sort_batch(struct spool *spool)
{
	struct key *keys = (struct key *)spool->keys.data;
	size_t count = spool->keys.length / sizeof(*keys);

	qsort(keys, count, sizeof(*keys), compare_keys);
	spool->sorted.length = 0;
	for (const struct key *key = keys; key < keys + count; key++) {
		pack(&spool->sorted, key, sizeof(*key));
		pack(&spool->sorted, spool->unsorted.data + key->start, key->size);
	}
	spool->keys.length = spool->unsorted.length = 0;
	spool->batches = array_grow(spool->batches, spool->batch_count, sizeof(struct batch));
	spool->batches[spool->batch_count] = (struct batch){ 0 };
	return &spool->batches[spool->batch_count++];
}

static int open_file(struct spool *spool)
{
	char *path = xasprintf("%s/.memscope-XXXXXX", getenv("TMPDIR") ?: P_tmpdir);
	int err;

	spool->fd = mkostemp(path, O_CLOEXEC);
	err = spool->fd < 0 || unlink(path) ? -errno : 0;
	free(path);
	return err;
}

static int spill(struct spool *spool)
{
	struct batch *batch = sort_batch(spool);
	int err = spool->fd < 0 ? open_file(spool) : 0;

	batch->offset = spool->file_size;
	batch->end = spool->file_size += (off_t)spool->sorted.length;
	if (!err)
		err = write_all(spool->fd, spool->sorted.data, spool->sorted.length);
	return err ? fail(err) : 0;
}

int spool__add(struct spool *spool, const struct record *record, uint64_t rank)
{
	int err = spool->unsorted.length >= BATCH_BYTES ? spill(spool) : 0;
	struct key key = { record->time_ns, rank, spool->added++,
			   .start = (uint32_t)spool->unsorted.length };

	pack_record(&spool->unsorted, record);
	key.size = (uint32_t)spool->unsorted.length - key.start;
	pack(&spool->keys, &key, sizeof(key));
	return err;
}

/* Makes the window hold the next @size bytes of @batch. */
static int read_ahead(const struct spool *spool, struct batch *batch, size_t size)
{
	struct bytes *window = &batch->window;
	size_t wanted = size > READ_BYTES ? size : READ_BYTES;
	ssize_t got;

	if (window->length - batch->start >= size)
		return 0;
	window->length -= batch->start;
	if (window->length)
		memmove(window->data, window->data + batch->start, window->length);
	batch->start = 0;
	wanted -= window->length;
	if ((off_t)wanted > batch->end - batch->offset)
		wanted = (size_t)(batch->end - batch->offset);
	got = pread(spool->fd, make_room(window, wanted), wanted, batch->offset);
	if (got != (ssize_t)wanted)
		return fail(got < 0 ? -errno : -EIO);
	window->length += wanted;
	batch->offset += got;
	return 0;
}

static int load_next(const struct spool *spool, struct batch *batch)
{
	int err = read_ahead(spool, batch, sizeof(struct key));

	if (err)
		return err;
	memcpy(&batch->next, batch->window.data + batch->start, sizeof(batch->next));
	batch->start += sizeof(batch->next);
	return read_ahead(spool, batch, batch->next.size);
}

static void swap(struct batch *a, struct batch *b)
{
	struct batch was_a = *a;

	*a = *b;
	*b = was_a;
}

static void sift_down(struct spool *spool, size_t at)
{
	struct batch *heap = spool->batches;

	for (size_t child; (child = 2 * at + 1) < spool->heap_count; at = child) {
		child += child + 1 < spool->heap_count &&
			 is_before(&heap[child + 1].next, &heap[child].next);
		if (is_before(&heap[at].next, &heap[child].next))
			return;
		swap(&heap[at], &heap[child]);
	}
}

static int begin_reading(struct spool *spool)
{
	int err = 0;

	spool->is_reading = true;
	if (spool->keys.length) {
		struct batch *last = sort_batch(spool);

		last->window = spool->sorted;
		spool->sorted = (struct bytes){ 0 };
	}
	free(spool->unsorted.data);
	spool->unsorted = (struct bytes){ 0 };
	spool->heap_count = spool->batch_count;
	for (size_t i = spool->heap_count; i-- && !err;) {
		err = load_next(spool, &spool->batches[i]);
		sift_down(spool, i);
	}
	return err;
}

/* Moves past the record that was given last. */
static int advance(struct spool *spool)
{
	struct batch *first = spool->batches;
	int err = 0;

	first->start += first->next.size;
	if (first->start < first->window.length || first->offset < first->end)
		err = load_next(spool, first);
	else
		swap(first, &spool->batches[--spool->heap_count]);
	sift_down(spool, 0);
	return err;
}

int spool__next(struct spool *spool, struct record **result)
{
	int err = spool->is_reading ? advance(spool) : begin_reading(spool);
	const struct batch *first = spool->batches;

	*result = NULL;
	if (err || !spool->heap_count)
		return err;
	unpack_record(first->window.data + first->start, &spool->record, spool->attrs);
	*result = &spool->record;
	return 0;
}
