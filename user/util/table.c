#include "util/table.h"

#include <stdlib.h>

#include "util/mem.h"

#define MIN_CAPACITY 16

struct table_slot {
	uint64_t key;
	void *value;
};

/* Keys are mostly addresses with large power-of-two strides, so every bit has to count. */
static size_t home_of(const struct table *table, uint64_t key)
{
	key *= 0x9e3779b97f4a7c15ULL;
	key ^= key >> 32;
	key *= 0xd6e8feb86659fd93ULL;
	return (key >> 24) & (table->capacity - 1);
}

static struct table_slot *find(const struct table *table, uint64_t key)
{
	size_t i = home_of(table, key);

	while (table->slots[i].value && table->slots[i].key != key)
		i = (i + 1) & (table->capacity - 1);
	return &table->slots[i];
}

static void grow(struct table *table)
{
	struct table old = *table;

	table->capacity = old.capacity ? old.capacity * 2 : MIN_CAPACITY;
	table->slots = xcalloc(table->capacity, sizeof(*table->slots));
	for (size_t i = 0; i < old.capacity; i++)
		if (old.slots[i].value)
			*find(table, old.slots[i].key) = old.slots[i];
	free(old.slots);
}

void *table__get(const struct table *table, uint64_t key)
{
	return table->count ? find(table, key)->value : NULL;
}

void *table__put(struct table *table, uint64_t key, void *value)
{
	struct table_slot *slot;
	void *old;

	if (table->count * 4 >= table->capacity * 3)
		grow(table);
	slot = find(table, key);
	old = slot->value;
	table->count += !old;
	*slot = (struct table_slot){ key, value };
	return old;
}

void *table__take(struct table *table, uint64_t key)
{
	size_t mask = table->capacity - 1, hole;
	void *value;

	if (!table->count)
		return NULL;
	hole = (size_t)(find(table, key) - table->slots);
	value = table->slots[hole].value;
	if (!value)
		return NULL;

	/* Shifting back instead of leaving tombstones keeps lookups short under endless churn. */
	for (size_t i = (hole + 1) & mask; table->slots[i].value; i = (i + 1) & mask) {
		if (((i - home_of(table, table->slots[i].key)) & mask) >= ((i - hole) & mask)) {
			table->slots[hole] = table->slots[i];
			hole = i;
		}
	}
	table->slots[hole].value = NULL;
	table->count--;
	return value;
}

void *table__next(const struct table *table, size_t *cursor)
{
	while (*cursor < table->capacity) {
		void *value = table->slots[(*cursor)++].value;

		if (value)
			return value;
	}
	return NULL;
}

void **table__values(const struct table *table)
{
	void **values = xcalloc(table->count, sizeof(*values));
	size_t cursor = 0;

	for (size_t i = 0; i < table->count; i++)
		values[i] = table__next(table, &cursor);
	return values;
}

void table__clear(struct table *table, void (*free_value)(void *))
{
	size_t cursor = 0;
	void *value;

	while (free_value && (value = table__next(table, &cursor)))
		free_value(value);
	free(table->slots);
	*table = (struct table){ 0 };
}
