/* Puts items in time order. Past a few MiB, they wait in a nameless file under TMPDIR. */
#pragma once

#include "trace/read/item.h"

struct sorter;

struct sorter *sorter__new(void);
void sorter__free(struct sorter *sorter);
/* Records of one time come back by @rank, and then in the order of adding. Both of these log one
 * line on failure.
 */
int sorter__add(struct sorter *sorter, const struct item *item, uint64_t rank);
/* After the last add. The item lasts until the next call; after NULL, there must be none. */
int sorter__next(struct sorter *sorter, struct item **result);
