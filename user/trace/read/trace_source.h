/* One file of our JSON lines. */
#pragma once

#include "trace/catalog.h"
#include "trace/read/lines.h"
#include "trace/read/item.h"

/* Takes over @lines. *source is to be freed even on failure, for which it logs one line. */
int trace_source__open(struct lines *lines, struct catalog *catalog, struct source **source);
