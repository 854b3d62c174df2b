/* The CPython versions that can be read. tests/real checks each against its own headers. */
#pragma once

#include "python.h"

enum line_table_format {
	LINES_LNOTAB,	 /* 3.9 */
	LINES_RANGES,	 /* 3.10 */
	LINES_LOCATIONS, /* from 3.11 */
};

/* The runtime and interpreter structures are private, and grow even between patch releases. From
 * 3.13, _PyRuntime opens with their offsets; these say where.
 */
struct published_offsets {
	__u16 runtime_interpreters, interpreter_next, interpreter_threads;
};

struct python_version {
	unsigned int minor;
	enum line_table_format lines;
	struct python_layout layout;
	struct published_offsets published;
};

#define OLDEST_PYTHON_MINOR 9
#define NEWEST_PYTHON_MINOR 14

/* NULL if CPython 3.@minor is unknown. */
const struct python_version *python_version__find(unsigned int minor);
