#include "util/intern.h"

#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

struct entry {
	size_t size;
	_Alignas(8) char bytes[];
};

static uint64_t hash_bytes(const char *bytes, size_t size)
{
	uint64_t hash = size;

	for (size_t at = 0; at < size; at += 8) {
		uint64_t word = 0;

		if (size - at >= 8)
			memcpy(&word, bytes + at, 8);
		else
			memcpy(&word, bytes + at, size - at);
		hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
		hash ^= hash >> 32;
	}
	return hash;
}

/* Nothing is ever removed, so a colliding value can simply take the next key. */
static struct entry *find(const struct intern *set, const void *bytes, size_t size, uint64_t *key)
{
	struct entry *entry;

	*key = hash_bytes(bytes, size);
	while ((entry = table__get(&set->table, *key)) &&
	       (entry->size != size || memcmp(entry->bytes, bytes, size) != 0))
		++*key;
	return entry;
}

void *intern__find(const struct intern *set, const void *bytes, size_t size)
{
	uint64_t key;
	struct entry *entry = find(set, bytes, size, &key);

	return entry ? entry->bytes : NULL;
}

void *intern__bytes(struct intern *set, const void *bytes, size_t size, size_t extra, bool *is_new)
{
	uint64_t key;
	struct entry *entry = find(set, bytes, size, &key);

	if (is_new)
		*is_new = !entry;
	if (!entry) {
		entry = xcalloc(1, sizeof(*entry) + size + extra);
		entry->size = size;
		memcpy(entry->bytes, bytes, size);
		table__put(&set->table, key, entry);
	}
	return entry->bytes;
}

const char *intern__text(struct intern *set, const char *text)
{
	return text ? intern__bytes(set, text, strlen(text), 1, NULL) : NULL;
}

void intern__clear(struct intern *set)
{
	table__clear(&set->table, free);
}
