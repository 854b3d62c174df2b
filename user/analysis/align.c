#include "analysis/align.h"

#include <stdbool.h>
#include <stdlib.h>

#include "util/mem.h"

/* reach[d][i] is how far along the base one gets with d edits, of which i skip a base item. */
static bool skips_compare(size_t *const *reach, size_t edits, size_t i)
{
	return !i || (i < edits && reach[edits - 1][i - 1] < reach[edits - 1][i]);
}

/* Where the run of equal items after the last edit begins. */
static size_t run_start(size_t *const *reach, size_t edits, size_t i)
{
	if (!edits)
		return 0;
	return skips_compare(reach, edits, i) ? reach[edits - 1][i] : reach[edits - 1][i - 1] + 1;
}

static struct pairing *walk_back(size_t *const *reach, size_t edits, size_t i, size_t *count)
{
	size_t x = reach[edits][i], y = x + edits - 2 * i, at = x + edits - i;
	struct pairing *pairs = xcalloc(at, sizeof(*pairs));

	for (*count = at;; edits--) {
		for (size_t start = run_start(reach, edits, i); x > start;)
			pairs[--at] = (struct pairing){ --x, --y };
		if (!edits)
			return pairs;
		if (skips_compare(reach, edits, i)) {
			pairs[--at] = (struct pairing){ NO_PARTNER, --y };
		} else {
			pairs[--at] = (struct pairing){ --x, NO_PARTNER };
			i--;
		}
	}
}

struct pairing *align(const char *const *base, size_t base_count, const char *const *compare,
		      size_t compare_count, size_t *count)
{
	size_t **reach = xcalloc(MAX_EDITS + 1, sizeof(void *));
	struct pairing *pairs = NULL;
	size_t edits;

	for (edits = 0; edits <= MAX_EDITS && !pairs; edits++) {
		reach[edits] = xcalloc(edits + 1, sizeof(size_t));
		for (size_t i = 0; i <= edits && !pairs; i++) {
			size_t x = run_start(reach, edits, i), y = x + edits - 2 * i;

			for (; x < base_count && y < compare_count && base[x] == compare[y]; y++)
				x++;
			reach[edits][i] = x;
			if (x == base_count && y == compare_count)
				pairs = walk_back(reach, edits, i, count);
		}
	}
	while (edits)
		free(reach[--edits]);
	free(reach);
	return pairs;
}
