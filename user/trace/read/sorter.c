/* A merge sort. Records are packed into a batch, each full batch is sorted and appended to the
 * file, and reading merges the batches through a heap. The last batch never leaves memory.
 */
#include "trace/read/sorter.h"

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

/* In a sorted batch, it leads each packed item. */
struct key {
	uint64_t time_ns, rank, number;
	uint32_t start, size; /* of the item, among the unsorted ones */
};

struct batch {
	struct key next;
	struct bytes window; /* what has been read of it, with the item of `next` at `start` */
	size_t start;
	off_t offset, end; /* of the rest, in the file */
};

struct sorter {
	struct bytes keys, unsorted, sorted;
	uint64_t added;
	int fd;
	off_t file_size;
	struct batch *batches;
	size_t batch_count;
	size_t heap_count; /* those not read to their end come first, as a heap */
	bool is_reading;
	struct item item;
	struct attr attrs[MAX_SAVED_ATTRS];
};

struct sorter *sorter__new(void)
{
	struct sorter *sorter = xcalloc(1, sizeof(*sorter));

	sorter->fd = -1;
	return sorter;
}

void sorter__free(struct sorter *sorter)
{
	if (!sorter)
		return;
	if (sorter->fd >= 0)
		close(sorter->fd);
	for (size_t i = 0; i < sorter->batch_count; i++)
		free(sorter->batches[i].window.data);
	free(sorter->batches);
	free(sorter->keys.data);
	free(sorter->unsorted.data);
	free(sorter->sorted.data);
	free(sorter);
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
static void pack_item(struct bytes *bytes, const struct item *item)
{
	pack(bytes, item, sizeof(*item));
	if (item->event.name)
		pack_text(bytes, item->event.name);
	for (size_t i = 0; i < item->event.attrs.count; i++) {
		const struct attr *attr = &item->event.attrs.items[i];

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

static void unpack_item(const char *cursor, struct item *item, struct attr *attrs)
{
	unpack(&cursor, item, sizeof(*item));
	if (item->event.name)
		item->event.name = unpack_text(&cursor);
	item->event.attrs.items = attrs;
	for (struct attr *attr = attrs; attr < attrs + item->event.attrs.count; attr++) {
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

/* Moves the items from `unsorted` to `sorted`, and returns their new batch. */
static struct batch *sort_batch(struct sorter *sorter)
{
	struct key *keys = (struct key *)sorter->keys.data;
	size_t count = sorter->keys.length / sizeof(*keys);

	qsort(keys, count, sizeof(*keys), compare_keys);
	sorter->sorted.length = 0;
	for (const struct key *key = keys; key < keys + count; key++) {
		pack(&sorter->sorted, key, sizeof(*key));
		pack(&sorter->sorted, sorter->unsorted.data + key->start, key->size);
	}
	sorter->keys.length = sorter->unsorted.length = 0;
	sorter->batches = array_grow(sorter->batches, sorter->batch_count, sizeof(struct batch));
	sorter->batches[sorter->batch_count] = (struct batch){ 0 };
	return &sorter->batches[sorter->batch_count++];
}

static int open_file(struct sorter *sorter)
{
	char *path = xasprintf("%s/.memscope-XXXXXX", getenv("TMPDIR") ?: P_tmpdir);
	int err;

	sorter->fd = mkostemp(path, O_CLOEXEC);
	err = sorter->fd < 0 || unlink(path) ? -errno : 0;
	free(path);
	return err;
}

static int spill(struct sorter *sorter)
{
	struct batch *batch = sort_batch(sorter);
	int err = sorter->fd < 0 ? open_file(sorter) : 0;

	batch->offset = sorter->file_size;
	batch->end = sorter->file_size += (off_t)sorter->sorted.length;
	if (!err)
		err = write_all(sorter->fd, sorter->sorted.data, sorter->sorted.length);
	return err ? fail(err) : 0;
}

int sorter__add(struct sorter *sorter, const struct item *item, uint64_t rank)
{
	int err = sorter->unsorted.length >= BATCH_BYTES ? spill(sorter) : 0;
	struct key key = { item->event.time_ns, rank, sorter->added++,
			   .start = (uint32_t)sorter->unsorted.length };

	pack_item(&sorter->unsorted, item);
	key.size = (uint32_t)sorter->unsorted.length - key.start;
	pack(&sorter->keys, &key, sizeof(key));
	return err;
}

/* Makes the window hold the next @size bytes of @batch. */
static int read_ahead(const struct sorter *sorter, struct batch *batch, size_t size)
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
	got = pread(sorter->fd, make_room(window, wanted), wanted, batch->offset);
	if (got != (ssize_t)wanted)
		return fail(got < 0 ? -errno : -EIO);
	window->length += wanted;
	batch->offset += got;
	return 0;
}

static int load_next(const struct sorter *sorter, struct batch *batch)
{
	int err = read_ahead(sorter, batch, sizeof(struct key));

	if (err)
		return err;
	memcpy(&batch->next, batch->window.data + batch->start, sizeof(batch->next));
	batch->start += sizeof(batch->next);
	return read_ahead(sorter, batch, batch->next.size);
}

static void swap(struct batch *a, struct batch *b)
{
	struct batch was_a = *a;

	*a = *b;
	*b = was_a;
}

static void sift_down(struct sorter *sorter, size_t at)
{
	struct batch *heap = sorter->batches;

	for (size_t child; (child = 2 * at + 1) < sorter->heap_count; at = child) {
		child += child + 1 < sorter->heap_count &&
			 is_before(&heap[child + 1].next, &heap[child].next);
		if (is_before(&heap[at].next, &heap[child].next))
			return;
		swap(&heap[at], &heap[child]);
	}
}

static int begin_reading(struct sorter *sorter)
{
	int err = 0;

	sorter->is_reading = true;
	if (sorter->keys.length) {
		struct batch *last = sort_batch(sorter);

		last->window = sorter->sorted;
		sorter->sorted = (struct bytes){ 0 };
	}
	free(sorter->unsorted.data);
	sorter->unsorted = (struct bytes){ 0 };
	sorter->heap_count = sorter->batch_count;
	for (size_t i = sorter->heap_count; i-- && !err;) {
		err = load_next(sorter, &sorter->batches[i]);
		sift_down(sorter, i);
	}
	return err;
}

/* Moves past the item that was given last. */
static int advance(struct sorter *sorter)
{
	struct batch *first = sorter->batches;
	int err = 0;

	first->start += first->next.size;
	if (first->start < first->window.length || first->offset < first->end)
		err = load_next(sorter, first);
	else
		swap(first, &sorter->batches[--sorter->heap_count]);
	sift_down(sorter, 0);
	return err;
}

int sorter__next(struct sorter *sorter, struct item **result)
{
	int err = sorter->is_reading ? advance(sorter) : begin_reading(sorter);
	const struct batch *first = sorter->batches;

	*result = NULL;
	if (err || !sorter->heap_count)
		return err;
	unpack_item(first->window.data + first->start, &sorter->item, sorter->attrs);
	*result = &sorter->item;
	return 0;
}
