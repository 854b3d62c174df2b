/* The structures are those of the Itanium C++ ABI, section 2.9.5, which both CPUs follow. */
#include "inspect/rtti.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "inspect/memory.h"
#include "util/mem.h"

#define MAX_CLASSES 65536
#define MAX_BASES 16
#define MAX_NAME 256
#define MAX_DESTRUCTOR_BYTES 8192
#define MIN_NODE_BYTES 256
#define MAX_NODE_BYTES 4096

#define TYPE_NAME 8
#define TYPE_SINGLE_BASE 16
#define TYPE_BASE_COUNT 20
#define TYPE_BASES 24 /* of each: its type, then its offset above 8 bits of flags */
#define VTABLE_DELETING_DESTRUCTOR 8

struct class {
	unsigned int kinds;
	uint32_t size;
	bool is_measured;
};

static const struct {
	const char *pattern; /* of the mangled name */
	enum class_kind kind;
} known_classes[] = {
	{ "N3c1020intrusive_ptr_targetE", CLASS_COUNTED },
	{ "N3c1011StorageImplE", CLASS_STORAGE },
	{ "N3c1010TensorImplE", CLASS_TENSOR },
	{ "N2at16SparseTensorImplE", CLASS_SPARSE_TENSOR },
	{ "N2at19SparseCsrTensorImplE", CLASS_SPARSE_TENSOR },
	{ "N2at6native16NestedTensorImplE", CLASS_NESTED_TENSOR },
	{ "N5torch8autograd12AutogradMetaE", CLASS_AUTOGRAD_META },
	{ "N5torch8autograd22DifferentiableViewMetaE", CLASS_VIEW_META },
	{ "N5torch8autograd4NodeE", CLASS_NODE },
	{ "N5torch8autograd6PyNodeE", CLASS_PYTHON_NODE },
	{ "N5torch8autograd14AccumulateGradE", CLASS_ACCUMULATE_GRAD },
	{ "N5torch8autograd10CopySlicesE", CLASS_COPY_SLICES },
	{ "N5torch8autograd20PySavedVariableHooksE", CLASS_PYTHON_HOOKS },
	{ "N3c109AllocatorE", CLASS_ALLOCATOR },
	{ "*HostAllocator*", CLASS_PINNED_ALLOCATOR },
	{ "N3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocatorE",
	  CLASS_CACHING_ALLOCATOR },
	{ "N7c10_npu19NPUCachingAllocator19NpuCachingAllocatorE", CLASS_CACHING_ALLOCATOR },
	{ "N2at12MapAllocatorE", CLASS_MAPPING },
};

static bool is_in_file(const struct memory *memory, uint64_t address)
{
	const struct region *region = memory__region(memory, address);

	return address % 8 == 0 && region && region->kind == REGION_FILE;
}

static bool read_name(struct memory *memory, uint64_t type, char name[MAX_NAME])
{
	return is_in_file(memory, type) &&
	       memory__text(memory, memory__u64(memory, type + TYPE_NAME), name, MAX_NAME);
}

/* Adds the bases that start where the object does. A type's own class says how it lists them. */
static size_t add_bases(struct memory *memory, uint64_t type, uint64_t *types, size_t count)
{
	char form[MAX_NAME];

	if (!read_name(memory, memory__u64(memory, memory__u64(memory, type) - 8), form))
		return count;
	if (!strcmp(form, "N10__cxxabiv120__si_class_type_infoE") && count < MAX_BASES)
		types[count++] = memory__u64(memory, type + TYPE_SINGLE_BASE);
	if (!strcmp(form, "N10__cxxabiv121__vmi_class_type_infoE")) {
		uint32_t bases = memory__u32(memory, type + TYPE_BASE_COUNT);

		for (uint64_t i = 0; i < bases && i < MAX_BASES && count < MAX_BASES; i++)
			if (!(memory__u64(memory, type + TYPE_BASES + 16 * i + 8) >> 8))
				types[count++] = memory__u64(memory, type + TYPE_BASES + 16 * i);
	}
	return count;
}

static unsigned int read_kinds(struct memory *memory, uint64_t vtable)
{
	uint64_t types[MAX_BASES] = { memory__u64(memory, vtable - 8) };
	unsigned int kinds = 0;

	/* A second base's vtable has the same type, but is found inside the object. */
	if (memory__u64(memory, vtable - 16))
		return 0;
	for (size_t i = 0, count = 1; i < count; i++) {
		char name[MAX_NAME];

		if (!read_name(memory, types[i], name))
			continue;
		for (size_t k = 0; k < ARRAY_SIZE(known_classes); k++)
			if (!fnmatch(known_classes[k].pattern, name, 0))
				kinds |= known_classes[k].kind;
		count = add_bases(memory, types[i], types, count);
	}
	return kinds;
}

static struct class *find_class(struct rtti *rtti, uint64_t vtable)
{
	struct class *class = table__get(&rtti->classes, vtable);

	if (!class && rtti->classes.count < MAX_CLASSES && is_in_file(rtti->memory, vtable)) {
		class = xcalloc(1, sizeof(*class));
		class->kinds = read_kinds(rtti->memory, vtable);
		table__put(&rtti->classes, vtable, class);
	}
	return class;
}

void rtti__clear(struct rtti *rtti)
{
	table__clear(&rtti->classes, free);
}

unsigned int rtti__vtable_kinds(struct rtti *rtti, uint64_t vtable)
{
	const struct class *class = find_class(rtti, vtable);

	return class ? class->kinds : 0;
}

unsigned int rtti__kinds(struct rtti *rtti, uint64_t object)
{
	if (!object || object % 8)
		return 0;
	return rtti__vtable_kinds(rtti, memory__u64(rtti->memory, object));
}

/* The constant that an instruction at @code loads as a call's second argument, or 0. */
static uint32_t second_argument(struct memory *memory, uint64_t code)
{
#if defined(__aarch64__)
	uint32_t instruction = code % 4 ? 0 : memory__u32(memory, code);

	/* mov x1, #constant */
	return (instruction & 0xffe0001f) == 0xd2800001 ? instruction >> 5 & 0xffff : 0;
#else
	/* mov $constant, %esi. After these opcodes its byte is an operand, as in 8(%r14). */
	static const uint8_t opcodes[] = { 0x39, 0x3b, 0x80, 0x83, 0x89, 0x8b, 0x8d };

	if (memory__u8(memory, code) != 0xbe ||
	    memchr(opcodes, memory__u8(memory, code - 1), sizeof(opcodes)))
		return 0;
	return memory__u32(memory, code + 1);
#endif
}

/* Type information has no size, and the heap's own records depend on which malloc is in use. But a
 * deleting destructor passes the size to operator delete, and no member of a node is as large.
 */
static uint32_t measure(struct memory *memory, uint64_t vtable)
{
	uint64_t destructor = memory__u64(memory, vtable + VTABLE_DELETING_DESTRUCTOR);

	for (uint64_t i = 0; i < MAX_DESTRUCTOR_BYTES; i++) {
		uint32_t size = second_argument(memory, destructor + i);

		if (size >= MIN_NODE_BYTES && size <= MAX_NODE_BYTES && size % 8 == 0)
			return size;
	}
	return 0;
}

uint32_t rtti__node_size(struct rtti *rtti, uint64_t node)
{
	uint64_t vtable = memory__u64(rtti->memory, node);
	struct class *class = find_class(rtti, vtable);

	if (class && !class->is_measured) {
		class->size = measure(rtti->memory, vtable);
		class->is_measured = true;
	}
	return class ? class->size : 0;
}
