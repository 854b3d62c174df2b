/* Linear probing. The books keep a slot for each live block, so a large table grows by small steps
 * and in place: it never takes more than 26 bytes for each value that it has held at once.
 */
#include "util/table.h"

#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

#define MIN_CAPACITY 16
#define DOUBLE_BELOW 65536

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
	return (size_t)((unsigned __int128)key * table->capacity >> 64);
}

static size_t after(const struct table *table, size_t i)
{
	return i + 1 < table->capacity ? i + 1 : 0;
}

static size_t distance(const struct table *table, size_t from, size_t to)
{
	return to - from + (to < from ? table->capacity : 0);
}

static struct table_slot *find(const struct table *table, uint64_t key)
{
	size_t i = home_of(table, key);

	while (table->slots[i].value && table->slots[i].key != key)
		i = after(table, i);
	return &table->slots[i];
}

/* A key's home only moves up, so going from the top, nearly all land among those already moved. */
static void grow(struct table *table)
{
	size_t old = table->capacity, waiting_count = 0;
	struct table_slot *slots, *waiting = NULL;

	table->capacity += old < DOUBLE_BELOW ? old ?: MIN_CAPACITY : old / 5;
	slots = table->slots = xreallocarray(table->slots, table->capacity, sizeof(*slots));
	memset(slots + old, 0, (table->capacity - old) * sizeof(*slots));
	for (size_t from = old; from-- > 0;) {
		struct table_slot slot = slots[from];
		size_t to = home_of(table, slot.key);

		if (!slot.value)
			continue;
		slots[from].value = NULL;
		while (to >= from && to < table->capacity && slots[to].value)
			to++;
		if (to >= from && to < table->capacity) {
			slots[to] = slot;
		} else {
			waiting = array_grow(waiting, waiting_count, sizeof(*waiting));
			waiting[waiting_count++] = slot;
		}
	}
	for (size_t i = 0; i < waiting_count; i++)
		*find(table, waiting[i].key) = waiting[i];
	free(waiting);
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

void *table__make(struct table *table, uint64_t key, size_t size)
{
	void *value = table__get(table, key);

	if (!value)
		table__put(table, key, value = xcalloc(1, size));
	return value;
}

void *table__take(struct table *table, uint64_t key)
{
	size_t hole;
	void *value;

	if (!table->count)
		return NULL;
	hole = (size_t)(find(table, key) - table->slots);
	value = table->slots[hole].value;
	if (!value)
		return NULL;

	/* Shifting back instead of leaving tombstones keeps lookups short under endless churn. */
	for (size_t i = after(table, hole); table->slots[i].value; i = after(table, i)) {
		size_t home = home_of(table, table->slots[i].key);

		if (distance(table, home, i) >= distance(table, hole, i)) {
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

void **table__take_all(struct table *table)
{
	void **values = (void **)table->slots;
	size_t count = table->count, cursor = 0;

	for (size_t i = 0; i < count; i++)
		values[i] = table__next(table, &cursor);
	*table = (struct table){ 0 };
	return xreallocarray(values, count, sizeof(*values));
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
