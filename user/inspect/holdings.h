/* Turns the walk's tree and the buffers that hang on it into rows. */
#pragma once

#include "inspect/inspection.h"
#include "inspect/python_unreached.h"

/* A buffer, and the object that keeps it alive. */
struct holding {
	uint64_t address, bytes, used_bytes;
	uint32_t node; /* NO_NODE if no object does */
	uint32_t step; /* from that object */
	enum held_kind kind;
	struct held_device device;
	struct held_shape shape;
	bool is_shared, is_saved;
	bool is_borrowed; /* it has no known owner, and may lie in another buffer */
};

struct holdings {
	struct holding *items;
	size_t count;
	struct holding *leavers; /* seen with a holder that had lost them by the end */
	size_t leaver_count;
};

void holdings__add(struct holdings *holdings, const struct holding *holding);
void holdings__add_leaver(struct holdings *holdings, const struct holding *holding);
/* holdings_arrays.c: adds the buffers of the walk's arrays. Call it after adding the storages. */
void holdings__add_arrays(struct holdings *holdings, struct python_walk *walk,
			  struct intern *strings);
/* Fills in the rows and the buffers. The walk, which may be NULL, can go no further afterwards. */
void holdings__tally(const struct holdings *holdings, struct paths *paths,
		     const struct unreached *unreached, struct inspection *inspection);
