/* Finds the inputs that repeat another, as when a pattern matches both a trace and its .gz. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define HEAD_SIZE 4096

/* How an input begins, once it is decompressed. */
struct head {
	const char *name;
	bool is_file; /* which can be read again, by its name */
	bool is_copy;
	size_t size;
	char bytes[HEAD_SIZE];
};

/* Leaves the head empty if the file cannot be read. */
void head__read(struct head *head, const char *path);
/* Marks @head, or one of the @count @others, if it holds nothing that the other lacks, and says so.
 */
void head__find_copy(struct head *head, struct head *others, size_t count);
