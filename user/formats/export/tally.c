#include "formats/export/tally.h"

#include <stdlib.h>

#include "util/mem.h"

void *tally__get(struct tally *tally, uint64_t first, uint64_t second, size_t size)
{
	uint64_t key = first << 32 ^ second;
	void *value = table__get(&tally->index, key);

	if (!value) {
		value = xcalloc(1, size);
		table__put(&tally->index, key, value);
		tally->values = array_grow(tally->values, tally->count, sizeof(value));
		tally->values[tally->count++] = value;
	}
	return value;
}

void tally__clear(struct tally *tally, void (*free_value)(void *))
{
	table__clear(&tally->index, free_value);
	free(tally->values);
	*tally = (struct tally){ 0 };
}
