/* CPython's tables from instruction to source line, as PyCode_Addr2Line() reads them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "python/versions.h"

struct line_table {
	enum line_table_format format;
	uint32_t first_line;
	uint8_t *bytes;
	size_t size;
};

/* The line of the instruction @offset bytes into the code; 0 if it has none. */
uint32_t line_table__find(const struct line_table *table, int64_t offset);
