/* Puts records in time order. Past a few MiB, they wait in a nameless file under TMPDIR. */
#pragma once

#include "formats/read/record.h"

struct spool;

struct spool *spool__new(void);
void spool__free(struct spool *spool);
/* Records of one time come back by @rank, and then in the order of adding. Both of these log one
 * line on failure.
 */
int spool__add(struct spool *spool, const struct record *record, uint64_t rank);
/* After the last add. The record lasts until the next call; after NULL, there must be none. */
int spool__next(struct spool *spool, struct record **result);
