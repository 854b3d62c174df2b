/* One file of our JSON lines. */
#pragma once

#include "formats/read/catalog.h"
#include "formats/read/lines.h"
#include "formats/read/record.h"

/* Takes over @lines. *source is to be freed even on failure, for which it logs one line. */
int trace_source__open(struct lines *lines, struct catalog *catalog, struct source **source);
