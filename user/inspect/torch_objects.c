#include "inspect/torch_objects.h"

#include <pthread.h>
#include <string.h>

#include "inspect/memory.h"
#include "util/mem.h"

#define MAX_BYTES (UINT64_C(1) << 48)
#define MAX_DEVICE_TYPE 31
#define MAX_RANK 64
#define MAX_SLICE_DEPTH 8
#define INLINE_RANK 5
/* From 2.10, a bit of the counts says that a tensor and its Python object keep each other. */
#define HAS_PYTHON_OBJECT (UINT64_C(1) << 63)
/* Until then, a bit of the pointer to the object says that only the tensor keeps it. */
#define OWNS_PYTHON_OBJECT UINT64_C(1)
#define PYTHON_HEADER 16

/* What follows the counts. */
struct storage_fields {
	uint64_t data, deleter, context;
	uint8_t device_type;
	int8_t device;
	uint64_t bytes, flags;
	uint64_t allocator[2]; /* the first, or from 2.13 the second */
};

struct tensor_fields {
	uint64_t storage, autograd_meta, extra_meta, version_counter;
};

/* What follows those, after a pointer to the interpreter that 2.13 dropped. */
struct tensor_geometry {
	uint64_t object, rank;
	uint64_t dimensions[2 * INLINE_RANK]; /* the sizes and the strides, or a pointer to them */
	uint64_t offset, elements;
	uint16_t dtype;
	uint64_t dispatch_keys;
};

/* By c10::ScalarType, to which releases only add. */
static const struct {
	const char *name;
	uint8_t bytes;
} dtypes[] = {
	/* clang-format off */
	{ "uint8", 1 }, { "int8", 1 }, { "int16", 2 }, { "int32", 4 }, { "int64", 8 },
	{ "float16", 2 }, { "float32", 4 }, { "float64", 8 },
	{ "complex32", 4 }, { "complex64", 8 }, { "complex128", 16 }, { "bool", 1 },
	{ "qint8", 1 }, { "quint8", 1 }, { "qint32", 4 }, { "bfloat16", 2 },
	{ "quint4x2", 1 }, { "quint2x4", 1 },
	{ "bits1x8", 1 }, { "bits2x4", 1 }, { "bits4x2", 1 }, { "bits8", 1 }, { "bits16", 2 },
	{ "float8_e5m2", 1 }, { "float8_e4m3fn", 1 },
	{ "float8_e5m2fnuz", 1 }, { "float8_e4m3fnuz", 1 },
	{ "uint16", 2 }, { "uint32", 4 }, { "uint64", 8 },
	{ "uint1", 1 }, { "uint2", 1 }, { "uint3", 1 }, { "uint4", 1 },
	{ "uint5", 1 }, { "uint6", 1 }, { "uint7", 1 },
	{ "int1", 1 }, { "int2", 1 }, { "int3", 1 }, { "int4", 1 },
	{ "int5", 1 }, { "int6", 1 }, { "int7", 1 },
	{ "float8_e8m0fnu", 1 }, { "float4_e2m1fn_x2", 1 }, { "bcomplex32", 4 },
	/* clang-format on */
};

bool torch_object__is_live(struct rtti *rtti, uint64_t address, enum class_kind kind)
{
	return rtti__kinds(rtti, address) & kind && memory__u32(rtti->memory, address + 8);
}

/* Until 2.10 the pointer comes after a flag, whose word has padding that may hold anything. */
uint64_t torch_object__unwrap(struct rtti *rtti, uint64_t object, enum class_kind kind)
{
	uint64_t first = memory__u64(rtti->memory, object + PYTHON_HEADER);
	uint64_t second = memory__u64(rtti->memory, object + PYTHON_HEADER + 8);

	if (torch_object__is_live(rtti, second, kind))
		return second;
	if (torch_object__is_live(rtti, first, kind) &&
	    memory__u64(rtti->memory, first + 8) & HAS_PYTHON_OBJECT)
		return first;
	return 0;
}

/* A live object has a weak count too. The two share a word, except in 2.1. */
static uint64_t after_counts(struct memory *memory, uint64_t address)
{
	return address + (memory__u32(memory, address + 12) ? 16 : 24);
}

static bool is_code(const struct memory *memory, uint64_t address)
{
	const struct region *region = memory__region(memory, address);

	return region && region->is_code;
}

/* from_blob() keeps the data's address and a std::function to call on it, in either order. Returns
 * where that function is, or 0. It starts with what it captured, and ends with two code pointers.
 */
static uint64_t find_release_function(struct memory *memory, const struct storage_fields *fields)
{
	uint64_t function = fields->context;

	if (memory__u64(memory, function) == fields->data)
		function += 8;
	else if (memory__u64(memory, function + 32) != fields->data)
		return 0;
	if (!is_code(memory, memory__u64(memory, function + 16)) ||
	    !is_code(memory, memory__u64(memory, function + 24)))
		return 0;
	return function;
}

static enum torch_backing mapping_backing(const struct memory *memory, uint64_t data)
{
	const struct region *region = memory__region(memory, data);

	/* One that is newer than the list of mappings is most likely a data loader's batch. */
	if (!region || !strncmp(region->path, "/dev/shm/", strlen("/dev/shm/")))
		return TORCH_BACKING_SHARED;
	return TORCH_BACKING_FILE;
}

/* The context is what the deleter is given, so it shows what the storage would free. */
static bool owns_data(struct rtti *rtti, const struct storage_fields *fields,
		      struct storage_impl *storage)
{
	unsigned int allocator =
		rtti__kinds(rtti, fields->allocator[0]) | rtti__kinds(rtti, fields->allocator[1]);
	uint64_t function;

	if (!fields->data || !fields->context)
		return false;
	if (allocator & CLASS_PINNED_ALLOCATOR)
		storage->backing = TORCH_BACKING_PINNED;
	if (fields->context == fields->data)
		return true;
	if (rtti__kinds(rtti, fields->context) & CLASS_MAPPING) {
		storage->backing = mapping_backing(rtti->memory, fields->data);
		return true;
	}
	function = find_release_function(rtti->memory, fields);
	if (function)
		storage->lender = memory__u64(rtti->memory, function);
	return !function && allocator & CLASS_ALLOCATOR;
}

enum reading storage_impl__read(struct rtti *rtti, uint64_t address, struct storage_impl *storage)
{
	struct memory *memory = rtti->memory;
	struct storage_fields fields;
	uint64_t start = 0;

	*storage = (struct storage_impl){ 0 };
	if (!torch_object__is_live(rtti, address, CLASS_STORAGE))
		return READ_NOTHING;
	for (int depth = 0; depth < MAX_SLICE_DEPTH; depth++) {
		if (!memory__read(memory, after_counts(memory, address), &fields, sizeof(fields)))
			return READ_NOTHING;
		if (!is_code(memory, fields.deleter) || fields.device_type > MAX_DEVICE_TYPE ||
		    fields.device < -1)
			return READ_PARTLY;
		start = start ?: fields.data;
		address = fields.context;
		if (address == fields.data || !torch_object__is_live(rtti, address, CLASS_STORAGE))
			break;
	}
	if (!owns_data(rtti, &fields, storage))
		return READ_WHOLLY;
	if (fields.bytes >= MAX_BYTES || fields.data > UINT64_MAX - fields.bytes)
		return READ_PARTLY;
	storage->data = fields.data;
	storage->bytes = fields.bytes;
	storage->slice_start = start - fields.data;
	storage->device_type = fields.device_type;
	storage->device = fields.device;
	return READ_WHOLLY;
}

/* False unless the sizes multiply to the number of elements, which is what tells layouts apart. */
static bool read_shape(struct memory *memory, const struct tensor_geometry *geometry,
		       struct tensor_impl *tensor)
{
	const uint64_t *sizes = geometry->dimensions, *strides = sizes + INLINE_RANK;
	uint64_t outside[2 * MAX_RANK], elements = 1, distinct = 1, span = 1, item;

	if (geometry->rank > MAX_RANK || geometry->elements >= MAX_BYTES)
		return false;
	if (geometry->rank > INLINE_RANK) {
		if (!memory__read(memory, geometry->dimensions[0], outside, 16 * geometry->rank))
			return false;
		sizes = outside;
		strides = outside + geometry->rank;
	}
	for (size_t i = 0; i < geometry->rank; i++) {
		elements *= sizes[i];
		distinct *= strides[i] ? sizes[i] : 1;
		span += (sizes[i] - 1) * strides[i];
	}
	if (elements != geometry->elements)
		return false;
	tensor->rank = geometry->rank;
	memcpy(tensor->shape, sizes,
	       sizeof(*sizes) * (tensor->rank < TORCH_MAX_RANK ? tensor->rank : TORCH_MAX_RANK));
	if (geometry->dtype >= ARRAY_SIZE(dtypes)) {
		tensor->dtype = "unknown";
		return true;
	}
	tensor->dtype = dtypes[geometry->dtype].name;
	item = elements ? dtypes[geometry->dtype].bytes : 0;
	tensor->start = geometry->offset * item;
	tensor->end = tensor->start + span * item;
	tensor->used = (distinct < span ? distinct : span) * item;
	return true;
}

static bool read_geometry(struct rtti *rtti, uint64_t address, uint64_t at,
			  struct tensor_impl *tensor)
{
	struct memory *memory = rtti->memory;
	struct tensor_geometry geometry;

	if (!memory__read(memory, at, &geometry, sizeof(geometry)) ||
	    (geometry.object && geometry.object < MEMORY_PAGE) || !geometry.dispatch_keys ||
	    !read_shape(memory, &geometry, tensor))
		return false;
	tensor->object = geometry.object & ~OWNS_PYTHON_OBJECT;
	tensor->object_refers = geometry.object && !(geometry.object & OWNS_PYTHON_OBJECT);
	tensor->python_holds = tensor->object_refers;
	if (memory__u64(memory, address + 8) & HAS_PYTHON_OBJECT && tensor->references > 1)
		tensor->python_holds = memory__u32(memory, tensor->object) > 1;
	if (rtti__kinds(rtti, address) & CLASS_SPARSE_TENSOR)
		memory__read(memory, at + sizeof(geometry), tensor->parts, sizeof(tensor->parts));
	return true;
}

enum reading tensor_impl__read(struct rtti *rtti, uint64_t address, struct tensor_impl *tensor)
{
	struct tensor_fields fields;
	uint64_t at;

	if (!torch_object__is_live(rtti, address, CLASS_TENSOR))
		return READ_NOTHING;
	at = after_counts(rtti->memory, address);
	if (!memory__read(rtti->memory, at, &fields, sizeof(fields)))
		return READ_NOTHING;
	/* Until its shape is known, it may use all of its storage. */
	*tensor = (struct tensor_impl){ fields.storage, fields.autograd_meta,
					memory__u32(rtti->memory, address + 8), .end = UINT64_MAX,
					.used = UINT64_MAX };
	at += sizeof(fields);
	/* It has no one shape. */
	if (rtti__kinds(rtti, address) & CLASS_NESTED_TENSOR)
		return READ_WHOLLY;
	if (read_geometry(rtti, address, at + 8, tensor) ||
	    read_geometry(rtti, address, at, tensor))
		return READ_WHOLLY;
	return READ_PARTLY;
}

/* It starts with a name. With the old ABI a std::string is one word; with the new it is four, and
 * either points into itself or has its length next.
 */
static uint64_t find_grad(struct memory *memory, uint64_t meta)
{
	uint64_t text = memory__u64(memory, meta + 8), length = memory__u64(memory, meta + 16);

	return meta + (text == meta + 24 || length < MEMORY_PAGE ? 40 : 16);
}

/* The base follows a mutex, which releases have moved by up to three words. */
static uint64_t find_base(struct rtti *rtti, uint64_t grad, uint64_t storage)
{
	const uint64_t first = grad + 96 + sizeof(pthread_mutex_t);

	for (uint64_t i = 0; i < 4; i++) {
		uint64_t base = memory__u64(rtti->memory, first + 8 * i);

		if (torch_object__is_live(rtti, base, CLASS_TENSOR) &&
		    memory__u64(rtti->memory, after_counts(rtti->memory, base)) == storage)
			return base;
	}
	return 0;
}

struct autograd_meta autograd_meta__read(struct rtti *rtti, const struct tensor_impl *tensor)
{
	unsigned int kinds = rtti__kinds(rtti, tensor->autograd_meta);
	struct autograd_meta meta = { 0 };
	uint64_t grad;

	if (!(kinds & CLASS_AUTOGRAD_META))
		return meta;
	grad = find_grad(rtti->memory, tensor->autograd_meta);
	meta.grad = memory__u64(rtti->memory, grad);
	meta.grad_fn = memory__u64(rtti->memory, grad + 8);
	if (kinds & CLASS_VIEW_META)
		meta.base = find_base(rtti, grad, tensor->storage);
	return meta;
}
