#include "inspect/holdings.h"

#include <stdlib.h>
#include <string.h>

#include "inspect/labels.h"
#include "util/containers.h"
#include "util/mem.h"

/* Python's objects under a path that has less are counted with its parent's. */
#define MIN_ROW_BYTES (64 << 10)
#define MIN_USER_GLOBAL_BYTES 1024
/* What a library has outside containers is nearly all its code, and there are thousands of such. */
#define MIN_LIBRARY_BYTES (4 << 20)
/* A longer way to a coroutine goes through the event loop's insides, which tell nobody anything. */
#define MAX_DEPTH_TO_TASK 3

/* Containers that keep their bound beside their members, as an attribute. */
static const struct {
	const char *members, *bound;
} bound_rules[] = {
	{ ".queue", "maxsize" },		/* queue.Queue */
	{ "._queue", "_maxsize" },		/* asyncio.Queue */
	{ "._Cache__data", "_Cache__maxsize" }, /* cachetools */
};

struct path_facts {
	uint64_t bytes;	      /* of Python's objects */
	uint64_t bytes_below; /* those in the rows of longer paths */
	uint32_t counted_as;  /* the path whose row has those objects */
	bool is_users;	      /* it is one of the user's modules */
	bool is_librarys;     /* it is in another module, and in no container */
};

struct bound {
	const char *name;
	uint64_t value;
};

struct row_tally {
	struct held_row row;
	size_t index;
	uint64_t shape_count;
};

struct share {
	struct row_tally *tally;
	struct held_type type;
};

struct tally {
	struct paths *paths;
	const struct unreached *unreached;
	struct python_walk *walk;
	struct inspection *inspection;
	struct by_id facts;  /* by path */
	struct table bounds; /* by path */
	struct keyed rows;
	uint32_t task, native, garbage, other; /* paths */
};

void holdings__add(struct holdings *holdings, const struct holding *holding)
{
	holdings->items = array_grow(holdings->items, holdings->count, sizeof(*holding));
	holdings->items[holdings->count++] = *holding;
}

void holdings__add_leaver(struct holdings *holdings, const struct holding *holding)
{
	holdings->leavers = array_grow(holdings->leavers, holdings->leaver_count, sizeof(*holding));
	holdings->leavers[holdings->leaver_count++] = *holding;
}

static struct path_facts *facts_of(struct tally *tally, uint32_t path)
{
	return by_id__at(&tally->facts, path, sizeof(struct path_facts));
}

static uint32_t root_path(struct tally *tally, const char *name)
{
	return paths__extend(tally->paths, NO_PATH,
			     paths__step(tally->paths, STEP_PLAIN, "%s", name)->id, 0);
}

static void note_bound(struct tally *tally, const struct node *node, const struct python_type *type)
{
	struct python_heap *heap = tally->walk->heap;
	const char *step = tally->paths->steps[node->step]->text;
	struct bound bound;

	if (type->is_leaf || node->step == MEMBER_STEP || table__get(&tally->bounds, node->path))
		return;
	bound.name = python_heap__bound(heap, node->address, type, &bound.value);
	for (size_t i = 0; i < ARRAY_SIZE(bound_rules) && !bound.name; i++) {
		uint64_t number;
		int64_t value = 0;

		if (strcmp(step, bound_rules[i].members) != 0)
			continue;
		number = python_heap__get(heap, tally->walk->nodes[node->parent].address,
					  bound_rules[i].bound);
		if (python_heap__is(heap, number, FORM_INT))
			python_heap__int(heap, number, &value);
		bound = (struct bound){ value > 0 ? "maxsize" : NULL, (uint64_t)value };
	}
	if (bound.name)
		*(struct bound *)table__make(&tally->bounds, node->path, sizeof(bound)) = bound;
}

static uint32_t name_node(struct tally *tally, const struct node *node,
			  const struct python_type *type)
{
	const struct node *parent = &tally->walk->nodes[node->parent];
	const enum step_kind kind = tally->paths->steps[node->step]->kind;
	uint32_t from = node->parent ? parent->path : NO_PATH;

	if (kind == STEP_INSIDE && type && type->form == FORM_GENERATOR)
		return from;
	if (kind == STEP_TASK_LOCAL &&
	    (parent->role == ROLE_THREAD || tally->paths->items[from].depth > MAX_DEPTH_TO_TASK ||
	     !facts_of(tally, paths__root(tally->paths, from))->is_users) &&
	    paths__root(tally->paths, from) != tally->garbage)
		from = tally->task;
	return paths__extend(tally->paths, from, node->step, (uint32_t)parent->type);
}

static void name_nodes(struct tally *tally)
{
	for (uint32_t i = 1; i < tally->walk->count; i++) {
		const struct python_type *type = python_walk__type(tally->walk, i);
		struct node *node = &tally->walk->nodes[i];

		node->path = name_node(tally, node, type);
		if (!node->parent && type) {
			facts_of(tally, node->path)->is_users = node->origin == ORIGIN_USER;
			facts_of(tally, node->path)->is_librarys = node->origin != ORIGIN_USER;
		}
		if (!type)
			continue;
		facts_of(tally, node->path)->bytes += node->bytes;
		note_bound(tally, node, type);
		tally->inspection->objects++;
	}
}

/* The outermost container's: with more members there, no inner bound limits the total. */
static void find_bound(struct tally *tally, uint32_t path, struct held_row *row)
{
	const struct path *items = tally->paths->items;
	const struct bound *bound;
	uint32_t container = path;

	for (; path; path = items[path].parent)
		if (items[path].step == MEMBER_STEP)
			container = items[path].parent;
	if (tally->walk && items[container].step == tally->walk->heap->steps.cache)
		container = items[container].parent;
	bound = table__get(&tally->bounds, container);
	if (bound) {
		row->bound_name = bound->name;
		row->bound = bound->value;
	}
}

static void find_reason(struct tally *tally, uint32_t path, struct held_row *row)
{
	const struct path *items = tally->paths->items;
	const uint32_t root = paths__root(tally->paths, path);

	row->reason = root == tally->native  ? HELD_BY_NATIVE :
		      root == tally->garbage ? HELD_BY_GARBAGE :
					       HELD_BY_PATH;
	while (items[path].depth > 2)
		path = items[path].parent;
	if (root == tally->garbage)
		row->cycle = intern__text(&tally->inspection->strings,
					  table__get(&tally->unreached->cycles, items[path].step));
}

static uint64_t device_key(struct held_device device)
{
	return (uint64_t)device.type << 32 | (uint32_t)device.index;
}

static struct row_tally *row_for(struct tally *tally, uint32_t path, enum held_kind kind,
				 struct held_device device)
{
	struct row_tally *row =
		keyed__at(&tally->rows, path, kind, device_key(device), sizeof(*row));
	char *text;

	if (row->row.path)
		return row;
	text = paths__text(tally->paths, path);
	row->row = (struct held_row){ .path = intern__text(&tally->inspection->strings, text),
				      .kind = kind,
				      .device = device,
				      .label = kind == HELD_PYTHON ? NULL : label_for_path(text) };
	find_bound(tally, path, &row->row);
	find_reason(tally, path, &row->row);
	free(text);
	return row;
}

/* A library has thousands of paths with a few objects each, and a member's own members are a part
 * of it. The user's globals are few, and each keeps its row.
 */
static void fold_paths(struct tally *tally)
{
	const struct path *items = tally->paths->items;

	facts_of(tally, tally->paths->count);
	for (uint32_t path = 1; path < tally->paths->count; path++)
		if (items[path].parent && items[path].step != MEMBER_STEP)
			facts_of(tally, path)->is_librarys =
				facts_of(tally, items[path].parent)->is_librarys;
	for (uint32_t path = tally->paths->count; --path;) {
		const uint32_t parent = items[path].parent;
		struct path_facts *facts = facts_of(tally, path);
		const bool is_global =
			items[path].depth <= 2 && facts_of(tally, parent ?: path)->is_users;
		const bool is_nested =
			items[path].step == MEMBER_STEP && items[parent].step == MEMBER_STEP;
		const bool is_group =
			path == tally->native || path == tally->garbage || path == tally->other;
		const uint64_t least = facts->is_librarys ? MIN_LIBRARY_BYTES : MIN_ROW_BYTES;

		facts->counted_as = path;
		facts_of(tally, parent)->bytes_below += facts->bytes_below;
		if (is_group || (!is_nested && facts->bytes >= least) ||
		    (is_global && facts->bytes + facts->bytes_below >= MIN_USER_GLOBAL_BYTES)) {
			facts_of(tally, parent)->bytes_below += facts->bytes;
			continue;
		}
		facts->counted_as = parent ?: tally->other;
		facts_of(tally, facts->counted_as)->bytes += facts->bytes;
	}
	for (uint32_t path = 1; path < tally->paths->count; path++) {
		struct path_facts *facts = facts_of(tally, path);

		facts->counted_as = facts_of(tally, facts->counted_as)->counted_as;
	}
}

static void rank_type(struct held_row *row, struct held_type type)
{
	for (size_t i = 0; i < MAX_ROW_TYPES; i++) {
		if (type.bytes > row->types[i].bytes) {
			const struct held_type lesser = row->types[i];

			row->types[i] = type;
			type = lesser;
		}
	}
}

static void tally_objects(struct tally *tally)
{
	struct keyed shares = { 0 };

	for (uint32_t i = 1; i < tally->walk->count; i++) {
		const struct python_type *type = python_walk__type(tally->walk, i);
		const struct node *node = &tally->walk->nodes[i];
		struct share *share;
		uint32_t path;

		if (!type || !node->bytes)
			continue;
		path = facts_of(tally, node->path)->counted_as;
		share = keyed__at(&shares, path, type->id, 0, sizeof(*share));
		if (!share->tally) {
			share->tally = row_for(tally, path, HELD_PYTHON,
					       (struct held_device){ HELD_ON_HOST, -1 });
			share->type.name = intern__text(&tally->inspection->strings, type->name);
		}
		share->type.bytes += node->bytes;
		share->type.blocks++;
	}
	for (size_t i = 0; i < shares.count; i++) {
		const struct share *share = shares.items[i];

		share->tally->row.bytes += share->type.bytes;
		share->tally->row.blocks += share->type.blocks;
		rank_type(&share->tally->row, share->type);
	}
	keyed__clear(&shares);
}

static void count_shape(struct intern *counts, struct row_tally *row,
			const struct held_shape *shape)
{
	uint64_t key[3 + MAX_SHAPE_RANK] = { (uintptr_t)row, (uintptr_t)shape->dtype, shape->rank };
	uint64_t *count;

	if (!shape->dtype)
		return;
	memcpy(key + 3, shape->sizes, sizeof(shape->sizes));
	count = (uint64_t *)intern__bytes(counts, key, sizeof(key), 8, NULL) + ARRAY_SIZE(key);
	if (++*count > row->shape_count) {
		row->shape_count = *count;
		row->row.shape = *shape;
	}
}

/* Returns the row of each. */
static struct row_tally **tally_buffers(struct tally *tally, const struct holdings *holdings)
{
	struct row_tally **rows = xcalloc(holdings->count, sizeof(void *));
	struct intern shapes = { 0 };

	for (size_t i = 0; i < holdings->count; i++) {
		const struct holding *holding = &holdings->items[i];
		const uint32_t path = tally->walk && holding->node ?
					      tally->walk->nodes[holding->node].path :
					      tally->native;
		struct held_row *row;

		rows[i] = row_for(tally, paths__extend(tally->paths, path, holding->step, 0),
				  holding->kind, holding->device);
		row = &rows[i]->row;
		row->bytes += holding->bytes;
		row->blocks++;
		row->used_bytes += holding->used_bytes;
		row->shared_bytes += holding->is_shared ? holding->bytes : 0;
		row->is_saved_by_autograd |= holding->is_saved;
		count_shape(&shapes, rows[i], &holding->shape);
	}
	intern__clear(&shapes);
	return rows;
}

/* A variable's next value takes the place of its last, so only a container's members count. */
static void count_leaver(struct tally *tally, uint32_t node, uint32_t path, enum held_kind kind,
			 struct held_device device)
{
	struct row_tally *row = keyed__find(&tally->rows, path, kind, device_key(device));
	const struct path *items = tally->paths->items;
	uint32_t at = tally->walk->nodes[node].path;

	while (at && items[at].step != MEMBER_STEP)
		at = items[at].parent;
	if (row && at)
		row->row.left_blocks++;
}

static void tally_leavers(struct tally *tally, const struct holdings *holdings)
{
	const struct node *nodes = tally->walk->nodes;

	for (uint32_t i = 1; i < tally->walk->count; i++)
		if (nodes[i].is_gone && nodes[i].bytes)
			count_leaver(tally, i, facts_of(tally, nodes[i].path)->counted_as,
				     HELD_PYTHON, (struct held_device){ HELD_ON_HOST, -1 });
	for (size_t i = 0; i < holdings->leaver_count; i++) {
		const struct holding *leaver = &holdings->leavers[i];

		count_leaver(tally, leaver->node,
			     paths__extend(tally->paths, nodes[leaver->node].path, leaver->step, 0),
			     leaver->kind, leaver->device);
	}
}

static int largest_first(const void *left, const void *right)
{
	const struct held_row *a = &(*(struct row_tally *const *)left)->row;
	const struct held_row *b = &(*(struct row_tally *const *)right)->row;

	if (a->bytes != b->bytes)
		return a->bytes > b->bytes ? -1 : 1;
	return strcmp(a->path, b->path)		   ?:
		       (int)a->kind - (int)b->kind ?:
						     a->device.index - b->device.index;
}

static int by_address(const void *left, const void *right)
{
	const struct held_buffer *a = left, *b = right;

	return (a->address > b->address) - (a->address < b->address);
}

static void publish(struct tally *tally, const struct holdings *holdings, struct row_tally **rows)
{
	struct inspection *inspection = tally->inspection;

	keyed__sort(&tally->rows, largest_first);
	inspection->row_count = tally->rows.count;
	inspection->rows = xcalloc(inspection->row_count, sizeof(*inspection->rows));
	for (size_t i = 0; i < tally->rows.count; i++) {
		struct row_tally *row = tally->rows.items[i];

		row->index = i;
		inspection->rows[i] = row->row;
	}
	inspection->buffer_count = holdings->count;
	inspection->buffers = xcalloc(holdings->count, sizeof(*inspection->buffers));
	for (size_t i = 0; i < holdings->count; i++)
		inspection->buffers[i] =
			(struct held_buffer){ holdings->items[i].address, holdings->items[i].bytes,
					      rows[i]->index };
	qsort(inspection->buffers, holdings->count, sizeof(*inspection->buffers), by_address);
}

void holdings__tally(const struct holdings *holdings, struct paths *paths,
		     const struct unreached *unreached, struct inspection *inspection)
{
	struct tally tally = { paths, unreached, unreached->walk, .inspection = inspection };
	struct row_tally **rows;

	tally.task = root_path(&tally, "<task>");
	tally.native = root_path(&tally, "<native>");
	tally.garbage = root_path(&tally, "<garbage>");
	tally.other = root_path(&tally, "<other modules>");
	if (tally.walk) {
		name_nodes(&tally);
		fold_paths(&tally);
		tally_objects(&tally);
	}
	rows = tally_buffers(&tally, holdings);
	if (tally.walk)
		tally_leavers(&tally, holdings);
	publish(&tally, holdings, rows);
	free(rows);
	keyed__clear(&tally.rows);
	table__clear(&tally.bounds, free);
	by_id__clear(&tally.facts);
}
