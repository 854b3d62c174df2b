/* Keeps one copy of each distinct run of bytes, so that equal values can be compared by address.
 * All zeroes is an empty set.
 */
#pragma once

#include <stdbool.h>

#include "util/table.h"

struct intern {
	struct table table;
};

/* Returns the shared copy, which has @extra zeroed bytes after it that take no part in comparing.
 * A structure must have no padding, or zeroed padding. @is_new may be NULL.
 */
void *intern__bytes(struct intern *set, const void *bytes, size_t size, size_t extra, bool *is_new);
/* The shared copy, or NULL if there is none. */
void *intern__find(const struct intern *set, const void *bytes, size_t size);
/* NULL stays NULL. */
const char *intern__text(struct intern *set, const char *text);
void intern__clear(struct intern *set);
