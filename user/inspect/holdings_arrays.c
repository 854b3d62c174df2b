/* An array counts as the buffer that it keeps alive: its own, another array's, or that of bytes. */
#include "inspect/holdings.h"

#include <stdlib.h>
#include <string.h>

#include "inspect/numpy.h"
#include "util/mem.h"

#define MAX_BASES 16

struct owner {
	size_t holding;
	uint64_t views, viewed_bytes;
	uint64_t references;
};

struct arrays {
	struct holdings *holdings;
	struct python_walk *walk;
	struct intern *strings;
	struct table owners; /* by object */
};

static bool is_shared_memory(const struct region *region)
{
	static const char *const prefixes[] = { "/dev/shm/", "/dev/zero", "/memfd:", "/SYSV" };

	for (size_t i = 0; i < ARRAY_SIZE(prefixes) && region->kind == REGION_SHARED; i++)
		if (!strncmp(region->path, prefixes[i], strlen(prefixes[i])))
			return true;
	return false;
}

static void describe(const struct arrays *arrays, const struct ndarray *array, uint32_t node,
		     struct holding *holding)
{
	const struct region *region = memory__region(arrays->walk->heap->memory, array->start);
	char *dtype = ndarray__dtype(array);

	*holding = (struct holding){ .address = array->start,
				     .bytes = array->end - array->start,
				     .used_bytes = array->bytes,
				     .node = node,
				     .kind = HELD_ARRAY,
				     .device = { HELD_ON_HOST, -1 },
				     .shape = { intern__text(arrays->strings, dtype), array->rank },
				     .is_shared = region && is_shared_memory(region) };
	memcpy(holding->shape.sizes, array->shape, sizeof(holding->shape.sizes));
	free(dtype);
}

/* The object that owns an array's memory, which it puts in @holding; or 0 if it is of no type that
 * we can read.
 */
static uint64_t find_owner(struct python_heap *heap, uint64_t object, struct holding *holding)
{
	for (int i = 0; i < MAX_BASES; i++) {
		const struct python_type *type = python_heap__type_of(heap, object);
		const enum form form = type ? type->form : FORM_OTHER;
		struct ndarray array;

		if (form == FORM_MEMORYVIEW) {
			object = memory__u64(heap->memory, object + MEMORYVIEW_OBJECT);
		} else if (form == FORM_BYTES || form == FORM_BYTEARRAY) {
			const uint64_t bytes = memory__u64(heap->memory, object + OBJECT_LENGTH);

			holding->address =
				form == FORM_BYTES ?
					object + PY_BYTES_DATA :
					memory__u64(heap->memory, object + BYTEARRAY_DATA);
			holding->bytes = bytes;
			return memory__is_mapped(heap->memory, holding->address + bytes - 1) ?
				       object :
				       0;
		} else if (form != FORM_NDARRAY || !ndarray__read(heap, object, &array)) {
			break;
		} else {
			holding->address = array.start;
			holding->bytes = array.end - array.start;
			if (array.owns_data)
				return object;
			object = array.base;
		}
	}
	return 0;
}

static void add_leaver(struct arrays *arrays, uint32_t node)
{
	const struct holding leaver = { .node = node,
					.kind = HELD_ARRAY,
					.device = { HELD_ON_HOST, -1 } };

	holdings__add_leaver(arrays->holdings, &leaver);
}

static void add_array(struct arrays *arrays, uint32_t node)
{
	struct python_heap *heap = arrays->walk->heap;
	const uint64_t address = python_walk__successor(arrays->walk, node);
	struct holding holding;
	struct ndarray array;
	struct owner *owner;
	uint64_t object;

	if (!python_heap__is(heap, address, FORM_NDARRAY) ||
	    !ndarray__read(heap, address, &array)) {
		add_leaver(arrays, node);
		return;
	}
	describe(arrays, &array, node, &holding);
	object = find_owner(heap, address, &holding);
	if (!holding.bytes)
		return;
	if (!object) {
		const struct region *region = memory__region(heap->memory, holding.address);

		/* A file's pages are the kernel's to drop, and a library's are no buffer. */
		holding.is_borrowed = true;
		if (region && (region->kind == REGION_HEAP || is_shared_memory(region)))
			holdings__add(arrays->holdings, &holding);
		return;
	}
	owner = table__get(&arrays->owners, object);
	/* Most arrays own their data and have one holder, and need not be remembered. */
	if (object == address && !owner &&
	    reference_count(memory__u64(heap->memory, object)) == 1) {
		holdings__add(arrays->holdings, &holding);
		return;
	}
	if (!owner) {
		owner = xcalloc(1, sizeof(*owner));
		owner->holding = arrays->holdings->count;
		owner->references = reference_count(memory__u64(heap->memory, object));
		table__put(&arrays->owners, object, owner);
		holdings__add(arrays->holdings, &holding);
	}
	if (object == address) {
		/* The walk gave it its own path, if it has one, and else that of a view. */
		arrays->holdings->items[owner->holding].node = node;
	} else {
		owner->views++;
		owner->viewed_bytes += array.bytes;
	}
}

/* Bytes that arrays keep alive count as theirs, and not as Python's too. */
static void settle_owners(struct arrays *arrays)
{
	struct python_walk *walk = arrays->walk;
	const struct owner *owner;

	for (uint32_t i = 1; i < walk->count && arrays->owners.count; i++) {
		const struct python_type *type = python_walk__type(walk, i);
		struct node *node = &walk->nodes[i];

		if (type && (type->form == FORM_BYTES || type->form == FORM_BYTEARRAY) &&
		    (owner = table__get(&arrays->owners, node->address)) &&
		    arrays->holdings->items[owner->holding].bytes <= node->bytes)
			node->bytes -= arrays->holdings->items[owner->holding].bytes & 0xffffffffff;
	}
	for (size_t cursor = 0; (owner = table__next(&arrays->owners, &cursor));) {
		struct holding *holding = &arrays->holdings->items[owner->holding];
		const bool only_viewed = owner->views >= owner->references;

		holding->used_bytes = only_viewed && owner->viewed_bytes < holding->bytes ?
					      owner->viewed_bytes :
					      holding->bytes;
	}
}

static int by_address(const void *left, const void *right)
{
	const struct holding *a = left, *b = right;

	if (a->device.type != b->device.type)
		return a->device.type < b->device.type ? -1 : 1;
	if (a->address != b->address)
		return a->address < b->address ? -1 : 1;
	if (a->is_borrowed != b->is_borrowed)
		return a->is_borrowed - b->is_borrowed;
	return (a->node > b->node) - (a->node < b->node);
}

/* What is borrowed from a tensor has been counted, and two loans of the same memory are one. */
static void merge_borrowed(struct holdings *holdings)
{
	size_t kept = 0;

	if (holdings->count)
		qsort(holdings->items, holdings->count, sizeof(struct holding), by_address);
	for (size_t i = 0; i < holdings->count; i++) {
		const struct holding *next = &holdings->items[i];
		struct holding *last = kept ? &holdings->items[kept - 1] : NULL;

		if (!last || next->device.type != HELD_ON_HOST ||
		    next->address - last->address >= last->bytes ||
		    !(next->is_borrowed || last->is_borrowed)) {
			holdings->items[kept++] = *next;
		} else if (!next->is_borrowed) {
			*last = *next;
		} else if (last->is_borrowed &&
			   next->address + next->bytes > last->address + last->bytes) {
			last->used_bytes = last->bytes =
				next->address + next->bytes - last->address;
		}
	}
	holdings->count = kept;
}

void holdings__add_arrays(struct holdings *holdings, struct python_walk *walk,
			  struct intern *strings)
{
	struct arrays arrays = { .holdings = holdings, .walk = walk, .strings = strings };

	for (uint32_t node = 1; node < walk->count; node++) {
		const struct python_type *type = python_walk__seen_type(walk, node);

		if (!type || type->form != FORM_NDARRAY)
			continue;
		if (walk->nodes[node].is_gone)
			add_leaver(&arrays, node);
		else
			add_array(&arrays, node);
	}
	settle_owners(&arrays);
	table__clear(&arrays.owners, free);
	merge_borrowed(holdings);
}
