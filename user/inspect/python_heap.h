/* CPython's objects in another process: what is one, of which type, and what it is called.
 *
 * Any address may be stale or made up. It is taken for an object only if it has a likely count of
 * references and its type leads, through its metatypes, to `type` itself.
 */
#pragma once

#include "inspect/address_set.h"
#include "inspect/memory.h"
#include "inspect/paths.h"
#include "inspect/python_layouts.h"
#include "python/versions.h"

#define MAX_NAME 128

/* How an object is read. Subclasses are read like their base. */
enum form {
	FORM_OTHER,
	FORM_SINGLETON,
	FORM_INT,
	FORM_STR,
	FORM_BYTES,
	FORM_BYTEARRAY,
	FORM_ARRAY,
	FORM_STRING_IO,
	FORM_MEMORYVIEW,
	FORM_TUPLE,
	FORM_LIST,
	FORM_DICT,
	FORM_ORDERED_DICT,
	FORM_SET,
	FORM_DEQUE,
	FORM_SIMPLE_QUEUE,
	FORM_TYPE,
	FORM_MODULE,
	FORM_FUNCTION,
	FORM_DESCRIPTOR, /* a method or a member that C defines */
	FORM_CODE,
	FORM_FRAME,
	FORM_GENERATOR,
	FORM_EXCEPTION,
	FORM_THREAD_LOCAL,
	FORM_LRU_CACHE,
	FORM_NDARRAY,
	FORM_TENSOR, /* or a storage */
	FORM_GRAPH_NODE,
};

/* A word of each instance that may point to an object. */
struct field {
	uint32_t offset;
	uint32_t step;
	enum urgency urgency;
};

struct python_type {
	uint64_t address, flags;
	uint32_t id;
	enum form form;
	const struct python_type *base;
	char name[MAX_NAME];
	uint32_t basic_size, item_size;
	uint32_t header_size; /* what is allocated before the object */
	int64_t dict_offset;
	struct field *fields;
	uint32_t field_count;
	uint32_t item_step; /* for the items of an unknown type, if `has_unknown_items` */
	bool has_unknown_items;
	bool is_leaf;  /* its instances refer to nothing */
	bool is_class; /* a class statement made it */
};

struct python_heap {
	struct memory *memory;
	struct paths *paths;
	struct python_version version;
	const struct object_layout *layout;
	uint64_t runtime, type_type;
	struct table type_at;
	const struct python_type *recent_types[256]; /* by some bits of the address */
	struct python_type **types;		     /* by id */
	uint32_t type_count;
	struct table attribute_at;   /* steps, by the address of an interned name */
	struct table closure_at;     /* steps, by the address of a variable's name */
	struct table variable_at;    /* steps, by a code object and an index */
	struct address_set spelled;  /* the names that have been seen in code */
	uint64_t words_left;	     /* bounds all the reading of containers */
	struct memory_range *blocks; /* see glance__block() */
	size_t block_count;
	/* numpy.dtype, and where it says that its instances have their `itemsize`. */
	const struct python_type *dtype;
	int item_size_member;
	uint64_t item_size_offset;
	struct {
		uint32_t class, globals, cache, base, defaults, keyword_defaults, args, traceback,
			context, cause, thread_state, thread_context, handled;
	} steps;
};

/* NULL if there is no CPython, or, with *@problem set, if it cannot be read. */
struct python_heap *python_heap__open(struct memory *memory, struct paths *paths,
				      const char **problem);
void python_heap__free(struct python_heap *heap);

/* Takes from the bound on reading. False once that is used up. */
bool python_heap__spend(struct python_heap *heap, uint64_t words);

/* NULL unless a type is at @address. */
const struct python_type *python_heap__type_at(struct python_heap *heap, uint64_t address);
/* NULL unless a live object is at @object. */
const struct python_type *python_heap__type_of(struct python_heap *heap, uint64_t object);
bool python_heap__is(struct python_heap *heap, uint64_t object, enum form form);
/* 0 unless @word, an object's first, is a live one's. From 3.14 its top holds flags. */
static inline uint64_t reference_count(uint64_t word)
{
	word &= (UINT64_C(1) << 48) - 1;
	return word < UINT64_C(1) << 34 ? word : 0;
}

/* Finds a C member that @type itself declares. Returns its MEMBER_ type, or -1. */
int python_heap__member(struct python_heap *heap, const struct python_type *type, const char *name,
			uint64_t *offset);

/* As UTF-8. False unless @object is a str that fits. */
bool python_heap__text(struct python_heap *heap, uint64_t object, char *text, size_t size);
/* The same, but "*" unless it could be the name of a module, a function or a variable. */
const char *python_heap__name(struct python_heap *heap, uint64_t object, char name[MAX_NAME]);
/* The step for the key of a namespace. */
struct step *python_heap__attribute(struct python_heap *heap, uint64_t key, bool *is_interned);
/* The number of an int's digits, and its value if that is small and not negative, or else -1. */
uint64_t python_heap__int(struct python_heap *heap, uint64_t object, int64_t *value);
/* 0 for what is no tuple, or is out of range. */
uint64_t python_heap__tuple_length(struct python_heap *heap, uint64_t tuple);
uint64_t python_heap__tuple_item(struct python_heap *heap, uint64_t tuple, uint64_t index);
