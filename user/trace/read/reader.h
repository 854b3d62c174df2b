/* Replays saved traces, merged by time, into one stream. Its times are Unix time. */
#pragma once

#include "trace/read/filter.h"
#include "trace/read/item.h"
#include "trace/read/lines.h"

struct inputs {
	char *const *paths; /* "-" is stdin */
	size_t count;
	struct filter filter;
	struct vocabulary vocabulary;
	/* Reads an input that is not one of our traces into *source, which all such inputs share
	 * and which starts as NULL. Logs one line on failure.
	 */
	int (*read_other)(struct source **source, struct catalog *catalog, struct lines *lines,
			  bool is_file);
};

struct reader;

/* @inputs must outlive the reader. */
struct reader *reader__new(const struct inputs *inputs);
void reader__free(struct reader *reader);
/* It keeps its history, and lives as long as the reader. */
struct stream *reader__stream(struct reader *reader);
/* Call once. Shows progress on a terminal, and logs warnings and one line on failure. */
int reader__run(struct reader *reader);
