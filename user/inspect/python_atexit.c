/* What atexit.register() keeps. No object refers to it, and its place in the interpreter's state
 * moves even between patch releases, so it is known by its shape.
 */
#include "inspect/python_walk.h"

#define MODULE_STATE 32
#define LAST_MINOR_WITH_MODULE_STATE 9
#define FIRST_MINOR_WITH_LIST 14
/* The table of callbacks grows by this, and keeps its room when a forked worker clears it. */
#define TABLE_STEP 16
#define MAX_SPARE_ROOM 1024

/* A function, its arguments and its keywords. */
#define CALLBACK_WORDS 3

struct callbacks {
	uint64_t items, count;
};

static bool is_list(const struct python_heap *heap)
{
	return heap->layout->minor >= FIRST_MINOR_WITH_LIST;
}

/* A table's slot is empty once its callback has been unregistered. */
static bool read_callback(struct python_heap *heap, uint64_t slot, uint64_t *words)
{
	uint64_t callback = memory__u64(heap->memory, slot);

	if (is_list(heap) && python_heap__tuple_length(heap, callback) != CALLBACK_WORDS)
		return false;
	callback += is_list(heap) ? heap->layout->tuple_items : 0;
	return memory__read(heap->memory, callback, words, CALLBACK_WORDS * sizeof(*words)) &&
	       python_heap__type_of(heap, words[0]) &&
	       python_heap__is(heap, words[1], FORM_TUPLE) &&
	       (!words[2] || python_heap__is(heap, words[2], FORM_DICT) ||
		python_heap__is(heap, words[2], FORM_SINGLETON));
}

/* Empty unless what is at @address has the shape. */
static struct callbacks read_callbacks(struct python_heap *heap, uint64_t address)
{
	const uint64_t pointer = memory__u64(heap->memory, address);
	const uint32_t room = memory__u32(heap->memory, address + 12);
	struct callbacks callbacks = { pointer, memory__u32(heap->memory, address + 8) };
	uint64_t words[CALLBACK_WORDS];

	if (is_list(heap) && python_heap__is(heap, pointer, FORM_LIST))
		callbacks =
			(struct callbacks){ memory__u64(heap->memory, pointer + LIST_ITEMS),
					    memory__u32(heap->memory, pointer + OBJECT_LENGTH) };
	else if (is_list(heap) || room % TABLE_STEP || room - callbacks.count > MAX_SPARE_ROOM)
		return (struct callbacks){ 0 };
	for (uint64_t i = 0; i < callbacks.count && python_heap__spend(heap, 1); i++) {
		const uint64_t slot = callbacks.items + 8 * i;

		if (read_callback(heap, slot, words))
			return callbacks;
		if (!memory__read(heap->memory, slot, words, sizeof(*words)) || words[0])
			break;
	}
	return (struct callbacks){ 0 };
}

static struct callbacks find_callbacks(struct python_heap *heap, uint64_t interpreter,
				       uint64_t modules)
{
	struct callbacks callbacks = { 0 };

	if (heap->layout->minor <= LAST_MINOR_WITH_MODULE_STATE) {
		const uint64_t module = python_heap__get(heap, modules, "atexit");

		return read_callbacks(heap, memory__u64(heap->memory, module + MODULE_STATE));
	}
	for (uint64_t at = 0; !callbacks.count && at < INTERPRETER_SEARCHED_BYTES; at += 8)
		callbacks = read_callbacks(heap, interpreter + at);
	return callbacks;
}

void python_walk__from_atexit(struct python_walk *walk, uint64_t interpreter, uint64_t modules)
{
	const struct callbacks callbacks = find_callbacks(walk->heap, interpreter, modules);
	const uint32_t group = python_walk__add_group(walk, "<atexit>");
	uint64_t words[CALLBACK_WORDS];

	for (uint64_t i = 0; i < callbacks.count && python_heap__spend(walk->heap, 1); i++) {
		if (!read_callback(walk->heap, callbacks.items + 8 * i, words))
			continue;
		for (size_t word = 0; word < CALLBACK_WORDS; word++)
			python_walk__add(walk, group,
					 (struct edge){ words[word], .step = MEMBER_STEP });
	}
	python_walk__settle(walk, TAKE_LAST);
}
