/* The running processes as a heap profile, with the frames and labels of `export --format pprof`.
 */
#pragma once

#include <stdio.h>

#include "agent/node.h"

int heap__write(FILE *out, const struct node *node, uint64_t sample_bytes);
/* Every stack of the node, so that what each has allocated only ever grows. */
int heap__write_allocs(FILE *out, const struct node *node, uint64_t sample_bytes);
