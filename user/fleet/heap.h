/* The census as a heap profile, with the frames and labels of `export --format pprof`. */
#pragma once

#include <stdio.h>

#include "fleet/census.h"

int heap__write(FILE *out, const struct census *census, uint64_t sample_bytes);
/* Every stack of the census, so that what each has allocated only ever grows. */
int heap__write_allocs(FILE *out, const struct census *census, uint64_t sample_bytes);
