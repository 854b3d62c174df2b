/* Where CPython keeps things in its objects, on any 64-bit CPU. tests/inspect checks what the
 * headers declare against each version's own, and the rest against running interpreters.
 */
#pragma once

#include <stdint.h>

/* The same in every supported version. */
#define OBJECT_TYPE 8
#define OBJECT_LENGTH 16
#define OBJECT_HEADER 16
#define GC_HEADER 16
#define MANAGED_DICT (-24)
#define MANAGED_VALUES (-32) /* 3.11 */

#define TYPE_NAME 24
#define TYPE_BASIC_SIZE 32
#define TYPE_ITEM_SIZE 40
#define TYPE_FLAGS 168
#define TYPE_WEAK_LIST_OFFSET 208
#define TYPE_MEMBERS 240
#define TYPE_BASE 256
#define TYPE_DICT 264
#define TYPE_DICT_OFFSET 288
#define TYPE_BASES 336
#define TYPE_MRO 344
#define TYPE_SUBCLASSES 360
#define TYPE_STATIC_SIZE 408 /* at least */

#define FLAG_INLINE_VALUES (1UL << 2)
#define FLAG_MANAGED_WEAK_LIST (1UL << 3)
#define FLAG_MANAGED_DICT (1UL << 4)
#define FLAG_HEAP_TYPE (1UL << 9)
#define FLAG_READY (1UL << 12)
#define FLAG_GC (1UL << 14)
#define FLAG_TYPE_SUBCLASS (1UL << 31)

#define MEMBER_OBJECT 6
#define MEMBER_OBJECT_EX 16
#define MEMBER_INT 1
#define MEMBER_SSIZE 19

/* The interpreter's state grows even between patch releases, so this much of it is searched. */
#define INTERPRETER_SEARCHED_BYTES 16384

#define LIST_ITEMS 24
#define LIST_ALLOCATED 32
#define DICT_KEYS 32
#define DICT_VALUES 40
#define SET_MASK 32
#define SET_TABLE 40
#define SET_SMALL_TABLE 64
#define BYTEARRAY_ALLOCATED 24
#define BYTEARRAY_DATA 32
#define MEMORYVIEW_OBJECT 64
#define MODULE_DICT 16
#define EXCEPTION_ARGS 24
#define VALUES_ARE_VALID 3 /* from 3.13 */
#define INT_DIGITS 24
#define STR_INTERNED 3
#define CODE_COROUTINE 0x80
#define CODE_ASYNC_GENERATOR 0x200
#define FRAME_OWNED_BY_OBJECT 2

enum attribute_storage {
	ATTRIBUTES_IN_DICT,	   /* to 3.10 */
	ATTRIBUTES_BESIDE_DICT,	   /* 3.11: a pointer to the values, and one to the dict */
	ATTRIBUTES_TAGGED_POINTER, /* 3.12: one pointer, which is odd if it leads to the values */
	ATTRIBUTES_INLINE,	   /* from 3.13: the values follow the object */
};

enum stack_top {
	STACK_TOP_POINTER, /* NULL if it is not known */
	STACK_TOP_DEPTH,   /* an int; negative if it is not known */
	STACK_TOP_INDEX,   /* the same, but counted from the first local */
};

/* Offsets. One that a version lacks is 0, and so is `frame_function` in 3.11, which has it first.
 */
struct object_layout {
	uint16_t minor;
	/* The basic sizes of types, by which a build that differs is known. */
	uint16_t heap_type_size, function_size;
	uint16_t type_name, type_shared_keys;
	uint16_t tuple_items;
	uint16_t has_tagged_ints, has_compact_keys, values_items;
	enum attribute_storage attributes;
	uint16_t function_code, function_globals, function_defaults, function_closure;
	uint16_t exception_traceback;
	uint16_t code_flags, code_stack_size, code_constants, code_names;
	/* From 3.11 the first names all of a frame's variables. */
	uint16_t code_variables, code_cells, code_free;
	/* To 3.10 a frame is an object. From 3.11 it lies in a thread's stack or in its owner. */
	uint16_t frame_function, frame_globals, frame_namespace, frame_object;
	uint16_t frame_state, frame_top, frame_variables, has_tagged_references;
	enum stack_top stack_top;
	uint16_t frame_object_back, frame_object_frame;
	uint16_t generator_frame, generator_state, generator_exception;
	uint16_t thread_exception, thread_dict, thread_context;
	uint16_t handled_value; /* in a _PyErr_StackItem */
	uint16_t local_dicts;	/* in a _thread._local */
};

/* NULL if CPython 3.@minor is unknown. */
const struct object_layout *object_layout__find(unsigned int minor);
