/* Sizes, attributes, and the references of objects that are neither containers nor frames. */
#include "inspect/python_glance.h"

#include <string.h>

#include "inspect/numpy.h"
#include "util/mem.h"

#define MAX_OBJECT_BYTES (UINT64_C(1) << 39)
/* A larger size is believed only if it is mapped. */
#define UNCHECKED_BYTES 65536
#define LARGEST_SHARED_INT 256
#define LARGEST_POOLED_BYTES 512

/* Structures that no header declares. */
#define ARRAY_DATA 24 /* Modules/arraymodule.c */
#define ARRAY_ALLOCATED 32
#define ARRAY_DESCRIPTION 40
#define DEQUE_MAXLEN 64	  /* Modules/_collectionsmodule.c */
#define LRU_CACHE_DICT 72 /* Modules/_functoolsmodule.c */
#define LRU_CACHE_MAXSIZE 96
#define ORDERED_INDEX 64 /* Objects/odictobject.c */
#define ORDERED_INDEX_SIZE 72
#define ORDERED_NODE_BYTES 32
#define STRING_IO_DATA 16 /* Modules/_io/stringio.c */
#define STRING_IO_ALLOCATED 40
#define STRING_IO_WRITER 56 /* it starts with its str */
#define FIRST_MINOR_WITH_WRITER_APART 14

static uint64_t length_of(const struct glance *glance, uint64_t object)
{
	const uint64_t length = glance__word(glance, object + OBJECT_LENGTH);

	return length < MAX_OBJECT_BYTES ? length : 0;
}

uint64_t glance__block(const struct glance *glance, uint64_t address, uint64_t bytes)
{
	struct python_heap *heap = glance->heap;

	if (bytes > LARGEST_POOLED_BYTES && !glance->is_counting) {
		heap->blocks = array_grow(heap->blocks, heap->block_count, sizeof(*heap->blocks));
		heap->blocks[heap->block_count++] = (struct memory_range){ address, bytes };
	}
	return bytes;
}

/* Bytes that hold no references, so a scan need not read them. */
static uint64_t plain_bytes(const struct glance *glance, uint64_t address, uint64_t size)
{
	struct memory *memory = glance->heap->memory;

	if (size <= UNCHECKED_BYTES)
		return size;
	if (size >= MAX_OBJECT_BYTES || !memory__is_mapped(memory, address + size - 1))
		return 0;
	memory__skip(memory, address, size);
	return size;
}

/* Such bytes in an allocation of their own, which the word at @field points to. */
static uint64_t plain_block(const struct glance *glance, uint64_t field, uint64_t size)
{
	const uint64_t address = glance__word(glance, field);

	return address ? glance__block(glance, address, plain_bytes(glance, address, size)) : 0;
}

static uint64_t str_bytes(const struct glance *glance, uint64_t object,
			  const struct python_type *type)
{
	const struct python_layout *layout = &glance->heap->version.layout;
	const uint8_t state = memory__u8(glance->heap->memory, object + PY_STR_STATE);
	const uint64_t size = (length_of(glance, object) + 1) * PY_STR_WIDTH(state);

	if ((state & PY_STR_COMPACT) && (state & PY_STR_ASCII))
		return glance__block(glance, object,
				     layout->ascii_data + plain_bytes(glance,
								      object + layout->ascii_data,
								      size));
	if (!(state & PY_STR_COMPACT))
		return type->basic_size + plain_block(glance, object + layout->compact_data, size);
	/* The length and the address of a copy in UTF-8 follow what an ASCII string has. */
	return glance__block(glance, object,
			     layout->compact_data +
				     plain_bytes(glance, object + layout->compact_data, size)) +
	       plain_block(glance, object + layout->ascii_data + 8,
			   glance__word(glance, object + layout->ascii_data) + 1);
}

static uint64_t item_count(const struct glance *glance, uint64_t object,
			   const struct python_type *type)
{
	int64_t value;

	if (type->form == FORM_INT)
		return python_heap__int(glance->heap, object, &value) % MAX_OBJECT_BYTES;
	/* From 3.11 these have items but no length. */
	if (type->form == FORM_GENERATOR ||
	    (type->form == FORM_FRAME && glance->heap->layout->frame_object))
		return 0;
	return type->item_size ? length_of(glance, object) : 0;
}

static uint64_t own_bytes(const struct glance *glance, uint64_t object,
			  const struct python_type *type)
{
	const uint64_t items = item_count(glance, object, type) * type->item_size;
	uint64_t size;

	switch (type->form) {
	case FORM_STR:
		return str_bytes(glance, object, type);
	case FORM_BYTES:
		return glance__block(glance, object,
				     type->basic_size +
					     plain_bytes(glance, object + PY_BYTES_DATA, items));
	case FORM_BYTEARRAY:
		return type->basic_size +
		       plain_block(glance, object + BYTEARRAY_DATA,
				   glance__word(glance, object + BYTEARRAY_ALLOCATED));
	case FORM_ARRAY:
		size = memory__u32(glance->heap->memory,
				   glance__word(glance, object + ARRAY_DESCRIPTION) + 4);
		return type->basic_size +
		       plain_block(glance, object + ARRAY_DATA,
				   glance__word(glance, object + ARRAY_ALLOCATED) * size);
	case FORM_STRING_IO:
		return type->basic_size +
		       plain_block(glance, object + STRING_IO_DATA,
				   4 * glance__word(glance, object + STRING_IO_ALLOCATED));
	case FORM_ORDERED_DICT:
		return type->basic_size + glance__dict_bytes(glance, object) +
		       glance__block(glance, glance__word(glance, object + ORDERED_INDEX),
				     8 * (uint64_t)memory__u32(glance->heap->memory,
							       object + ORDERED_INDEX_SIZE)) +
		       ORDERED_NODE_BYTES * length_of(glance, object);
	case FORM_DICT:
		return type->basic_size + glance__dict_bytes(glance, object);
	default:
		if (items > UNCHECKED_BYTES &&
		    !memory__is_mapped(glance->heap->memory, object + items))
			return type->basic_size;
		return glance__block(glance, object, type->basic_size + items);
	}
}

/* Gives the entries of an object's dict as the object's own. */
static void glance_at_namespace(struct glance *glance, uint64_t dict, enum role role)
{
	glance__edge(glance, dict, NO_STEP, TAKE_NOW, ROLE_PART);
	if (!glance->is_counting && python_heap__is(glance->heap, dict, FORM_DICT))
		glance__dict(glance, dict, role);
}

/* Without a dict, the values that the object keeps instead. */
static uint64_t managed_dict(const struct glance *glance, uint64_t object,
			     const struct python_type *type, uint64_t *values)
{
	const uint64_t dict = glance__word(glance, object + (uint64_t)MANAGED_DICT);
	const uint64_t inside = object + type->basic_size;

	switch (glance->heap->layout->attributes) {
	case ATTRIBUTES_BESIDE_DICT:
		*values = glance__word(glance, object + (uint64_t)MANAGED_VALUES);
		return dict;
	case ATTRIBUTES_TAGGED_POINTER:
		*values = dict & 1 ? dict + 1 : 0;
		return dict & 1 ? 0 : dict;
	default:
		if ((type->flags & FLAG_INLINE_VALUES) &&
		    memory__u8(glance->heap->memory, inside + VALUES_ARE_VALID))
			*values = inside;
		return dict;
	}
}

static void glance_at_attributes(struct glance *glance, uint64_t object,
				 const struct python_type *type)
{
	uint64_t dict = 0, values = 0, offset = (uint64_t)type->dict_offset;

	if (type->flags & FLAG_MANAGED_DICT) {
		dict = managed_dict(glance, object, type, &values);
	} else if (offset) {
		/* A negative one counts from the end of the items. */
		if (type->dict_offset < 0)
			offset += (type->basic_size +
				   item_count(glance, object, type) * type->item_size + 7) &
				  ~UINT64_C(7);
		dict = glance__word(glance, object + offset);
	}
	if (dict)
		glance_at_namespace(glance, dict,
				    type->form == FORM_MODULE ? ROLE_GLOBALS : ROLE_NAMESPACE);
	else if (values)
		glance__values(glance,
			       glance__word(glance,
					    type->address + glance->heap->layout->type_shared_keys),
			       values);
}

/* Its dict is where an instance's would be. */
static void glance_at_type(struct glance *glance, uint64_t type)
{
	const uint64_t names = type + glance->heap->layout->type_name;

	/* The scan looks for instances of the types that are known. */
	python_heap__type_at(glance->heap, type);
	glance__field(glance, type + TYPE_BASE, glance->heap->steps.base, TAKE_LAST);
	glance__field(glance, type + TYPE_BASES, glance->heap->steps.base, TAKE_LAST);
	glance__field(glance, type + TYPE_MRO, glance->heap->steps.base, TAKE_LAST);
	glance__field(glance, type + TYPE_SUBCLASSES, NO_STEP, TAKE_LAST);
	if (glance__word(glance, type + TYPE_FLAGS) & FLAG_HEAP_TYPE)
		glance__items(glance, names, 3, NO_STEP); /* __name__, __slots__ and __qualname__ */
	else
		glance->bytes = 0; /* it is a part of the program */
}

static void glance_at_function(struct glance *glance, uint64_t function)
{
	const struct python_heap *heap = glance->heap;
	const uint64_t defaults = function + heap->layout->function_defaults;

	glance__field(glance, defaults, heap->steps.defaults, TAKE_NOW);
	glance__field(glance, defaults + 8, heap->steps.keyword_defaults, TAKE_NOW);
	glance__edge(glance, glance__word(glance, function + heap->layout->function_globals),
		     heap->steps.globals, TAKE_LAST, ROLE_NAMESPACE);
	glance__closure(glance, function);
}

static void glance_at_exception(struct glance *glance, uint64_t exception)
{
	const struct python_heap *heap = glance->heap;
	const uint64_t traceback = exception + heap->layout->exception_traceback;

	glance__field(glance, exception + EXCEPTION_ARGS, heap->steps.args, TAKE_NOW);
	glance__field(glance, traceback, heap->steps.traceback, TAKE_NOW);
	glance__field(glance, traceback + 16, heap->steps.cause, TAKE_NOW);
	glance__field(glance, traceback + 8, heap->steps.context, TAKE_NOW);
}

static void glance_at_ndarray(struct glance *glance, uint64_t object)
{
	struct ndarray array;

	if (!ndarray__read(glance->heap, object, &array))
		return;
	/* What a view keeps alive is better named by a path of its own, if it has one. */
	glance__edge(glance, array.base, NO_STEP, TAKE_LATE, ROLE_PLAIN);
	if (array.owns_data && array.holds_objects)
		glance__items(glance, array.data, array.bytes / 8, MEMBER_STEP);
	else if (array.owns_data)
		memory__skip(glance->heap->memory, array.data, array.bytes);
}

static void glance_by_form(struct glance *glance, uint64_t object, const struct python_type *type,
			   enum role role)
{
	const struct python_heap *heap = glance->heap;

	switch (type->form) {
	case FORM_TUPLE:
		glance__items(glance, object + heap->layout->tuple_items, length_of(glance, object),
			      MEMBER_STEP);
		break;
	case FORM_LIST:
		glance__list(glance, object);
		break;
	case FORM_DICT:
	case FORM_ORDERED_DICT:
		glance__dict(glance, object, role);
		break;
	case FORM_SET:
		glance__set(glance, object);
		break;
	case FORM_DEQUE:
		glance__deque(glance, object);
		break;
	case FORM_SIMPLE_QUEUE:
		glance__simple_queue(glance, object);
		break;
	case FORM_TYPE:
		glance_at_type(glance, object);
		break;
	case FORM_FUNCTION:
		glance_at_function(glance, object);
		break;
	case FORM_CODE:
		glance__code(glance, object);
		break;
	case FORM_FRAME:
		glance__frame_object(glance, object);
		break;
	case FORM_GENERATOR:
		glance__generator(glance, object);
		break;
	case FORM_EXCEPTION:
		glance_at_exception(glance, object);
		break;
	case FORM_THREAD_LOCAL:
		glance__edge(glance, glance__word(glance, object + heap->layout->local_dicts),
			     NO_STEP, TAKE_NOW, ROLE_NAMESPACES);
		break;
	case FORM_STRING_IO:
		if (heap->layout->minor >= FIRST_MINOR_WITH_WRITER_APART)
			glance__field(glance, glance__word(glance, object + STRING_IO_WRITER),
				      NO_STEP, TAKE_NOW);
		break;
	case FORM_LRU_CACHE:
		glance__field(glance, object + LRU_CACHE_DICT, heap->steps.cache, TAKE_NOW);
		break;
	case FORM_NDARRAY:
		glance_at_ndarray(glance, object);
		break;
	default:
		if (type->has_unknown_items)
			glance__items(glance, object + type->basic_size, length_of(glance, object),
				      type->item_step);
	}
}

void glance__object(struct glance *glance, uint64_t object, const struct python_type *type,
		    enum role role)
{
	glance->bytes = type->header_size + own_bytes(glance, object, type);
	if (type->is_leaf || role == ROLE_PART ||
	    !python_heap__spend(glance->heap, type->field_count + 1))
		return;
	glance_by_form(glance, object, type, role);
	for (uint32_t i = 0; i < type->field_count; i++)
		glance__field(glance, object + type->fields[i].offset, type->fields[i].step,
			      type->fields[i].urgency);
	/* A subclass's dict is unused: each thread has its own. */
	if (type->form != FORM_THREAD_LOCAL)
		glance_at_attributes(glance, object, type);
	if (type->flags & FLAG_HEAP_TYPE)
		glance__edge(glance, type->address, glance->heap->steps.class, TAKE_LAST,
			     ROLE_PLAIN);
}

bool python_heap__is_shared(struct python_heap *heap, uint64_t object,
			    const struct python_type *type)
{
	int64_t value;

	if (type->flags & FLAG_HEAP_TYPE)
		return false;
	switch (type->form) {
	case FORM_SINGLETON:
		return true;
	case FORM_INT:
		/* The shared ones start at -5. */
		if (python_heap__int(heap, object, &value) == 1 && value < 0)
			return memory__u32(heap->memory, object + INT_DIGITS) <= 5;
		return value >= 0 && value <= LARGEST_SHARED_INT;
	case FORM_STR:
		return memory__u64(heap->memory, object + OBJECT_LENGTH) <= 1 &&
		       PY_STR_WIDTH(memory__u8(heap->memory, object + PY_STR_STATE)) == 1;
	case FORM_BYTES:
		return memory__u64(heap->memory, object + OBJECT_LENGTH) <= 1;
	case FORM_TUPLE:
		return !memory__u64(heap->memory, object + OBJECT_LENGTH);
	default:
		return false;
	}
}

const char *python_heap__bound(struct python_heap *heap, uint64_t object,
			       const struct python_type *type, uint64_t *bound)
{
	if (type->form != FORM_DEQUE && type->form != FORM_LRU_CACHE)
		return NULL;
	*bound = memory__u64(heap->memory, object + (type->form == FORM_DEQUE ? DEQUE_MAXLEN :
										LRU_CACHE_MAXSIZE));
	if (*bound > INT64_MAX)
		return NULL;
	return type->form == FORM_DEQUE ? "maxlen" : "maxsize";
}

void glance__match_step(struct glance *glance, struct edge edge)
{
	struct edge *wanted = glance->context;

	if (edge.step == wanted->step)
		wanted->target = edge.target;
}

uint64_t python_heap__get(struct python_heap *heap, uint64_t object, const char *name)
{
	struct edge wanted = { .step = paths__step(heap->paths, STEP_ATTRIBUTE, ".%s", name)->id };
	struct glance glance = { .heap = heap, .visit = glance__match_step, .context = &wanted };
	const struct python_type *type = python_heap__type_of(heap, object);

	if (type)
		glance__object(&glance, object, type, ROLE_NAMESPACE);
	return wanted.target;
}
