#include "inspect/python_unreached.h"

#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

#define LINK_FLAGS UINT64_C(3)
#define MAX_STRAYS (1U << 30)
#define MAX_CYCLE_TYPES 6

/* As the scan saw it. */
struct sighting {
	uint64_t address;
	uint32_t marks[2];
};

struct stray {
	uint64_t address;
	uint32_t referrer;	 /* another's place, plus one */
	int32_t references : 30; /* those that no stray accounts for */
	uint32_t is_passed : 1;
	uint32_t is_lasting : 1; /* it is the very object that the scan saw */
};

struct counter {
	struct unreached *unreached;
	uint32_t referrer;
};

void unreached__prepare(struct unreached *unreached)
{
	const struct python_heap *heap = unreached->walk->heap;

	for (uint32_t i = 0; i < heap->type_count; i++)
		if (heap->types[i]->form == FORM_NDARRAY && !(heap->types[i]->flags & FLAG_GC))
			unreached->ndarray_type =
				unreached->ndarray_type ?: heap->types[i]->address;
}

static void add_stray(struct unreached *unreached, uint64_t address)
{
	unreached->strays = array_grow(unreached->strays, unreached->count, sizeof(struct stray));
	unreached->strays[unreached->count++] = (struct stray){ .address = address };
}

static bool may_be_pointer(uint64_t word)
{
	return word >= 65536 && word < UINT64_C(1) << 48;
}

/* Only types that the walk met are looked for; objects of others are found from these. One
 * neighbour is enough, since the other may have changed since its page was read.
 */
static bool is_tracked(struct python_heap *heap, uint64_t header, const uint64_t *words)
{
	const uint64_t next = words[0] & ~LINK_FLAGS, previous = words[1] & ~LINK_FLAGS;
	const struct python_type *type = table__get(&heap->type_at, words[3]);

	return type && (type->flags & FLAG_GC) &&
	       ((memory__u64(heap->memory, next + 8) & ~LINK_FLAGS) == header ||
		(memory__u64(heap->memory, previous) & ~LINK_FLAGS) == header);
}

/* A busy loop puts one object after another at the same address, but seldom with the same
 * neighbours in the collector's list. An array has none, but has its data.
 */
static struct sighting sight(const struct unreached *unreached, uint64_t object,
			     const uint64_t *words)
{
	struct memory *memory = unreached->walk->heap->memory;
	const uint32_t data = words[3] == unreached->ndarray_type ?
				      memory__u32(memory, object + OBJECT_HEADER) :
				      0;

	return (struct sighting){ object,
				  { data ?: (uint32_t)((words[0] & ~LINK_FLAGS) ^ words[3]),
				    data ?: (uint32_t)((words[1] & ~LINK_FLAGS) ^ words[3]) } };
}

static bool has_lasted(const struct unreached *unreached, const struct sighting *then)
{
	struct sighting now;
	uint64_t words[4];

	memory__read(unreached->walk->heap->memory, then->address - GC_HEADER, words,
		     sizeof(words));
	now = sight(unreached, then->address, words);
	return (now.marks[0] == then->marks[0] || now.marks[1] == then->marks[1]) &&
	       !address_set__has(&unreached->walk->dropped, then->address);
}

/* @words are the collector's two links, the count of references and the type. */
static void consider(struct unreached *unreached, uint64_t header, const uint64_t *words)
{
	struct python_walk *walk = unreached->walk;
	const uint64_t object = header + GC_HEADER;

	if (unreached->sighting_count == MAX_STRAYS || address_set__has(&walk->seen, object) ||
	    (words[3] != unreached->ndarray_type && !is_tracked(walk->heap, header, words)))
		return;
	unreached->sightings = array_grow(unreached->sightings, unreached->sighting_count,
					  sizeof(struct sighting));
	unreached->sightings[unreached->sighting_count++] = sight(unreached, object, words);
}

void unreached__scan(void *context, uint64_t address, const uint64_t *words, size_t count)
{
	struct unreached *unreached = context;
	uint64_t first[4] = { 0, 0, words[0], words[1] };

	/* Objects are aligned to 16 bytes. The first one's links are in the page before. */
	if (reference_count(words[0]) && may_be_pointer(words[1])) {
		memory__read(unreached->walk->heap->memory, address - GC_HEADER, first, GC_HEADER);
		consider(unreached, address - GC_HEADER, first);
	}
	for (size_t i = 0; i + 3 < count; i += 2) {
		const uint64_t *at = &words[i];

		if (may_be_pointer(at[3]) && at[3] % 8 == 0 && reference_count(at[2]) &&
		    (at[3] == unreached->ndarray_type ||
		     (may_be_pointer(at[0]) && may_be_pointer(at[1]) && at[0] % 8 < 4)))
			consider(unreached, address + 8 * i, at);
	}
}

/* Returns its place plus one, or 0 if it is reached, dead, or refers to nothing. */
static size_t enlist(struct unreached *unreached, uint64_t object)
{
	struct python_heap *heap = unreached->walk->heap;
	const struct python_type *type;
	uint64_t references;
	size_t place;

	if (address_set__has(&unreached->walk->seen, object))
		return 0;
	place = (size_t)table__get(&unreached->index, object);
	if (place)
		return place;
	type = python_heap__type_of(heap, object);
	if (!type || type->is_leaf || unreached->count == MAX_STRAYS)
		return 0;
	references = reference_count(memory__u64(heap->memory, object));
	add_stray(unreached, object);
	unreached->strays[unreached->count - 1].references =
		(int32_t)(references < 1U << 28 ? references : 1U << 28) & 0x1fffffff;
	table__put(&unreached->index, object, (void *)unreached->count);
	return unreached->count;
}

static void count_edge(struct glance *glance, struct edge edge)
{
	struct counter *counter = glance->context;
	const size_t place = enlist(counter->unreached, edge.target);
	struct stray *stray = place ? &counter->unreached->strays[place - 1] : NULL;

	if (!stray)
		return;
	stray->references -= stray->references > 0;
	stray->referrer = stray->referrer ?: counter->referrer;
}

static void count_references(struct unreached *unreached)
{
	struct python_heap *heap = unreached->walk->heap;

	for (size_t i = 0; i < unreached->sighting_count; i++) {
		const size_t place = enlist(unreached, unreached->sightings[i].address);

		if (place)
			unreached->strays[place - 1].is_lasting =
				has_lasted(unreached, &unreached->sightings[i]);
	}
	free(unreached->sightings);
	unreached->sightings = NULL;
	/* What left its holder during the inspection may have become garbage. */
	for (uint32_t i = 1; i < unreached->walk->count; i++)
		if (unreached->walk->nodes[i].is_gone)
			enlist(unreached, unreached->walk->nodes[i].address);
	for (size_t i = 0; i < unreached->count; i++) {
		struct counter counter = { unreached, (uint32_t)i + 1 };
		struct glance glance = { heap, count_edge, &counter, .is_counting = true };
		const uint64_t object = unreached->strays[i].address;
		const struct python_type *type = python_heap__type_of(heap, object);

		if (type)
			glance__object(&glance, object, type, ROLE_PLAIN);
	}
}

static uint32_t add_root(struct python_walk *walk, uint32_t group, uint64_t object,
			 const struct python_type *type)
{
	const struct step *step = paths__step(walk->heap->paths, STEP_PLAIN, ".<%s>", type->name);

	return python_walk__add(walk, group, (struct edge){ object, .step = step->id });
}

static void walk_native(struct unreached *unreached)
{
	struct python_walk *walk = unreached->walk;

	unreached->native = python_walk__add_group(walk, "<native>");
	for (size_t i = 0; i < unreached->count; i++) {
		const struct stray *stray = &unreached->strays[i];
		const struct python_type *type = python_heap__type_of(walk->heap, stray->address);

		if (type && stray->references > 0 && stray->is_lasting)
			add_root(walk, unreached->native, stray->address, type);
	}
	python_walk__settle(walk, TAKE_LAST);
}

static void spare_edge(struct glance *glance, struct edge edge)
{
	struct unreached *unreached = glance->context;
	const size_t place = (size_t)table__get(&unreached->index, edge.target);

	if (place && !unreached->strays[place - 1].is_passed) {
		unreached->strays[place - 1].is_passed = true;
		unreached->strays[place - 1].referrer = unreached->next_spared;
		unreached->next_spared = (uint32_t)place;
	}
}

/* What was made during the inspection has no holder that we know of, but is no garbage, and nor is
 * anything that it leads to. Only what the collector tracks has its references counted exactly.
 */
static void spare_the_living(struct unreached *unreached)
{
	struct glance glance = { unreached->walk->heap, spare_edge, unreached,
				 .is_counting = true };

	for (size_t i = 0; i < unreached->count; i++) {
		const struct stray *stray = &unreached->strays[i];
		const struct python_type *type = python_heap__type_of(glance.heap, stray->address);

		if (type && (type->flags & FLAG_GC) && stray->references > 0 &&
		    !address_set__has(&unreached->walk->seen, stray->address))
			spare_edge(&glance, (struct edge){ .target = stray->address });
	}
	while (unreached->next_spared) {
		const struct stray *stray = &unreached->strays[unreached->next_spared - 1];
		const struct python_type *type = python_heap__type_of(glance.heap, stray->address);

		unreached->next_spared = stray->referrer;
		if (type && !address_set__has(&unreached->walk->seen, stray->address))
			glance__object(&glance, stray->address, type, ROLE_PLAIN);
	}
	table__clear(&unreached->index, NULL);
}

/* Going from referrer to referrer must end in a cycle. Returns a member, or NULL if the way is
 * broken, as it is among objects that were changing.
 */
static struct stray *find_cycle(struct unreached *unreached, struct stray *from)
{
	struct stray *at = from, *last;

	do {
		at->is_passed = true;
		last = at;
		at = at->referrer ? &unreached->strays[at->referrer - 1] : NULL;
	} while (at && !at->is_passed);
	for (; at && from != at; from = &unreached->strays[from->referrer - 1])
		if (from == last)
			return NULL; /* it met the way of an earlier search */
	return at;
}

/* A person knows a cycle by its instances of classes, rather than by its dicts and cells. */
static int compare_types(const struct python_type *a, const struct python_type *b)
{
	return b->is_class - a->is_class ?: strcmp(a->name, b->name);
}

static char *join_types(const struct python_type **types, size_t count)
{
	char *text = xstrdup(types[0]->name);

	for (size_t i = 1; i < count; i++) {
		char *longer = xasprintf("%s, %s", text, types[i]->name);

		free(text);
		text = longer;
	}
	return text;
}

static void walk_cycle(struct unreached *unreached, const struct stray *member)
{
	struct python_walk *walk = unreached->walk;
	const struct python_type *types[MAX_CYCLE_TYPES + 1];
	const struct stray *at = member;
	uint64_t first = 0;
	size_t count = 0;
	uint32_t node;

	do {
		const struct python_type *type = python_heap__type_of(walk->heap, at->address);
		size_t place = 0;

		if (!type || address_set__has(&walk->seen, at->address))
			return;
		while (place < count && compare_types(types[place], type) < 0)
			place++;
		if (place == count || compare_types(types[place], type)) {
			memmove(types + place + 1, types + place, (count - place) * sizeof(void *));
			types[place] = type;
			count += count < MAX_CYCLE_TYPES;
			first = place ? first : at->address;
		}
		at = &unreached->strays[at->referrer - 1];
	} while (at != member);
	unreached->garbage = unreached->garbage ?: python_walk__add_group(walk, "<garbage>");
	node = add_root(walk, unreached->garbage, first, types[0]);
	python_walk__settle(walk, TAKE_LAST);
	if (node && !table__get(&unreached->cycles, walk->nodes[node].step))
		table__put(&unreached->cycles, walk->nodes[node].step, join_types(types, count));
}

void unreached__walk(struct unreached *unreached)
{
	count_references(unreached);
	walk_native(unreached);
	spare_the_living(unreached);
	for (size_t i = 0; i < unreached->count; i++) {
		struct stray *stray = &unreached->strays[i];

		if (stray->is_passed || address_set__has(&unreached->walk->seen, stray->address))
			continue;
		stray = find_cycle(unreached, stray);
		if (stray)
			walk_cycle(unreached, stray);
	}
	free(unreached->strays);
	unreached->strays = NULL;
}

void unreached__clear(struct unreached *unreached)
{
	table__clear(&unreached->cycles, free);
	free(unreached->sightings);
	free(unreached->strays);
}
