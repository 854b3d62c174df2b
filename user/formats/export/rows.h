/* Turns a trace into the rows of a msMemScope dump, which its CSV and its database share. */
#pragma once

#include "formats/reader.h"

struct row_attr {
	const char *key, *value;
};

/* No string is NULL. */
struct row {
	uint64_t id;
	const char *event, *type, *name;
	bool is_of_pool; /* a MALLOC or a FREE, whose type is its pool's */
	uint64_t time_ns;
	pid_t pid, tid;
	const char *device, *ptr;
	const struct row_attr *attrs;
	size_t attr_count;
	const char *python_stack, *native_stack;
};

/* Embed it as the first member. */
struct row_writer {
	void (*write)(struct row_writer *self, const struct row *row);
	/* Insight orders rows by time alone, joins an access to its block by Ptr, and ends a block
	 * that is never freed at the last row.
	 */
	bool is_for_insight;
};

/* Runs @reader. */
int write_rows(struct reader *reader, struct row_writer *writer);
