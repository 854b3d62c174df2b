#include "inspect/numpy.h"

#include <inttypes.h>
#include <string.h>

#include "util/mem.h"

#define MAX_RANK 64
#define MAX_BYTES (UINT64_C(1) << 46)
#define OWNS_DATA 4
#define DTYPE_KIND 24

/* PyArrayObject_fields, in numpy/ndarraytypes.h */
struct array_fields {
	uint64_t references, type, data;
	uint32_t rank, padding;
	uint64_t sizes, strides, base, dtype;
	uint32_t flags;
};

/* numpy 2 moved and widened the field, but the type says where it is. */
static uint64_t item_size(struct python_heap *heap, uint64_t dtype)
{
	const struct python_type *type = python_heap__type_of(heap, dtype);

	while (type && strcmp(type->name, "numpy.dtype") != 0)
		type = type->base;
	if (!type)
		return 0;
	if (heap->dtype != type) {
		heap->dtype = type;
		heap->item_size_member =
			python_heap__member(heap, type, "itemsize", &heap->item_size_offset);
	}
	if (heap->item_size_member == MEMBER_INT)
		return memory__u32(heap->memory, dtype + heap->item_size_offset);
	if (heap->item_size_member == MEMBER_SSIZE)
		return memory__u64(heap->memory, dtype + heap->item_size_offset);
	return 0;
}

static bool read_extent(struct python_heap *heap, const struct array_fields *fields,
			struct ndarray *array)
{
	int64_t sizes[MAX_RANK], strides[MAX_RANK];

	if (!memory__read(heap->memory, fields->sizes, sizes, 8 * (size_t)array->rank) ||
	    !memory__read(heap->memory, fields->strides, strides, 8 * (size_t)array->rank))
		return false;
	array->bytes = array->item_size;
	array->start = array->data;
	array->end = array->data + array->item_size;
	for (unsigned int i = 0; i < array->rank; i++) {
		int64_t reach;

		if (sizes[i] < 0 || __builtin_mul_overflow(array->bytes, sizes[i], &array->bytes) ||
		    __builtin_mul_overflow(sizes[i] - 1, strides[i], &reach))
			return false;
		*(reach < 0 ? &array->start : &array->end) += (uint64_t)reach;
		if (i < NDARRAY_KEPT_RANK)
			array->shape[i] = sizes[i];
	}
	if (!array->bytes)
		array->start = array->end = array->data;
	/* A broadcast view has more elements than memory. */
	if (array->bytes > array->end - array->start)
		array->bytes = array->end - array->start;
	return array->start <= array->end && array->end - array->start < MAX_BYTES;
}

bool ndarray__read(struct python_heap *heap, uint64_t object, struct ndarray *array)
{
	struct array_fields fields;

	if (!memory__read(heap->memory, object, &fields, sizeof(fields)) || fields.rank > MAX_RANK)
		return false;
	*array =
		(struct ndarray){ .data = fields.data,
				  .base = fields.base,
				  .owns_data = fields.flags & OWNS_DATA,
				  .kind = (char)memory__u8(heap->memory, fields.dtype + DTYPE_KIND),
				  .item_size = item_size(heap, fields.dtype),
				  .rank = fields.rank };
	array->holds_objects = array->kind == 'O';
	return array->item_size && read_extent(heap, &fields, array) &&
	       (!array->bytes || (memory__is_mapped(heap->memory, array->start) &&
				  memory__is_mapped(heap->memory, array->end - 1)));
}

char *ndarray__dtype(const struct ndarray *array)
{
	static const struct {
		const char *name;
		char kind;
		bool has_bits;
	} kinds[] = {
		{ "bool", 'b', false },	    { "int", 'i', true },     { "uint", 'u', true },
		{ "float", 'f', true },	    { "complex", 'c', true }, { "object", 'O', false },
		{ "bytes", 'S', true },	    { "str", 'U', true },     { "datetime", 'M', true },
		{ "timedelta", 'm', true },
	};

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		if (kinds[i].kind != array->kind)
			continue;
		if (!kinds[i].has_bits)
			return xstrdup(kinds[i].name);
		return xasprintf("%s%" PRIu64, kinds[i].name, 8 * array->item_size);
	}
	return xasprintf("void%" PRIu64, 8 * array->item_size);
}
