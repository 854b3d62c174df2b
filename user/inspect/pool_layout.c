#include "inspect/pool_layout.h"

#include <pthread.h>

#include "inspect/memory.h"

/* How far into each object to look for a member. */
#define MAX_ALLOCATOR_BYTES 32768
#define MAX_CLASSES_OFFSET 2048
#define MAX_GRAPH_POOLS_OFFSET 4096
#define MAX_PRIVATE_CLASSES_OFFSET 64
#define MAX_CLASS_BYTES 256

#define MAX_DEVICES 128
#define MAX_BLOCKS (1 << 22)
#define MAX_PRIVATE_POOLS (1 << 14)
#define MAX_BYTES (UINT64_C(1) << 48)

/* DeviceStats follows the device's mutex. Each statistic is for all, small and large blocks. */
enum statistic {
	ALLOCATED_BYTES = 4,
	RESERVED_BYTES = 5,
	REQUESTED_BYTES = 8,
};

struct statistic_value {
	uint64_t current, peak, added, removed;
};

#define STATISTIC_BYTES (3 * sizeof(struct statistic_value))

/* libstdc++'s std::set of pointers. The header is the parent of the root. */
struct tree_node {
	uint32_t colour;
	uint64_t parent, left, right;
	uint64_t value; /* in the header, the number of nodes */
};

#define SET_HEADER 8
#define SET_BYTES (SET_HEADER + sizeof(struct tree_node))

/* ska::flat_hash_map and its set. An entry starts with a byte that is negative if it is empty. */
struct hash_table {
	uint64_t entries, last_slot;
	int8_t shift, spare_slots;
	uint32_t load_factor;
	uint64_t count;
};

#define ONE_HALF 0x3f000000

struct block_entry {
	int8_t distance;
	uint64_t block;
};

struct private_pool_entry {
	int8_t distance;
	uint64_t id[2], pool;
};

/* Returns the number of its entries, or 0 if there is no table of at most @limit at @address. */
static uint64_t read_table(struct memory *memory, uint64_t address, uint64_t limit,
			   uint64_t *entries)
{
	struct hash_table table;

	if (!memory__read(memory, address, &table, sizeof(table)) ||
	    table.load_factor != ONE_HALF || table.last_slot & (table.last_slot + 1) ||
	    table.last_slot >= 4 * limit || table.spare_slots <= 0)
		return 0;
	*entries = table.entries;
	return table.last_slot + table.spare_slots;
}

/* The whole is updated before its parts, but then their peaks still agree, unless it sets one. */
static bool read_statistic(struct memory *memory, uint64_t address, uint64_t *current)
{
	struct {
		struct statistic_value all, small, large;
	} of;

	if (!memory__read(memory, address, &of, sizeof(of)) || of.all.current > of.all.peak ||
	    of.all.peak >= MAX_BYTES)
		return false;
	*current = of.all.current;
	return of.all.current == of.small.current + of.large.current ||
	       (of.all.peak >= of.small.peak && of.all.peak >= of.large.peak &&
		of.all.peak <= of.small.peak + of.large.peak);
}

bool pool_layout__totals(struct memory *memory, uint64_t device, struct pool_totals *totals)
{
	const uint64_t first = device + sizeof(pthread_mutex_t);
	const uint64_t reserved = first + RESERVED_BYTES * STATISTIC_BYTES;
	uint64_t requested = first + REQUESTED_BYTES * STATISTIC_BYTES, entries;

	/* Recent releases follow it with a table of what each private pool reserves. */
	if (read_table(memory, reserved + STATISTIC_BYTES, MAX_PRIVATE_POOLS, &entries))
		requested += sizeof(struct hash_table);
	totals->allocated_at = first + ALLOCATED_BYTES * STATISTIC_BYTES;
	totals->reserved_at = reserved;
	totals->has_reserved =
		memory__u64(memory, reserved + offsetof(struct statistic_value, peak));
	return read_statistic(memory, totals->allocated_at, &totals->allocated) &&
	       read_statistic(memory, reserved, &totals->reserved) &&
	       read_statistic(memory, requested, &totals->requested) &&
	       totals->allocated <= totals->reserved && totals->requested <= totals->reserved;
}

static bool is_in_heap(const struct memory *memory, uint64_t address)
{
	const struct region *region = memory__region(memory, address);

	return address % 16 == 0 && region && region->kind == REGION_HEAP;
}

/* By its header alone, since a busy tree has another root by the time that one is read. */
static bool is_set(struct memory *memory, uint64_t set)
{
	const uint64_t at = set + SET_HEADER;
	struct tree_node header;

	if (!memory__read(memory, at, &header, sizeof(header)) || header.colour)
		return false;
	if (!header.parent)
		return header.left == at && header.right == at;
	return is_in_heap(memory, header.parent) && is_in_heap(memory, header.left) &&
	       is_in_heap(memory, header.right) && header.value < MAX_BLOCKS;
}

/* A BlockPool is a set of free blocks, one of unmapped ones, and whether they are small. */
static bool is_class(struct memory *memory, uint64_t address, bool is_small)
{
	return is_set(memory, address) && is_set(memory, address + SET_BYTES) &&
	       memory__u8(memory, address + 2 * SET_BYTES) == is_small;
}

/* Each pool has its large class and then its small one, within @limit bytes of its start. */
static bool find_classes(struct memory *memory, uint64_t pool, uint64_t limit, uint64_t found[2])
{
	for (uint64_t offset = 0; offset <= limit; offset += 8) {
		if (!is_class(memory, pool + offset, false))
			continue;
		for (uint64_t size = 2 * SET_BYTES + 8; size <= MAX_CLASS_BYTES; size += 8) {
			found[0] = pool + offset;
			found[1] = found[0] + size;
			if (is_class(memory, found[1], true))
				return true;
		}
		return false;
	}
	return false;
}

/* One that is busy may look wrong for a moment, so any device will do. */
static bool has_device(struct memory *memory, uint64_t begin, uint64_t count)
{
	uint64_t classes[2];

	for (uint64_t i = 0; i < count; i++) {
		uint64_t device = memory__u64(memory, begin + 8 * i);

		if (memory__peek(memory, device) &&
		    find_classes(memory, device, MAX_CLASSES_OFFSET, classes))
			return true;
	}
	return false;
}

bool pool_layout__devices(struct memory *memory, uint64_t allocator, struct addresses *devices)
{
	for (uint64_t offset = 8; offset < MAX_ALLOCATOR_BYTES; offset += 8) {
		uint64_t vector[3], count;

		if (!memory__read(memory, allocator + offset, vector, sizeof(vector)))
			break;
		count = (vector[1] - vector[0]) / 8;
		if (vector[0] >= vector[1] || vector[1] > vector[2] ||
		    vector[2] - vector[0] > 8 * MAX_DEVICES ||
		    !has_device(memory, vector[0], count))
			continue;
		for (uint64_t i = 0; i < count; i++)
			addresses__add(devices, memory__u64(memory, vector[0] + 8 * i));
		return true;
	}
	return false;
}

/* Its first tables, one or a row of them, have the blocks by address. They start with no slots. */
bool pool_layout__was_used(struct memory *memory, uint64_t allocator)
{
	uint64_t at = allocator, entries;

	while (at - allocator < MAX_ALLOCATOR_BYTES &&
	       !read_table(memory, at, MAX_BLOCKS, &entries))
		at += 8;
	for (; at - allocator < MAX_ALLOCATOR_BYTES && read_table(memory, at, MAX_BLOCKS, &entries);
	     at += sizeof(struct hash_table))
		if (memory__u64(memory, at + offsetof(struct hash_table, last_slot)))
			return true;
	return false;
}

/* A tree that is being rebalanced may lead in circles, so it is trusted only for its own size. */
static void add_free_blocks(struct memory *memory, uint64_t set, struct addresses *blocks)
{
	struct addresses todo = { 0 };
	struct tree_node node;
	uint64_t left;

	memory__read(memory, set + SET_HEADER, &node, sizeof(node));
	left = node.value < MAX_BLOCKS ? node.value + 16 : 0;
	addresses__add(&todo, node.parent);
	for (size_t i = 0; i < todo.count && left && blocks->count < MAX_BLOCKS; i++) {
		if (!memory__read(memory, todo.items[i], &node, sizeof(node)))
			continue;
		left--;
		addresses__add(blocks, node.value);
		addresses__add(&todo, node.left);
		addresses__add(&todo, node.right);
	}
	free(todo.items);
}

static void add_pool(struct memory *memory, const uint64_t classes[2], const uint64_t id[2],
		     struct pool_parts *parts)
{
	for (int is_small = 0; is_small < 2; is_small++) {
		parts->classes =
			array_grow(parts->classes, parts->class_count, sizeof(*parts->classes));
		parts->classes[parts->class_count++] =
			(struct size_class){ classes[is_small], { id[0], id[1] }, is_small };
		add_free_blocks(memory, classes[is_small], &parts->blocks);
	}
}

/* False unless the table at @address maps ids to pools whose classes name them as their owners. */
static bool add_private_pools(struct memory *memory, uint64_t address, struct pool_parts *parts)
{
	uint64_t entries, count = read_table(memory, address, MAX_PRIVATE_POOLS, &entries);
	struct private_pool_entry entry;
	uint64_t classes[2];
	bool has_any = false;

	for (uint64_t i = 0; i < count; i++) {
		if (!memory__read(memory, entries + i * sizeof(entry), &entry, sizeof(entry)))
			break;
		if (entry.distance < 0)
			continue;
		if (find_classes(memory, entry.pool, MAX_PRIVATE_CLASSES_OFFSET, classes) &&
		    memory__u64(memory, classes[0] + 2 * SET_BYTES + 8) == entry.pool) {
			add_pool(memory, classes, entry.id, parts);
			has_any = true;
		}
	}
	return has_any;
}

bool pool_layout__parts(struct memory *memory, uint64_t device, struct pool_parts *parts)
{
	uint64_t classes[2], active, entries, count;
	struct block_entry entry;

	if (!find_classes(memory, device, MAX_CLASSES_OFFSET, classes))
		return false;
	active = 2 * classes[1] - classes[0];
	count = read_table(memory, active, MAX_BLOCKS, &entries);
	if (!count)
		return false;
	for (uint64_t i = 0; i < count && parts->blocks.count < MAX_BLOCKS; i++) {
		if (!memory__read(memory, entries + i * sizeof(entry), &entry, sizeof(entry)))
			break;
		if (entry.distance >= 0)
			addresses__add(&parts->blocks, entry.block);
	}
	add_pool(memory, classes, (const uint64_t[2]){ 0 }, parts);
	for (uint64_t offset = sizeof(struct hash_table); offset < MAX_GRAPH_POOLS_OFFSET;
	     offset += 8)
		if (add_private_pools(memory, active + offset, parts))
			break;
	return true;
}

void pool_parts__clear(struct pool_parts *parts)
{
	free(parts->classes);
	free(parts->blocks.items);
	*parts = (struct pool_parts){ 0 };
}
