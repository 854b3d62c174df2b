#include "inspect/heap_census.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "inspect/heap_glibc.h"
#include "stacks/demangle.h"
#include "util/mem.h"

#define MAX_KINDS 262144
#define MAX_MANGLED_NAME 1024
#define MAX_TYPE_NAME 300
#define TYPE_NAME 8 /* in a type_info */
#define NAME_STARTS "123456789NSZ"
#define NAME_SYMBOL "_ZTS"
#define NAME_SYMBOL_TEXT "typeinfo name for "
/* Sizes that vary, as of strings, are taken together in this many ranges for each power of two. */
#define RANGE_BITS 2
#define RANGE_COUNT (64 << RANGE_BITS)

struct kind {
	uint64_t key; /* a vtable, or a size with 1 added for a mapped chunk */
	uint64_t min_request, max_request;
	uint64_t bytes, count;
	bool is_no_vtable;
};

struct candidate {
	struct chunk_group group;
	uint64_t vtable;
};

static bool is_in_file(const struct memory *memory, uint64_t address)
{
	const struct region *region = memory__region(memory, address);

	return region && region->kind == REGION_FILE;
}

/* The address of the mangled name, or 0. It is taken only from a library's constant data, so that
 * no text of the heap is ever shown.
 */
static uint64_t find_type_name(struct memory *memory, uint64_t vtable)
{
	const uint64_t type = memory__u64(memory, vtable - 8);
	uint64_t text;

	if (memory__u64(memory, vtable - 16) || !is_in_file(memory, type))
		return 0;
	/* The top bit and the star mark names that are not unique. */
	text = memory__u64(memory, type + TYPE_NAME) & UINT64_MAX >> 1;
	if (!is_in_file(memory, text) || memory__region(memory, text)->is_writable)
		return 0;
	text += memory__u8(memory, text) == '*';
	return memory__u8(memory, text) && strchr(NAME_STARTS, memory__u8(memory, text)) ? text : 0;
}

static struct kind *kind_at(struct table *kinds, uint64_t key)
{
	struct kind *kind = table__get(kinds, key);

	if (!kind && kinds->count < MAX_KINDS) {
		kind = table__make(kinds, key, sizeof(*kind));
		kind->key = key;
		kind->min_request = UINT64_MAX;
	}
	return kind;
}

static struct kind *typed_kind(struct census *census, struct memory *memory, uint64_t word)
{
	struct kind *kind;

	if (word < MEMORY_PAGE || word % 8 || word >> 48)
		return NULL;
	kind = table__get(&census->by_vtable, word);
	if (!kind && is_in_file(memory, word) && (kind = kind_at(&census->by_vtable, word)))
		kind->is_no_vtable = !find_type_name(memory, word);
	return kind && !kind->is_no_vtable ? kind : NULL;
}

void census__add(struct census *census, struct memory *memory, uint64_t chunk, uint64_t size,
		 bool is_mapped)
{
	struct kind *kind = typed_kind(census, memory, memory__u64(memory, chunk + CHUNK_HEADER)) ?:
				    kind_at(&census->by_size, size + is_mapped);
	/* malloc adds a word and rounds up to 16 bytes. For a mapping it adds another word, or from
	 * 2.43 two, and rounds up to pages.
	 */
	const uint64_t most = size - (is_mapped ? 24 : 8);
	const uint64_t slack = is_mapped ? (uint64_t)getpagesize() + 15 : size == 32 ? 24 : 15;

	if (!kind)
		return;
	kind->min_request = MIN(kind->min_request, most - MIN(slack, most));
	kind->max_request = MAX(kind->max_request, most);
	kind->bytes += size;
	kind->count++;
}

void census__clear(struct census *census)
{
	table__clear(&census->by_size, free);
	table__clear(&census->by_vtable, free);
}

static struct chunk_group group_of(const struct kind *kind, const struct table *before)
{
	const struct kind *old = before ? table__get(before, kind->key) : NULL;

	return (struct chunk_group){ NULL,
				     kind->min_request,
				     kind->max_request,
				     kind->bytes,
				     kind->count,
				     (int64_t)(kind->bytes - (old ? old->bytes : 0)),
				     (int64_t)(kind->count - (old ? old->count : 0)) };
}

static void rank(struct candidate *best, struct candidate candidate)
{
	size_t at = MAX_CHUNK_GROUPS;

	for (; at && candidate.group.grown_bytes > best[at - 1].group.grown_bytes; at--)
		best[at] = best[at - 1];
	best[at] = candidate;
}

static size_t range_of(uint64_t size)
{
	const int bits = 63 - __builtin_clzll(size);

	return (size_t)bits << RANGE_BITS | (size >> (bits - RANGE_BITS) & ((1 << RANGE_BITS) - 1));
}

/* A range stands for its sizes, unless nearly all of its growth is that of one. */
static void rank_sizes(struct candidate *best, const struct table *now, const struct table *before)
{
	struct {
		struct chunk_group all, leader;
	} *ranges = xcalloc(RANGE_COUNT, sizeof(*ranges));
	const struct kind *kind;

	for (size_t cursor = 0; (kind = table__next(now, &cursor));) {
		const struct chunk_group group = group_of(kind, before);
		struct chunk_group *all = &ranges[range_of(kind->key)].all;
		struct chunk_group *leader = &ranges[range_of(kind->key)].leader;

		all->min_request =
			all->count ? MIN(all->min_request, group.min_request) : group.min_request;
		all->max_request = MAX(all->max_request, group.max_request);
		all->bytes += group.bytes;
		all->count += group.count;
		all->grown_bytes += (int64_t)group.bytes;
		all->grown_count += (int64_t)group.count;
		if (group.grown_bytes > leader->grown_bytes)
			*leader = group;
	}
	for (size_t cursor = 0; before && (kind = table__next(before, &cursor));) {
		ranges[range_of(kind->key)].all.grown_bytes -= (int64_t)kind->bytes;
		ranges[range_of(kind->key)].all.grown_count -= (int64_t)kind->count;
	}
	for (size_t i = 0; i < RANGE_COUNT; i++) {
		const int64_t grown = ranges[i].all.grown_bytes, led = ranges[i].leader.grown_bytes;
		const bool is_one = llabs(grown - led) <= led / 8;

		rank(best,
		     (struct candidate){ .group = is_one ? ranges[i].leader : ranges[i].all });
	}
	free(ranges);
}

static char *type_of(struct memory *memory, uint64_t vtable)
{
	char name[sizeof(NAME_SYMBOL) + MAX_MANGLED_NAME] = NAME_SYMBOL, *buffer, *type = NULL;

	if (!vtable || !memory__text(memory, find_type_name(memory, vtable),
				     name + strlen(NAME_SYMBOL), MAX_MANGLED_NAME))
		return NULL;
	buffer = xcalloc(1, MAX_DEMANGLED_BYTES);
	if (demangle(name, buffer) == buffer && strlen(buffer) > strlen(NAME_SYMBOL_TEXT))
		type = xasprintf("%.*s", MAX_TYPE_NAME, buffer + strlen(NAME_SYMBOL_TEXT));
	free(buffer);
	return type;
}

void census__compare(const struct census *census, const struct census *first, struct memory *memory,
		     struct chunk_groups *groups)
{
	struct candidate best[MAX_CHUNK_GROUPS + 1] = { 0 };
	const struct kind *kind;

	for (size_t cursor = 0; (kind = table__next(&census->by_vtable, &cursor));)
		rank(best, (struct candidate){ group_of(kind, first ? &first->by_vtable : NULL),
					       kind->key });
	rank_sizes(best, &census->by_size, first ? &first->by_size : NULL);
	for (groups->count = 0;
	     groups->count < MAX_CHUNK_GROUPS && best[groups->count].group.grown_bytes > 0;
	     groups->count++) {
		struct chunk_group *group = &groups->items[groups->count];

		*group = best[groups->count].group;
		group->type = type_of(memory, best[groups->count].vtable);
		if (!first)
			group->grown_bytes = group->grown_count = 0;
	}
}

void chunk_groups__clear(struct chunk_groups *groups)
{
	while (groups->count)
		free(groups->items[--groups->count].type);
}
