/* The objects that no path reaches. They are found by a scan, since the collector's lists change
 * too fast to be followed, and told apart as the collector would: one that has more references than
 * the others account for is held by native code, and what no such one leads to is garbage.
 */
#pragma once

#include "inspect/python_walk.h"

/* All zeroes but `walk` to start with. */
struct unreached {
	struct python_walk *walk;
	uint64_t ndarray_type;
	struct sighting *sightings;
	size_t sighting_count;
	uint32_t next_spared; /* a stack of strays, linked as `index` has them */
	struct stray *strays;
	size_t count;
	struct table index; /* an address gives its place in `strays`, plus one */
	/* The nodes "<native>" and "<garbage>". The step to each child names the child's type. */
	uint32_t native, garbage;
	/* For the step to a child of `garbage`, the types in its cycle: "Request, tuple". */
	struct table cycles;
};

/* After the walk, and before the scan. */
void unreached__prepare(struct unreached *unreached);
/* A memory_visitor, whose context is a struct unreached. */
void unreached__scan(void *context, uint64_t address, const uint64_t *words, size_t count);
/* Adds to the walk what native code holds, and then the garbage. */
void unreached__walk(struct unreached *unreached);
void unreached__clear(struct unreached *unreached);
