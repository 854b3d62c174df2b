/* The cells of msMemScope's rows that have a syntax of their own. Both write into the text. */
#pragma once

#include "trace/catalog.h"
#include "trace/read/json_line.h"

/* Takes {key:value,key:value} or JSON. Returns false if @text is neither. */
bool dump_cells__attrs(struct json_line *json, char *text, struct attr attrs[MAX_SAVED_ATTRS],
		       size_t *count);
const struct stack *dump_cells__stack(struct catalog *catalog, char *native, char *python);
