/* Allocation that cannot fail. The tracer has no useful way on without memory, and its exit is
 * harmless to the target, so these print one line and exit with status 1.
 */
#pragma once

#include <stddef.h>
#include <stdio.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

void out_of_memory(void) __attribute__((noreturn));
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull, malloc));
void *xreallocarray(void *old, size_t count, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull, malloc));
char *xasprintf(const char *format, ...) __attribute__((returns_nonnull, format(printf, 1, 2)));
FILE *xmemstream(char **text, size_t *size) __attribute__((returns_nonnull));

/* Returns @array with room for one more element. Capacity is implied: the next power of two. */
void *array_grow(void *array, size_t count, size_t size) __attribute__((returns_nonnull));
