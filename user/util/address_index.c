#include "util/address_index.h"

#include <search.h>
#include <stddef.h>

struct probe {
	uint64_t address;
	const uint64_t *best;
};

static int compare_starts(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

/* tfind has no "nearest", but its way down passes the answer last among the lower starts. */
static int compare_and_note(const void *key, const void *start)
{
	struct probe *probe = (struct probe *)key;
	int order = compare_starts(&probe->address, start);

	if (order >= 0)
		probe->best = start;
	return order;
}

void address_index__add(struct address_index *index, const uint64_t *start)
{
	tsearch(start, &index->root, compare_starts);
}

void address_index__remove(struct address_index *index, const uint64_t *start)
{
	tdelete(start, &index->root, compare_starts);
}

const uint64_t *address_index__floor(const struct address_index *index, uint64_t address)
{
	struct probe probe = { address, NULL };

	tfind(&probe, &index->root, compare_and_note);
	return probe.best;
}

static void keep(void *start)
{
	(void)start;
}

void address_index__clear(struct address_index *index)
{
	tdestroy(index->root, keep);
	index->root = NULL;
}
