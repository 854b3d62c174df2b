/* Finds the interpreter, and reads its strings and numbers. */
#include "inspect/python_heap.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

#define FINAL_RELEASE 0xf
#define DICT_SIZE 48
#define MAX_TEXT_LENGTH 1024
/* An honest heap is read a few times over. Only one that lies about its sizes gets this far. */
#define READINGS_OF_HEAP 32
#define MAX_WORDS (UINT64_C(1) << 32)

enum landmark {
	RUNTIME,
	TYPE_TYPE,
	DICT_TYPE,
	FUNCTION_TYPE,
	CODE_TYPE,
	SINCE_3_9,
	SINCE_3_10,
	VERSION, /* since 3.11 */
	FREE_THREADED,
	LANDMARK_COUNT
};

static const char *const landmark_names[LANDMARK_COUNT] = {
	[RUNTIME] = "_PyRuntime",
	[TYPE_TYPE] = "PyType_Type",
	[DICT_TYPE] = "PyDict_Type",
	[FUNCTION_TYPE] = "PyFunction_Type",
	[CODE_TYPE] = "PyCode_Type",
	[SINCE_3_9] = "PyCMethod_New",
	[SINCE_3_10] = "PyIter_Send",
	[VERSION] = "Py_Version",
	[FREE_THREADED] = "_Py_DecRefShared",
};

/* The program comes first: if it has an interpreter, that takes the calls meant for a library's. */
static bool find_landmarks(struct memory *memory, uint64_t *at, const char **problem)
{
	const struct region *files[] = { memory__find_file(memory, "python"),
					 memory__find_file(memory, ""),
					 memory__find_file(memory, "libpython") };

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		if (!files[i])
			continue;
		if (memory__symbols(memory, files[i], landmark_names, LANDMARK_COUNT, at) &&
		    strstr(basename(files[i]->path), "python"))
			*problem = "the interpreter's file cannot be opened; if it was replaced, "
				   "run as root";
		if (at[TYPE_TYPE])
			return true;
	}
	return false;
}

static unsigned int find_minor(struct memory *memory, const uint64_t *at)
{
	uint32_t hex = memory__u32(memory, at[VERSION]);

	if (!at[VERSION])
		return at[SINCE_3_10] ? 10 : at[SINCE_3_9] ? 9 : 0;
	return hex >> 24 == 3 && (hex >> 4 & 0xf) == FINAL_RELEASE ? hex >> 16 & 0xff : 0;
}

static bool read_published(struct python_heap *heap)
{
	const struct published_offsets *at = &heap->version.published;
	struct python_layout *layout = &heap->version.layout;
	const uint16_t from[] = { at->runtime_interpreters, at->interpreter_next,
				  at->interpreter_threads };
	__u16 *to[] = { &layout->runtime_interpreters, &layout->interpreter_next,
			&layout->interpreter_threads };

	for (size_t i = 0; i < ARRAY_SIZE(from) && from[i]; i++) {
		uint64_t offset = memory__u64(heap->memory, heap->runtime + from[i]);

		if (!offset || offset > UINT16_MAX)
			return false;
		*to[i] = (__u16)offset;
	}
	return true;
}

/* A fork or a build option that changes objects changes these sizes, or moves them. */
static bool has_usual_sizes(const struct python_heap *heap, const uint64_t *at)
{
	const uint64_t sizes[LANDMARK_COUNT] = {
		[TYPE_TYPE] = heap->layout->heap_type_size,
		[DICT_TYPE] = DICT_SIZE,
		[FUNCTION_TYPE] = heap->layout->function_size,
		[CODE_TYPE] = heap->version.layout.code_size,
	};

	for (size_t i = 0; i < LANDMARK_COUNT; i++)
		if (sizes[i] && memory__u64(heap->memory, at[i] + TYPE_BASIC_SIZE) != sizes[i])
			return false;
	return true;
}

static uint64_t word_bound(const struct memory *memory)
{
	size_t count;
	const struct region *regions = memory__regions(memory, &count);
	uint64_t words = 0;

	for (size_t i = 0; i < count && words < MAX_WORDS; i++)
		if (regions[i].kind == REGION_HEAP)
			words += (regions[i].end - regions[i].start) / 8 * READINGS_OF_HEAP;
	return words < MAX_WORDS ? words : MAX_WORDS;
}

static void make_steps(struct python_heap *heap)
{
	const struct {
		uint32_t *id;
		const char *text;
	} steps[] = {
		{ &heap->steps.class, ".__class__" },
		{ &heap->steps.globals, ".__globals__" },
		{ &heap->steps.cache, ".<cache>" },
		{ &heap->steps.base, ".__base__" },
		{ &heap->steps.defaults, ".__defaults__" },
		{ &heap->steps.keyword_defaults, ".__kwdefaults__" },
		{ &heap->steps.args, ".args" },
		{ &heap->steps.traceback, ".__traceback__" },
		{ &heap->steps.context, ".__context__" },
		{ &heap->steps.cause, ".__cause__" },
		{ &heap->steps.thread_state, ".<state>" },
		{ &heap->steps.thread_context, ".<context>" },
		{ &heap->steps.handled, ".<exception>" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
		*steps[i].id = paths__step(heap->paths, STEP_PLAIN, "%s", steps[i].text)->id;
}

struct python_heap *python_heap__open(struct memory *memory, struct paths *paths,
				      const char **problem)
{
	uint64_t at[LANDMARK_COUNT] = { 0 };
	const struct python_version *version;
	struct python_heap *heap;

	*problem = NULL;
	if (!find_landmarks(memory, at, problem))
		return NULL;
	version = python_version__find(find_minor(memory, at));
	if (at[FREE_THREADED] || !version || !object_layout__find(version->minor)) {
		*problem = at[FREE_THREADED] ?
				   "the interpreter is a free-threaded build" :
				   "the interpreter is not a release of CPython 3.9 to 3.14";
		return NULL;
	}
	heap = xcalloc(1, sizeof(*heap));
	*heap = (struct python_heap){ .memory = memory,
				      .paths = paths,
				      .version = *version,
				      .layout = object_layout__find(version->minor),
				      .runtime = at[RUNTIME],
				      .type_type = at[TYPE_TYPE],
				      .words_left = word_bound(memory) };
	if (!read_published(heap) || !has_usual_sizes(heap, at)) {
		*problem = "the interpreter is not laid out like a standard build";
		python_heap__free(heap);
		return NULL;
	}
	make_steps(heap);
	*problem = NULL;
	return heap;
}

void python_heap__free(struct python_heap *heap)
{
	if (!heap)
		return;
	for (uint32_t i = 0; i < heap->type_count; i++) {
		free(heap->types[i]->fields);
		free(heap->types[i]);
	}
	free(heap->types);
	free(heap->blocks);
	table__clear(&heap->type_at, NULL);
	table__clear(&heap->attribute_at, NULL);
	table__clear(&heap->closure_at, NULL);
	table__clear(&heap->variable_at, NULL);
	address_set__clear(&heap->spelled);
	free(heap);
}

bool python_heap__spend(struct python_heap *heap, uint64_t words)
{
	heap->words_left -= words < heap->words_left ? words : heap->words_left;
	return heap->words_left;
}

static char *put_utf8(char *out, uint32_t character)
{
	unsigned int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);

	*out++ = (char)(more ? 0xff80U >> more | character >> 6 * more : character);
	while (more--)
		*out++ = (char)(0x80 | (character >> 6 * more & 0x3f));
	return out;
}

bool python_heap__text(struct python_heap *heap, uint64_t object, char *text, size_t size)
{
	const struct python_layout *layout = &heap->version.layout;
	const uint64_t length = memory__u64(heap->memory, object + OBJECT_LENGTH);
	const uint8_t state = memory__u8(heap->memory, object + PY_STR_STATE);
	const size_t width = PY_STR_WIDTH(state);
	uint8_t characters[MAX_TEXT_LENGTH * 4];
	char *out = text;

	if (!python_heap__is(heap, object, FORM_STR) || !(state & PY_STR_COMPACT) ||
	    length > MAX_TEXT_LENGTH || (width != 1 && width != 2 && width != 4) ||
	    !memory__read(
		    heap->memory,
		    object + (state & PY_STR_ASCII ? layout->ascii_data : layout->compact_data),
		    characters, length * width))
		return false;
	for (size_t i = 0; i < length; i++) {
		uint32_t character = 0;

		memcpy(&character, characters + i * width, width);
		if (!character || character > 0x10ffff || out + 5 > text + size)
			return false;
		out = put_utf8(out, character);
	}
	*out = '\0';
	return true;
}

static bool is_name(const char *text, const char *punctuation)
{
	for (const unsigned char *at = (const unsigned char *)text; *at; at++)
		if (*at < 0x80 && !isalnum(*at) && !strchr(punctuation, *at))
			return false;
	return text[0];
}

const char *python_heap__name(struct python_heap *heap, uint64_t object, char name[MAX_NAME])
{
	return python_heap__text(heap, object, name, MAX_NAME) && is_name(name, "_.-<>") ? name :
											   "*";
}

struct step *python_heap__attribute(struct python_heap *heap, uint64_t key, bool *is_interned)
{
	struct step *step = table__get(&heap->attribute_at, key);
	char name[MAX_NAME];

	*is_interned = step;
	if (step)
		return step;
	if (!python_heap__text(heap, key, name, sizeof(name)) || !is_name(name, "_"))
		return heap->paths->steps[HIDDEN_STEP];
	step = paths__step(heap->paths, STEP_ATTRIBUTE, ".%s", name);
	/* Any other string may soon die, and leave its address to the next. */
	*is_interned = memory__u8(heap->memory, key + PY_STR_STATE) & STR_INTERNED;
	if (*is_interned)
		table__put(&heap->attribute_at, key, step);
	return step;
}

uint64_t python_heap__int(struct python_heap *heap, uint64_t object, int64_t *value)
{
	const uint64_t word = memory__u64(heap->memory, object + OBJECT_LENGTH);
	const bool is_tagged = heap->layout->has_tagged_ints;
	const bool is_negative = is_tagged ? (word & 3) == 2 : word >> 63;
	const uint64_t digits = is_tagged ? word >> 3 : is_negative ? -word : word;

	if (is_negative || digits > 1)
		*value = -1;
	else
		*value = digits ? memory__u32(heap->memory, object + INT_DIGITS) : 0;
	return digits;
}

uint64_t python_heap__tuple_length(struct python_heap *heap, uint64_t tuple)
{
	const uint64_t length = memory__u64(heap->memory, tuple + OBJECT_LENGTH);

	return length <= UINT16_MAX && python_heap__is(heap, tuple, FORM_TUPLE) ? length : 0;
}

uint64_t python_heap__tuple_item(struct python_heap *heap, uint64_t tuple, uint64_t index)
{
	if (index >= python_heap__tuple_length(heap, tuple))
		return 0;
	return memory__u64(heap->memory, tuple + heap->layout->tuple_items + 8 * index);
}
