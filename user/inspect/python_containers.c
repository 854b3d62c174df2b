/* The members of lists, sets, deques and dicts. */
#include "inspect/python_glance.h"

#define CHUNK_WORDS 384 /* holds whole entries of one, two or three words */
#define MAX_LENGTH (UINT64_C(1) << 32)

/* Modules/_collectionsmodule.c */
#define DEQUE_LEFT_BLOCK 24
#define DEQUE_LEFT_INDEX 40
#define BLOCK_ITEMS 64
#define BLOCK_BYTES (8 * (BLOCK_ITEMS + 2))

/* Modules/_queuemodule.c, from 3.13. Before, it has a list. */
#define FIRST_MINOR_WITH_RING 13
#define RING_GET_INDEX 32
#define RING_ITEMS 40
#define RING_CAPACITY 48
#define RING_COUNT 56

/* Reads the next words of a table. Returns how many, which is 0 if it cannot. */
static size_t read_chunk(struct glance *glance, uint64_t address, uint64_t left, uint64_t *words)
{
	const size_t count = left < CHUNK_WORDS ? left : CHUNK_WORDS;

	if (count && python_heap__spend(glance->heap, count) &&
	    memory__read(glance->heap->memory, address, words, 8 * count))
		return count;
	glance->is_torn |= count != 0;
	return 0;
}

/* A container that grows frees its old table, which soon holds something else. */
static void check_unmoved(struct glance *glance, uint64_t field, uint64_t table)
{
	if (glance->is_careful) {
		memory__renew(glance->heap->memory);
		glance->is_torn |= glance__word(glance, field) != table;
	}
}

void glance__items(struct glance *glance, uint64_t address, uint64_t count, uint32_t step)
{
	uint64_t words[CHUNK_WORDS];

	if (count > MAX_LENGTH)
		return;
	for (size_t done = 0, part;
	     (part = read_chunk(glance, address + 8 * done, count - done, words)); done += part)
		for (size_t i = 0; i < part; i++)
			glance__edge(glance, words[i], step, TAKE_NOW, ROLE_PLAIN);
}

void glance__list(struct glance *glance, uint64_t list)
{
	const uint64_t length = glance__word(glance, list + OBJECT_LENGTH);
	const uint64_t items = glance__word(glance, list + LIST_ITEMS);
	const uint64_t allocated = glance__word(glance, list + LIST_ALLOCATED);

	/* While it is being sorted, it looks empty and has -1 allocated. */
	if (allocated > MAX_LENGTH || length > allocated) {
		glance->is_torn = true;
		return;
	}
	glance->bytes += glance__block(glance, items, 8 * allocated);
	glance__items(glance, items, length, MEMBER_STEP);
	check_unmoved(glance, list + LIST_ITEMS, items);
}

void glance__set(struct glance *glance, uint64_t set)
{
	const uint64_t size = glance__word(glance, set + SET_MASK) + 1;
	const uint64_t table = glance__word(glance, set + SET_TABLE);
	uint64_t words[CHUNK_WORDS];

	if (size > MAX_LENGTH || (size & (size - 1))) {
		glance->is_torn = true;
		return;
	}
	glance->bytes +=
		table == set + SET_SMALL_TABLE ? 0 : glance__block(glance, table, 16 * size);
	for (size_t done = 0, part;
	     (part = read_chunk(glance, table + 8 * done, 2 * size - done, words)); done += part)
		for (size_t i = 0; i + 1 < part; i += 2)
			if (words[i + 1] != UINT64_MAX) /* the hash of a removed member */
				glance__edge(glance, words[i], MEMBER_STEP, TAKE_NOW, ROLE_PLAIN);
	check_unmoved(glance, set + SET_TABLE, table);
}

void glance__deque(struct glance *glance, uint64_t deque)
{
	uint64_t left = glance__word(glance, deque + OBJECT_LENGTH);
	uint64_t block = glance__word(glance, deque + DEQUE_LEFT_BLOCK);
	uint64_t index = glance__word(glance, deque + DEQUE_LEFT_INDEX);
	const uint64_t first = block;

	if (left > MAX_LENGTH || index > BLOCK_ITEMS) {
		glance->is_torn = true;
		return;
	}
	glance->bytes += (index + left + BLOCK_ITEMS - 1) / BLOCK_ITEMS * BLOCK_BYTES;
	while (left && python_heap__spend(glance->heap, 1)) {
		const uint64_t part = left < BLOCK_ITEMS - index ? left : BLOCK_ITEMS - index;
		const uint64_t next = glance__word(glance, block + BLOCK_BYTES - 8);

		glance__block(glance, block, BLOCK_BYTES);
		glance__items(glance, block + 8 + 8 * index, part, MEMBER_STEP);
		left -= part;
		if (left && (!block || glance__word(glance, next) != block)) {
			glance->is_torn = true;
			return;
		}
		block = next;
		index = 0;
	}
	check_unmoved(glance, deque + DEQUE_LEFT_BLOCK, first);
}

void glance__simple_queue(struct glance *glance, uint64_t queue)
{
	const uint64_t first = glance__word(glance, queue + RING_GET_INDEX);
	const uint64_t items = glance__word(glance, queue + RING_ITEMS);
	const uint64_t capacity = glance__word(glance, queue + RING_CAPACITY);
	const uint64_t count = glance__word(glance, queue + RING_COUNT);
	const uint64_t part = count < capacity - first ? count : capacity - first;

	if (glance->heap->layout->minor < FIRST_MINOR_WITH_RING || capacity > MAX_LENGTH ||
	    first >= capacity || count > capacity)
		return;
	glance->bytes += glance__block(glance, items, 8 * capacity);
	glance__items(glance, items + 8 * first, part, MEMBER_STEP);
	glance__items(glance, items, count - part, MEMBER_STEP);
	check_unmoved(glance, queue + RING_ITEMS, items);
}

struct keys {
	uint64_t entries, count;
	unsigned int entry_words; /* the key and the value are the last two */
	uint64_t bytes;		  /* 0 if dicts share them */
	uint64_t shared_room;	  /* for how many values each of those has room */
};

/* Objects/dict-common.h */
static bool read_old_keys(const struct glance *glance, uint64_t address, struct keys *keys)
{
	struct {
		uint64_t references, size, lookup, usable, count;
	} header;
	uint64_t index_bytes;

	if (!memory__read(glance->heap->memory, address, &header, sizeof(header)) ||
	    header.size > MAX_LENGTH || (header.size & (header.size - 1)) ||
	    header.count > header.size * 2 / 3 || !reference_count(header.references))
		return false;
	index_bytes = header.size * (header.size <= 0xff ? 1 : header.size <= 0xffff ? 2 : 4);
	*keys = (struct keys){ address + sizeof(header) + index_bytes, header.count, 3, 0,
			       header.size * 2 / 3 };
	if (header.references == 1)
		keys->bytes = sizeof(header) + index_bytes + 24 * (header.size * 2 / 3);
	return true;
}

/* Include/internal/pycore_dict.h */
static bool read_keys(const struct glance *glance, uint64_t address, struct keys *keys)
{
	struct {
		uint64_t references;
		uint8_t log_size, log_index_bytes, has_only_text, padding[5];
		uint64_t usable, count;
	} header;
	uint64_t room, index_bytes;

	if (!glance->heap->layout->has_compact_keys)
		return read_old_keys(glance, address, keys);
	if (!memory__read(glance->heap->memory, address, &header, sizeof(header)) ||
	    header.log_size > 32 || header.log_index_bytes > 35 || !header.references)
		return false;
	room = (UINT64_C(2) << header.log_size) / 3;
	index_bytes = UINT64_C(1) << header.log_index_bytes;
	*keys = (struct keys){ address + sizeof(header) + index_bytes, header.count,
			       header.has_only_text ? 2 : 3, 0, header.count + header.usable };
	if (header.references == 1)
		keys->bytes = sizeof(header) + index_bytes + room * 8 * keys->entry_words;
	return header.count <= room && header.usable <= room;
}

/* @values is 0 if they are in the entries. Returns how many there were. */
static uint64_t visit_entries(struct glance *glance, uint64_t address, uint64_t values,
			      entry_visitor *visit)
{
	uint64_t words[CHUNK_WORDS], index = 0, count = 0;
	struct keys keys;

	if (!read_keys(glance, address, &keys)) {
		glance->is_torn = true;
		return 0;
	}
	for (size_t done = 0, part;
	     (part = read_chunk(glance, keys.entries + 8 * done,
				keys.count * keys.entry_words - done, words));
	     done += part) {
		for (size_t end = keys.entry_words; end <= part; end += keys.entry_words, index++) {
			const uint64_t value =
				values ? glance__word(glance,
						      values + glance->heap->layout->values_items +
							      8 * index) :
					 words[end - 1];

			count += value != 0;
			if (value)
				visit(glance, words[end - 2], value);
		}
	}
	return count;
}

void glance__entries(struct glance *glance, uint64_t dict, entry_visitor *visit)
{
	const uint64_t keys = glance__word(glance, dict + DICT_KEYS);
	const uint64_t used = glance__word(glance, dict + OBJECT_LENGTH);
	const uint64_t count =
		visit_entries(glance, keys, glance__word(glance, dict + DICT_VALUES), visit);

	/* A dict takes its new table before it fills it. */
	glance->is_torn |= count < used - used / 8;
	check_unmoved(glance, dict + DICT_KEYS, keys);
}

uint64_t glance__dict_bytes(const struct glance *glance, uint64_t dict)
{
	struct keys keys;

	if (!read_keys(glance, glance__word(glance, dict + DICT_KEYS), &keys))
		return 0;
	return glance__block(glance, glance__word(glance, dict + DICT_KEYS), keys.bytes) +
	       (glance__word(glance, dict + DICT_VALUES) ? 8 * keys.shared_room : 0);
}

static void visit_member(struct glance *glance, uint64_t key, uint64_t value)
{
	glance__edge(glance, key, MEMBER_STEP, TAKE_NOW, ROLE_KEY);
	glance__edge(glance, value, MEMBER_STEP, TAKE_NOW, ROLE_PLAIN);
}

/* Returns the step, if the key is an interned name. That belongs to the code that spells it. */
static struct step *visit_named(struct glance *glance, uint64_t key, uint64_t value)
{
	bool is_interned;
	struct step *step = python_heap__attribute(glance->heap, key, &is_interned);

	if (!is_interned)
		glance__edge(glance, key, NO_STEP, TAKE_NOW, ROLE_PLAIN);
	glance__edge(glance, value, step->id, TAKE_NOW, ROLE_PLAIN);
	return is_interned ? step : NULL;
}

static void visit_attribute(struct glance *glance, uint64_t key, uint64_t value)
{
	visit_named(glance, key, value);
}

/* A module's own code is freed once it has run, so its names may be spelled nowhere else. The
 * compiler interned them, as it does no key that is made at run time.
 */
static void visit_global(struct glance *glance, uint64_t key, uint64_t value)
{
	struct step *step = visit_named(glance, key, value);

	if (step)
		step->is_spelled = true;
}

static void visit_namespace(struct glance *glance, uint64_t key, uint64_t value)
{
	glance__edge(glance, key, NO_STEP, TAKE_NOW, ROLE_PLAIN);
	glance__edge(glance, value, NO_STEP, TAKE_NOW, ROLE_NAMESPACE);
}

static void visit_value(struct glance *glance, uint64_t key, uint64_t value)
{
	glance->bytes += 8;
	visit_attribute(glance, key, value);
}

void glance__dict(struct glance *glance, uint64_t dict, enum role role)
{
	glance__entries(glance, dict,
			role == ROLE_NAMESPACE	? visit_attribute :
			role == ROLE_GLOBALS	? visit_global :
			role == ROLE_NAMESPACES ? visit_namespace :
						  visit_member);
}

void glance__values(struct glance *glance, uint64_t keys, uint64_t values)
{
	if (keys && values)
		visit_entries(glance, keys, values, visit_value);
}
