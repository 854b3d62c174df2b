/* Work that must take its place among the call records: an exit must not close the ledger before
 * the process's last calls have been read. All zeroes but the ring is an empty timeline.
 */
#pragma once

#include <stdbool.h>

#include "capture/ring.h"

struct timeline {
	const struct ring *ring;
	struct timeline_item *first, *last;
};

/* Calls @run, in order, once every record begun so far has been read. Returns its argument: @size
 * zeroed bytes for the caller to fill.
 */
void *timeline__add(struct timeline *timeline, void (*run)(void *argument), size_t size);
/* How far the ring may be read before something is due. */
uint64_t timeline__horizon(const struct timeline *timeline);
/* Runs the first item if it is due. */
bool timeline__run_one(struct timeline *timeline);
