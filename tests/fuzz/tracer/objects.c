/* A small heap of each CPython version, with an object of every form that is read. The input says
 * what refers to what, and damages the heap, before it is read and between reads.
 */
#include <assert.h>
#include <string.h>

#include "input.h"
#include "inspect/inspection.h"
#include "inspect/python_layouts.h"
#include "python/versions.h"
#include "util/mem.h"

#define PROGRAM 0x10000
#define HEAP 0x11000
#define END 0x31000
#define ROOM 512 /* of an object */
#define TYPE_ROOM 1024
#define MAX_DAMAGE 96
#define KEPT_BYTES 70000
#define GC (FLAG_GC)
#define CLASS (FLAG_GC | FLAG_HEAP_TYPE | FLAG_MANAGED_DICT | FLAG_INLINE_VALUES)

enum {
	TYPE,
	STR,
	DICT,
	TUPLE,
	LIST,
	MODULE,
	FUNCTION,
	CODE,
	FRAME,
	BYTES,
	DTYPE,
	NDARRAY,
	INSTANCE,
};

static const struct {
	const char *name;
	uint64_t flags, size, item_size, dict_offset;
} types[] = {
	[TYPE] = { "type", GC | FLAG_TYPE_SUBCLASS, 0, 40, TYPE_DICT },
	[STR] = { "str", 0, 80 },
	[DICT] = { "dict", GC, 48 },
	[TUPLE] = { "tuple", GC, 24, 8 },
	[LIST] = { "list", GC, 40 },
	[MODULE] = { "module", GC, 56, 0, MODULE_DICT },
	[FUNCTION] = { "function", GC },
	[CODE] = { "code" },
	[FRAME] = { "frame", GC, 64, 8 },
	[BYTES] = { "bytes", 0, 33, 1 },
	[DTYPE] = { "numpy.dtype", 0, 88 },
	[NDARRAY] = { "numpy.ndarray", 0, 96 },
	[INSTANCE] = { "Instance", CLASS, 16 },
	{ "int", 0, 24, 4 },
	{ "bytearray", 0, 56 },
	{ "array.array", GC, 64 },
	{ "memoryview", GC, 144, 8 },
	{ "collections.OrderedDict", GC, 112, 0, 96 },
	{ "set", GC, 200 },
	{ "collections.deque", GC, 216 },
	{ "_queue.SimpleQueue", GC, 72 },
	{ "coroutine", GC, 160, 8 },
	{ "BaseException", GC, 72, 0, 16 },
	{ "_thread._local", GC, 64 },
	{ "functools._lru_cache_wrapper", GC, 144 },
	{ "foreign.Object", GC, 48, 8, UINT64_MAX - 7 },
};

static struct {
	uint8_t bytes[END - PROGRAM];
	uint64_t next, type_at[ARRAY_SIZE(types)], runtime;
	uint64_t objects[256], words[8192]; /* most damage is to one of these words */
	size_t object_count, word_count;
} image;
static const struct object_layout *layout;
static const struct python_version *version;
static struct input input;

static void put(uint64_t address, uint64_t word)
{
	assert(image.word_count < ARRAY_SIZE(image.words));
	memcpy(&image.bytes[address - PROGRAM], &word, sizeof(word));
	image.words[image.word_count++] = address;
}

static uint64_t take(size_t size)
{
	image.next += size;
	assert(image.next <= END);
	return image.next - size;
}

static uint64_t any_object(void)
{
	return image.objects[input__byte(&input) % image.object_count];
}

/* It is alone in a list of the collector's. */
static uint64_t add_object(size_t type, size_t room)
{
	const uint64_t object = take(room) + 32;

	put(object - GC_HEADER, object - GC_HEADER);
	put(object - GC_HEADER + 8, object - GC_HEADER);
	put(object, 1);
	put(object + OBJECT_TYPE, image.type_at[type]);
	assert(image.object_count < ARRAY_SIZE(image.objects));
	return image.objects[image.object_count++] = object;
}

static uint64_t add_text(const char *text)
{
	const uint64_t address = take(32);

	memcpy(&image.bytes[address - PROGRAM], text, strlen(text) + 1);
	return address;
}

static uint64_t add_str(const char *text)
{
	const uint64_t str = add_object(STR, 128);

	put(str + OBJECT_LENGTH, strlen(text));
	put(str + PY_STR_STATE, PY_STR_COMPACT | PY_STR_ASCII | 1 << 2 | 1);
	memcpy(&image.bytes[str + version->layout.ascii_data - PROGRAM], text, strlen(text) + 1);
	return str;
}

static uint64_t add_tuple(uint64_t first, uint64_t second)
{
	const uint64_t tuple = add_object(TUPLE, 96);

	put(tuple + OBJECT_LENGTH, 2);
	put(tuple + layout->tuple_items, first);
	put(tuple + layout->tuple_items + 8, second);
	return tuple;
}

static uint64_t add_keys(const char *first, uint64_t one, const char *second, uint64_t other)
{
	const uint64_t keys = take(192), header = layout->has_compact_keys ? 32 : 40;
	const uint64_t entries = keys + header + 8;

	put(keys, 1);
	put(keys + 8, layout->has_compact_keys ? 3 | 3 << 8 : 8);
	put(keys + header - 8, 2);
	put(entries + 8, add_str(first));
	put(entries + 16, one);
	put(entries + 32, add_str(second));
	put(entries + 40, other);
	return keys;
}

static void fill_dict(uint64_t dict, uint64_t keys)
{
	put(dict + OBJECT_LENGTH, 2);
	put(dict + DICT_KEYS, keys);
	put(dict + DICT_VALUES, 0);
}

static void add_types(void)
{
	const uint64_t sizes[ARRAY_SIZE(types)] = { [TYPE] = layout->heap_type_size,
						    [FUNCTION] = layout->function_size,
						    [CODE] = version->layout.code_size };
	const uint64_t member = take(96);

	image.type_at[TYPE] = image.next + 32;
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		const uint64_t type = image.type_at[i] = add_object(TYPE, TYPE_ROOM);

		put(type + TYPE_NAME, add_text(types[i].name));
		put(type + TYPE_BASIC_SIZE, sizes[i] ?: types[i].size);
		put(type + TYPE_ITEM_SIZE, types[i].item_size);
		put(type + TYPE_FLAGS, types[i].flags | FLAG_READY);
		put(type + TYPE_DICT_OFFSET, types[i].dict_offset);
		put(type + TYPE_MEMBERS, i == DTYPE ? member : 0);
		put(type + TYPE_BASE, 0);
	}
	put(member, add_text("itemsize"));
	put(member + 8, MEMBER_SSIZE);
	put(member + 16, 40);
	put(image.type_at[INSTANCE] + layout->type_shared_keys, add_keys("queue", 0, "maxsize", 0));
}

static uint64_t add_array(void)
{
	const uint64_t dtype = add_object(DTYPE, 128), array = add_object(NDARRAY, 192);
	const uint64_t fields[] = { HEAP, 1, array + 96, array + 104, 0, dtype, 4, 0, 0, 0, 64, 8 };

	put(dtype + 24, 'f');
	put(dtype + 40, 8);
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		put(array + 16 + 8 * i, fields[i]);
	return array;
}

static uint64_t add_frame(void)
{
	const uint64_t code = add_object(CODE, ROOM), frame = add_object(FRAME, ROOM);
	const uint64_t names = add_tuple(add_str("queue"), add_str("maxsize"));

	put(code + layout->code_variables, names);
	put(code + layout->code_names, names);
	put(code + version->layout.code_name, add_str("work"));
	put(code + version->layout.code_file, add_str("/app.py"));
	put(frame + layout->frame_top, UINT32_MAX);
	put(frame + version->layout.frame_code, code);
	put(frame + layout->frame_variables, add_array());
	put(frame + layout->frame_variables + 8, any_object());
	return frame;
}

/* Their fields are whatever the input says: small numbers, objects, and pointers into those. */
static uint64_t add_others(void)
{
	const uint64_t list = add_object(LIST, 96), items = take(ROOM), first = image.next + 32;

	for (size_t type = 0; type < ARRAY_SIZE(types); type++)
		put(items + 8 * type, add_object(type, ROOM));
	for (size_t type = 0; type < ARRAY_SIZE(types); type++)
		for (uint64_t offset = OBJECT_HEADER; offset < 128; offset += 8)
			put(first + type * ROOM + offset, 0);
	put(list + OBJECT_LENGTH, input__byte(&input) % ARRAY_SIZE(types));
	put(list + LIST_ITEMS, items);
	put(list + LIST_ALLOCATED, ARRAY_SIZE(types));
	return list;
}

static void add_interpreter(void)
{
	const uint64_t kept = add_object(BYTES, 96), cycle = add_tuple(0, add_array());
	const uint64_t sys = add_object(MODULE, 96), main = add_object(MODULE, 96);
	const uint64_t modules = add_object(DICT, 96), sys_dict = add_object(DICT, 96);
	const uint64_t globals = add_object(DICT, 96), thread = take(ROOM), cframe = take(32);
	const uint64_t interpreter = take(ROOM), frame = add_frame();
	const struct published_offsets *published = &version->published;
	const uint64_t first = version->layout.runtime_interpreters ?: 256;
	const uint64_t threads = version->layout.interpreter_threads ?: 72;

	put(kept + OBJECT_LENGTH, KEPT_BYTES);
	put(cycle + layout->tuple_items, cycle);
	put(sys + MODULE_DICT, sys_dict);
	put(main + MODULE_DICT, globals);
	fill_dict(modules, add_keys("sys", sys, "__main__", main));
	fill_dict(sys_dict, add_keys("modules", modules, "path", 0));
	put(sys_dict + OBJECT_LENGTH, 1);
	fill_dict(globals, add_keys("kept", kept, "others", add_others()));
	image.runtime = take(ROOM);
	if (published->runtime_interpreters) {
		put(image.runtime + published->runtime_interpreters, first);
		put(image.runtime + published->interpreter_next, 8);
		put(image.runtime + published->interpreter_threads, threads);
	}
	put(image.runtime + first, interpreter);
	put(interpreter + threads, thread);
	put(interpreter + 256, sys_dict);
	put(thread + PY_THREAD_NEXT, 0);
	put(thread + PY_THREAD_INTERPRETER, interpreter);
	put(thread + version->layout.thread_frame, version->layout.has_cframe ? cframe : frame);
	put(cframe + version->layout.cframe_frame, frame);
	put(PROGRAM, 3 << 24 | layout->minor << 16 | 0xf0);
}

static uint64_t any_word(void)
{
	const uint8_t high = input__byte(&input);

	return image.words[(size_t)(high << 8 | input__byte(&input)) % image.word_count];
}

static void damage(void)
{
	const uint8_t choice = input__byte(&input);
	const uint64_t address =
		choice & 8 ? any_word() : any_object() + 8 * (uint64_t)(choice >> 4);
	uint64_t word;

	if (choice % 8 < 3)
		word = any_object();
	else if (choice % 8 == 3)
		word = any_word();
	else if (choice % 8 == 4)
		memcpy(&word, &image.bytes[any_word() - PROGRAM], sizeof(word));
	else
		word = choice % 8 == 5 ? input__word(&input) : input__byte(&input) % 9;
	memcpy(&image.bytes[address - PROGRAM], &word, sizeof(word));
}

static void read_pages(struct memory_source *source, const struct region *region, uint64_t address,
		       size_t count, void *pages, bool *is_read)
{
	const uint8_t choice = input__byte(&input);

	(void)source, (void)region;
	if (choice & 1)
		damage();
	memcpy(pages, &image.bytes[address - PROGRAM], count * MEMORY_PAGE);
	memset(is_read, choice != 254, count);
}

static int find_symbols(struct memory_source *source, const struct region *file,
			const char *const *names, size_t count, uint64_t *addresses)
{
	const struct {
		const char *name;
		uint64_t address;
	} symbols[] = {
		{ "_PyRuntime", image.runtime },
		{ "PyType_Type", image.type_at[TYPE] },
		{ "PyDict_Type", image.type_at[DICT] },
		{ "PyFunction_Type", image.type_at[FUNCTION] },
		{ "PyCode_Type", image.type_at[CODE] },
		{ "Py_Version", PROGRAM },
	};

	(void)source, (void)file;
	for (size_t i = 0; i < count; i++)
		for (size_t k = 0; k < ARRAY_SIZE(symbols); k++)
			if (!strcmp(names[i], symbols[k].name))
				addresses[i] = symbols[k].address;
	return 0;
}

static bool has_row(const struct inspection *inspection, const char *path)
{
	for (size_t i = 0; i < inspection->row_count; i++)
		if (!strcmp(inspection->rows[i].path, path))
			return true;
	return false;
}

static void inspect(unsigned int minor, bool is_sound)
{
	static char program[] = "/python", heap[] = "[heap]";
	static const struct region regions[] = {
		{ PROGRAM, HEAP, .kind = REGION_FILE, .is_code = true, .path = program },
		{ HEAP, END, .kind = REGION_HEAP, .is_writable = true, .path = heap },
	};
	struct memory_source source = { regions, ARRAY_SIZE(regions), read_pages,
					.symbols = find_symbols };
	struct memory *memory = memory__new(&source, NULL);
	struct inspection *inspection;

	memset(&image, 0, sizeof(image));
	image.next = HEAP;
	layout = object_layout__find(minor);
	version = python_version__find(minor);
	add_types();
	add_interpreter();
	for (int count = input__byte(&input) % MAX_DAMAGE; count; count--)
		damage();
	assert(!inspection__read(memory, &inspection));
	assert(!is_sound || (has_row(inspection, "__main__.kept") &&
			     has_row(inspection, "<thread>.work().queue") &&
			     has_row(inspection, "<garbage>.<tuple>[*]")));
	for (size_t i = 0; i < inspection->buffer_count; i++)
		assert(inspection->buffers[i].row < inspection->row_count);
	inspection__free(inspection);
	memory__free(memory);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const unsigned int count = NEWEST_PYTHON_MINOR - OLDEST_PYTHON_MINOR + 1;

	input = (struct input){ data, size };
	if (size)
		inspect(OLDEST_PYTHON_MINOR + input__byte(&input) % count, false);
	/* libFuzzer begins with no input, which shows that the walkers get through each heap. */
	for (unsigned int i = 0; !size && i < count; i++)
		inspect(OLDEST_PYTHON_MINOR + i, true);
	return 0;
}
