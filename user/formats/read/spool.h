/* Puts records in time order through SQLite's sorter, which spills to TMPDIR past a few MiB. */
#pragma once

#include "formats/read/record.h"

struct spool;

/* All of these log one line on failure. */
int spool__new(struct spool **result);
void spool__free(struct spool *spool);
/* Records of one time come back by @rank, and then in the order of adding. */
int spool__add(struct spool *spool, const struct record *record, uint64_t rank);
/* After the last add. Leaves *result NULL at the end. */
int spool__next(struct spool *spool, struct record **result);
