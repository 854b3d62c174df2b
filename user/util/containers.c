#include "util/containers.h"

#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

void *by_id__at(struct by_id *array, size_t id, size_t item_size)
{
	if (id >= array->count) {
		size_t count = 2 * id + 1;

		array->items = xreallocarray(array->items, count, item_size);
		memset((char *)array->items + array->count * item_size, 0,
		       (count - array->count) * item_size);
		array->count = count;
	}
	return (char *)array->items + id * item_size;
}

void by_id__clear(struct by_id *array)
{
	free(array->items);
	*array = (struct by_id){ 0 };
}

void *keyed__at(struct keyed *keyed, uint64_t first, uint64_t second, uint64_t third, size_t size)
{
	const uint64_t key[] = { first, second, third };
	bool is_new;
	void *item =
		(char *)intern__bytes(&keyed->set, key, sizeof(key), size, &is_new) + sizeof(key);

	if (is_new) {
		keyed->items = array_grow(keyed->items, keyed->count, sizeof(void *));
		keyed->items[keyed->count++] = item;
	}
	return item;
}

void *keyed__find(const struct keyed *keyed, uint64_t first, uint64_t second, uint64_t third)
{
	const uint64_t key[] = { first, second, third };
	char *found = intern__find(&keyed->set, key, sizeof(key));

	return found ? found + sizeof(key) : NULL;
}

void keyed__sort(struct keyed *keyed, int (*compare)(const void *, const void *))
{
	if (keyed->count)
		qsort(keyed->items, keyed->count, sizeof(void *), compare);
}

void keyed__clear(struct keyed *keyed)
{
	intern__clear(&keyed->set);
	free(keyed->items);
	*keyed = (struct keyed){ 0 };
}
