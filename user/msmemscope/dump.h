/* The rows of all msMemScope files, CSV or SQLite, as one source. They come unsorted, and a process
 * has a file for each of its devices.
 */
#pragma once

#include "trace/catalog.h"
#include "trace/read/lines.h"
#include "trace/read/item.h"

#define MAX_DUMP_CELLS 64

enum dump_column {
	DUMP_ID,
	DUMP_EVENT,
	DUMP_TYPE,
	DUMP_NAME,
	DUMP_TIME,
	DUMP_PID,
	DUMP_TID,
	DUMP_DEVICE,
	DUMP_PTR,
	DUMP_ATTR,
	DUMP_PYTHON_STACK,
	DUMP_NATIVE_STACK,
	DUMP_FUNCTION,
	DUMP_START,
	DUMP_END,
	DUMP_COLUMN_COUNT
};

/* Where each column is among a row's cells, or -1. */
struct dump_layout {
	int cells[DUMP_COLUMN_COUNT];
};

struct dump;

/* For `struct inputs`. */
int dump__read(struct source **source, struct catalog *catalog, struct lines *lines, bool is_file);

/* Returns NULL, or the name of a column that is missing. */
const char *dump_layout__init(struct dump_layout *layout, char *const *names, size_t count);
/* Writes into the cells. On -EINVAL, *problem says what is wrong; other failures are logged. */
int dump__add_row(struct dump *dump, const struct dump_layout *layout, char *const *cells,
		  const char **problem);

/* These log one line on failure. */
int dump__read_csv(struct dump *dump, struct lines *lines);
int dump__read_sqlite(struct dump *dump, const char *path, struct progress *progress);
