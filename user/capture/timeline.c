#include "capture/timeline.h"

#include <stdlib.h>

#include "util/mem.h"

struct timeline_item {
	struct timeline_item *next;
	uint64_t position;
	void (*run)(void *argument);
	_Alignas(8) char argument[];
};

void *timeline__add(struct timeline *timeline, void (*run)(void *argument), size_t size)
{
	struct timeline_item *item = xcalloc(1, sizeof(*item) + size);

	item->position = ring__end(timeline->ring);
	item->run = run;
	*(timeline->first ? &timeline->last->next : &timeline->first) = item;
	timeline->last = item;
	return item->argument;
}

uint64_t timeline__horizon(const struct timeline *timeline)
{
	return timeline->first ? timeline->first->position : ring__end(timeline->ring);
}

bool timeline__run_one(struct timeline *timeline)
{
	struct timeline_item *item = timeline->first;

	if (!item || item->position > timeline->ring->position)
		return false;
	timeline->first = item->next;
	item->run(item->argument);
	free(item);
	return true;
}
