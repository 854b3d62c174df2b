/* Works out, once for each type, how its instances are read.
 *
 * A type names many of its own fields, as slots or C members. The rules below know the private ones
 * of the common types. In any other type that the collector tracks, each word that points to an
 * object is taken for a reference.
 */
#include "inspect/python_heap.h"

#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

#define MAX_TYPES (1U << 20)
#define MAX_BASES 64
#define MAX_METATYPES 6
#define MAX_BASIC_SIZE 65536
#define MAX_MEMBERS 4096
#define ALL UINT16_MAX

struct type_rule {
	const char *name;
	enum form form;
	/* Words from `first` up to `end` may be references. `end` is 0 if no other word is. */
	uint16_t first, end;
	/* Whether they add nothing to a path, and are as good a way as any. */
	bool is_transparent;
};

/* clang-format off */
static const struct type_rule type_rules[] = {
	{ "NoneType", .form = FORM_SINGLETON },
	{ "bool", .form = FORM_SINGLETON },
	{ "int", .form = FORM_INT },
	{ "str", .form = FORM_STR },
	{ "bytes", .form = FORM_BYTES },
	{ "bytearray", .form = FORM_BYTEARRAY },
	{ "array.array", .form = FORM_ARRAY },
	{ "_io.StringIO", FORM_STRING_IO, 48, ALL, true },
	{ "_io.BytesIO", FORM_OTHER, 16, 24, true },
	{ "memoryview", FORM_MEMORYVIEW, 24, 32, true },
	{ "managedbuffer", FORM_OTHER, 40, 48, true },
	{ "tuple", .form = FORM_TUPLE },
	{ "list", .form = FORM_LIST },
	{ "dict", .form = FORM_DICT },
	{ "collections.OrderedDict", .form = FORM_ORDERED_DICT },
	{ "mappingproxy", FORM_OTHER, 16, 24, true },
	{ "set", .form = FORM_SET },
	{ "frozenset", .form = FORM_SET },
	{ "collections.deque", .form = FORM_DEQUE },
	{ "_queue.SimpleQueue", FORM_SIMPLE_QUEUE, 16, 40, true },
	{ "type", .form = FORM_TYPE },
	{ "module", .form = FORM_MODULE },
	{ "function", FORM_FUNCTION, 16, ALL, true },
	{ "method_descriptor", .form = FORM_DESCRIPTOR },
	{ "wrapper_descriptor", .form = FORM_DESCRIPTOR },
	{ "getset_descriptor", .form = FORM_DESCRIPTOR },
	{ "member_descriptor", .form = FORM_DESCRIPTOR },
	{ "cell", FORM_OTHER, 16, 24, true },
	{ "code", .form = FORM_CODE },
	{ "frame", .form = FORM_FRAME },
	{ "traceback", FORM_OTHER, 16, 32, true },
	{ "generator", .form = FORM_GENERATOR },
	{ "coroutine", .form = FORM_GENERATOR },
	{ "async_generator", .form = FORM_GENERATOR },
	{ "BaseException", .form = FORM_EXCEPTION },
	{ "_thread._local", FORM_THREAD_LOCAL, 16, ALL, false },
	{ "functools._lru_cache_wrapper", FORM_LRU_CACHE, 88, ALL, false },
	{ "functools._lru_list_elem", FORM_OTHER, 40, 56, true },
	/* What follows a variable's default is a cache, which may dangle. */
	{ "ContextVar", FORM_OTHER, 16, 32, false },
	{ "_contextvars.ContextVar", FORM_OTHER, 16, 32, false },
	{ "hamt", FORM_OTHER, 16, 24, true },
	{ "hamt_array_node", FORM_OTHER, 16, ALL, true },
	{ "hamt_bitmap_node", FORM_OTHER, 24, ALL, true },
	{ "hamt_collision_node", FORM_OTHER, 32, ALL, true },
	/* A weak reference keeps only its callback, which all but a proxy name as a member. */
	{ "weakref", .form = FORM_OTHER },
	{ "weakproxy", .form = FORM_OTHER },
	{ "weakcallableproxy", .form = FORM_OTHER },
	{ "weakref.ReferenceType", .form = FORM_OTHER },
	{ "weakref.ProxyType", .form = FORM_OTHER },
	{ "weakref.CallableProxyType", .form = FORM_OTHER },
	{ "numpy.ndarray", .form = FORM_NDARRAY },
	{ "torch._C.TensorBase", FORM_TENSOR, 16, ALL, false },
	{ "torch._C._TensorBase", FORM_TENSOR, 16, ALL, false },
	{ "torch._C.StorageBase", .form = FORM_TENSOR },
	{ "torch._C._FunctionBase", FORM_GRAPH_NODE, 16, ALL, false },
	{ "torch._C._autograd.SavedTensor", .form = FORM_GRAPH_NODE },
};
/* clang-format on */

struct member {
	uint64_t name;
	int32_t type, padding;
	uint64_t offset, flags, doc;
};

static const struct type_rule *find_rule(const struct python_type *type)
{
	for (size_t i = 0; i < ARRAY_SIZE(type_rules) && !type->is_class; i++)
		if (!strcmp(type->name, type_rules[i].name))
			return &type_rules[i];
	return NULL;
}

static bool read_member(struct python_heap *heap, const struct python_type *type, size_t index,
			struct member *member, char name[MAX_NAME])
{
	const uint64_t members = memory__u64(heap->memory, type->address + TYPE_MEMBERS);

	return members && index < MAX_MEMBERS && python_heap__spend(heap, sizeof(*member) / 8) &&
	       memory__read(heap->memory, members + index * sizeof(*member), member,
			    sizeof(*member)) &&
	       member->name && memory__text(heap->memory, member->name, name, MAX_NAME);
}

int python_heap__member(struct python_heap *heap, const struct python_type *type, const char *name,
			uint64_t *offset)
{
	struct member member;
	char found[MAX_NAME];

	for (size_t i = 0; read_member(heap, type, i, &member, found); i++) {
		if (!strcmp(found, name)) {
			*offset = member.offset;
			return member.type;
		}
	}
	return -1;
}

/* Words that are read in other ways, or are no references. */
static bool is_special(struct python_heap *heap, const struct python_type *type, uint64_t offset)
{
	const struct object_layout *layout = heap->layout;

	if (offset == (uint64_t)type->dict_offset ||
	    offset == memory__u64(heap->memory, type->address + TYPE_WEAK_LIST_OFFSET))
		return true;
	if (type->form == FORM_THREAD_LOCAL)
		return offset == layout->local_dicts;
	return type->form == FORM_FUNCTION &&
	       (offset == layout->function_globals || offset == layout->function_closure ||
		offset == layout->function_defaults || offset == layout->function_defaults + 8U);
}

static void add_field(struct python_heap *heap, struct python_type *type, struct field field)
{
	if (field.offset < OBJECT_HEADER || field.offset % 8 ||
	    field.offset + 8 > type->basic_size || is_special(heap, type, field.offset) ||
	    !python_heap__spend(heap, type->field_count / 64 + 1))
		return;
	for (uint32_t i = 0; i < type->field_count; i++)
		if (type->fields[i].offset == field.offset)
			return;
	type->fields = array_grow(type->fields, type->field_count, sizeof(field));
	type->fields[type->field_count++] = field;
}

static void add_members(struct python_heap *heap, struct python_type *type)
{
	struct member member;
	char name[MAX_NAME];

	for (size_t i = 0; read_member(heap, type, i, &member, name); i++) {
		const struct step *step;

		if ((member.type != MEMBER_OBJECT && member.type != MEMBER_OBJECT_EX) ||
		    member.offset >= type->basic_size)
			continue;
		step = paths__step(heap->paths, STEP_PLAIN, ".%s", name);
		add_field(heap, type,
			  (struct field){ (uint32_t)member.offset, step->id, TAKE_NOW });
	}
}

static const char *short_name(const struct python_type *type)
{
	const char *dot = strrchr(type->name, '.');

	return dot ? dot + 1 : type->name;
}

static void add_unnamed(struct python_heap *heap, struct python_type *type,
			const struct type_rule *rule)
{
	const uint32_t inherited = type->base ? type->base->basic_size : OBJECT_HEADER;
	uint32_t end = rule ? rule->end : ALL;
	struct field field = { rule ? rule->first : inherited, NO_STEP, TAKE_NOW };

	if (!end || (!rule && (type->is_class || !(type->flags & FLAG_GC))))
		return;
	if (!rule || !rule->is_transparent) {
		field.step = paths__step(heap->paths, STEP_INSIDE, ".<%s>", short_name(type))->id;
		field.urgency = TAKE_LATE;
	}
	if (end == ALL && type->item_size == 8 && type->form == FORM_OTHER) {
		type->has_unknown_items = true;
		type->item_step = field.step;
	}
	for (; field.offset < end && field.offset < type->basic_size; field.offset += 8)
		add_field(heap, type, field);
}

static void plan_fields(struct python_heap *heap, struct python_type *type)
{
	const struct type_rule *rule = find_rule(type);
	const struct python_type *base = type->base;

	type->form = rule ? rule->form : base ? base->form : FORM_OTHER;
	/* PyTorch makes a type for each kind of node, with no base in common. */
	if (!rule && !type->is_class && (type->flags & FLAG_GC) &&
	    (strstr(type->name, "Backward") || !strcmp(type->name, "CppFunction") ||
	     !strcmp(type->name, "CopySlices")))
		type->form = FORM_GRAPH_NODE;
	for (uint32_t i = 0; base && i < base->field_count; i++)
		add_field(heap, type, base->fields[i]);
	/* A member that a generator, code, a frame or a type has is one that we know better. */
	if (!rule ||
	    !(rule->is_transparent || rule->form == FORM_GENERATOR || rule->form == FORM_CODE ||
	      rule->form == FORM_FRAME || rule->form == FORM_TYPE))
		add_members(heap, type);
	add_unnamed(heap, type, rule);
	type->is_leaf = !type->field_count && !(type->flags & FLAG_GC) && !type->dict_offset &&
			type->form != FORM_CODE && type->form != FORM_NDARRAY &&
			type->form != FORM_TENSOR;
}

static bool is_type(struct python_heap *heap, uint64_t address)
{
	if (address % 8 || !reference_count(memory__u64(heap->memory, address)))
		return false;
	/* 3.9 uses the static type of a cache's entries without making it ready. */
	if (!(memory__u64(heap->memory, address + TYPE_FLAGS) & FLAG_READY)) {
		const struct region *region = memory__region(heap->memory, address);

		if (!region || region->kind != REGION_FILE)
			return false;
	}
	for (int i = 0; i < MAX_METATYPES; i++) {
		address = memory__u64(heap->memory, address + OBJECT_TYPE);
		if (address == heap->type_type)
			return true;
		if (!(memory__u64(heap->memory, address + TYPE_FLAGS) & FLAG_TYPE_SUBCLASS))
			break;
	}
	return false;
}

static bool read_header(struct python_heap *heap, struct python_type *type)
{
	const enum attribute_storage attributes = heap->layout->attributes;
	const uint64_t basic_size = memory__u64(heap->memory, type->address + TYPE_BASIC_SIZE);
	const uint64_t item_size = memory__u64(heap->memory, type->address + TYPE_ITEM_SIZE);

	if (basic_size < OBJECT_HEADER || basic_size > MAX_BASIC_SIZE || item_size > MAX_BASIC_SIZE)
		return false;
	type->basic_size = (uint32_t)basic_size;
	type->item_size = (uint32_t)item_size;
	if (!memory__text(heap->memory, memory__u64(heap->memory, type->address + TYPE_NAME),
			  type->name, sizeof(type->name)) ||
	    strpbrk(type->name, " \t\r\n"))
		strcpy(type->name, "*");
	type->flags = memory__u64(heap->memory, type->address + TYPE_FLAGS);
	if (attributes < ATTRIBUTES_INLINE)
		type->flags &= ~FLAG_INLINE_VALUES;
	if (attributes < ATTRIBUTES_TAGGED_POINTER)
		type->flags &= ~FLAG_MANAGED_WEAK_LIST;
	if (attributes < ATTRIBUTES_BESIDE_DICT)
		type->flags &= ~FLAG_MANAGED_DICT;
	type->header_size = (type->flags & FLAG_GC ? GC_HEADER : 0) +
			    (type->flags & (FLAG_MANAGED_DICT | FLAG_MANAGED_WEAK_LIST) ? 16 : 0);
	type->dict_offset = (int32_t)memory__u32(heap->memory, type->address + TYPE_DICT_OFFSET);
	/* C gives the name of a type that it makes at run time with its module. */
	type->is_class = (type->flags & FLAG_HEAP_TYPE) && !strchr(type->name, '.');
	return true;
}

/* Its base, if it has one, has been read. */
static const struct python_type *read_type(struct python_heap *heap, uint64_t address,
					   const struct python_type *base)
{
	struct python_type type = { .address = address, .id = heap->type_count, .base = base };
	struct python_type *kept;

	if (heap->type_count == MAX_TYPES || !read_header(heap, &type))
		return NULL;
	plan_fields(heap, &type);
	kept = xcalloc(1, sizeof(*kept));
	*kept = type;
	heap->types = array_grow(heap->types, heap->type_count, sizeof(void *));
	heap->types[heap->type_count++] = kept;
	table__put(&heap->type_at, address, kept);
	return kept;
}

const struct python_type *python_heap__type_at(struct python_heap *heap, uint64_t address)
{
	const struct python_type *type = table__get(&heap->type_at, address);
	uint64_t unread[MAX_BASES];
	size_t count = 0;

	while (!type && address) {
		if (count == MAX_BASES || !is_type(heap, address))
			return NULL;
		unread[count++] = address;
		address = memory__u64(heap->memory, address + TYPE_BASE);
		type = table__get(&heap->type_at, address);
	}
	while (count && (type = read_type(heap, unread[--count], type)))
		continue;
	return type;
}

const struct python_type *python_heap__type_of(struct python_heap *heap, uint64_t object)
{
	const uint64_t *words = object % 8 ? NULL : memory__peek(heap->memory, object);
	const struct python_type **recent;
	uint64_t type;

	if (!words || !reference_count(words[0]))
		return NULL;
	type = (object + OBJECT_TYPE) % MEMORY_PAGE ?
		       words[1] :
		       memory__u64(heap->memory, object + OBJECT_TYPE);
	recent = &heap->recent_types[type / 32 % ARRAY_SIZE(heap->recent_types)];
	if (!*recent || (*recent)->address != type)
		*recent = python_heap__type_at(heap, type);
	return *recent;
}

bool python_heap__is(struct python_heap *heap, uint64_t object, enum form form)
{
	const struct python_type *type = python_heap__type_of(heap, object);

	return type && type->form == form;
}
