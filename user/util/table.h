/* A hash table from 64-bit keys to non-NULL pointers. All zeroes is an empty table. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct table {
	struct table_slot *slots;
	size_t capacity;
	size_t count;
};

void *table__get(const struct table *table, uint64_t key);
/* Returns the value that @value replaced, or NULL. */
void *table__put(struct table *table, uint64_t key, void *value);
/* Returns the value, which is @size allocated zeroes if there was none. */
void *table__make(struct table *table, uint64_t key, size_t size);
/* Returns the removed value, or NULL. */
void *table__take(struct table *table, uint64_t key);
/* Iterates from *cursor = 0 until NULL. The table must not change meanwhile. */
void *table__next(const struct table *table, size_t *cursor);
/* Returns the table's `count` values in a new array, for callers that sort or remove as they go. */
void **table__values(const struct table *table);
/* The same, but empties the table, and so takes no more memory. */
void **table__take_all(struct table *table);
/* Empties the table. @free_value may be NULL. */
void table__clear(struct table *table, void (*free_value)(void *));
