/* One code object, copied out of a target's memory. */
#pragma once

#include "trace/catalog.h"
#include "python/versions.h"

struct target_memory {
	bool (*read)(void *context, uint64_t address, void *buffer, size_t size);
	void *context;
};

struct python_code;

/* What cannot be read stays unknown. A line table is taken out of the bytes in @line_room, if it
 * fits, and given back when the code is freed. That and @version must outlive the result.
 */
struct python_code *python_code__read(const struct python_version *version,
				      const struct target_memory *memory,
				      const struct python_code_record *record, size_t *line_room);
uint64_t python_code__id(const struct python_code *code);
/* Takes a `struct python_code`, or NULL. */
void python_code__free(void *value);

/* NULL for a frame that has not reached its first instruction, which Python hides too. */
const struct frame *python_code__frame(struct python_code *code, const struct python_frame *frame,
				       struct catalog *catalog);
