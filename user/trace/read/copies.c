#include "trace/read/copies.h"

#include <string.h>
#include <zlib.h>

#include "util/log.h"

static size_t read_some(gzFile file, char bytes[HEAD_SIZE])
{
	int size = file ? gzread(file, bytes, HEAD_SIZE) : 0;

	return size > 0 ? (size_t)size : 0;
}

void head__read(struct head *head, const char *path)
{
	gzFile file = gzopen(path, "rbe");

	*head = (struct head){ path, .is_file = true };
	head->size = read_some(file, head->bytes);
	gzclose(file);
}

/* Returns the one that is the other's beginning, or all of it; NULL if they differ. */
static struct head *shorter_copy(struct head *a, struct head *b)
{
	gzFile files[] = { gzopen(a->name, "rbe"), gzopen(b->name, "rbe") };
	char bytes[2][HEAD_SIZE];
	size_t sizes[2];
	bool differ;

	do {
		sizes[0] = read_some(files[0], bytes[0]);
		sizes[1] = read_some(files[1], bytes[1]);
		differ = memcmp(bytes[0], bytes[1], sizes[sizes[1] < sizes[0]]) != 0;
	} while (!differ && sizes[0] == HEAD_SIZE && sizes[1] == HEAD_SIZE);
	gzclose(files[0]);
	gzclose(files[1]);
	return differ ? NULL : sizes[0] <= sizes[1] ? a : b;
}

void head__find_copy(struct head *head, struct head *others, size_t count)
{
	for (struct head *other = others; other < others + count && !head->is_copy; other++) {
		size_t size = head->size < other->size ? head->size : other->size;
		struct head *copy;

		if (other == head || other->is_copy || !memchr(head->bytes, '\n', size) ||
		    memcmp(head->bytes, other->bytes, size) != 0)
			continue;
		/* A pipe can be read only once, but a trace's first line names its run. */
		if (head->is_file)
			copy = shorter_copy(head, other);
		else
			copy = head->bytes[0] == '{' ? head : NULL;
		if (!copy)
			continue;
		copy->is_copy = true;
		log_line("%s: warning: it repeats %s, so it is left out", copy->name,
			 (copy == head ? other : head)->name);
	}
}
