#include "trace/catalog.h"

#include <fnmatch.h>
#include <string.h>

#include "util/hash.h"

struct known_frame {
	struct frame frame;
	uint64_t identity;
};

void catalog__clear(struct catalog *catalog)
{
	intern__clear(&catalog->texts);
	intern__clear(&catalog->types);
	intern__clear(&catalog->frames);
	intern__clear(&catalog->frame_lists);
	intern__clear(&catalog->stacks);
}

const char *catalog__text(struct catalog *catalog, const char *text)
{
	return intern__text(&catalog->texts, text);
}

/* Returns the object that follows the shared copy of @key. A new one is all zeroes. */
static void *object_for(struct intern *set, const void *key, size_t key_size, size_t size,
			bool *is_new)
{
	return (char *)intern__bytes(set, key, key_size, size, is_new) + key_size;
}

const struct type *catalog__declared_type(const struct catalog *catalog, const char *name)
{
	for (const struct type *type = common_types; type < common_types + COMMON_TYPE_COUNT;
	     type++)
		if (!strcmp(type->name, name))
			return type;
	for (const struct type *const *type = catalog->vocabulary.types; type && *type; type++)
		if (!strcmp((*type)->name, name))
			return *type;
	return NULL;
}

const struct type *catalog__type(struct catalog *catalog, const char *name)
{
	const char *text = catalog__text(catalog, name);
	struct {
		const struct type *declared;
		struct type other;
	} *known = object_for(&catalog->types, &text, sizeof(text), sizeof(*known), NULL);

	if (!known->other.name) {
		known->declared = catalog__declared_type(catalog, text);
		known->other.name = text;
	}
	return known->declared ?: &known->other;
}

/* An offset stands in only for a missing name, and outside any module it is a bare address. */
static uint64_t identity_of(const struct frame *frame)
{
	uint64_t hash = hash_text(HASH_BASIS, frame->function);

	hash = hash_text(hash_text(hash, basename(frame->module ?: "")),
			 basename(frame->file ?: ""));
	return hash_number(hash_number(hash, frame->line),
			   frame->module && !frame->function ? frame->offset : 0);
}

static bool is_plumbing(const struct catalog *catalog, const struct frame *frame)
{
	for (const char *const *at = catalog->vocabulary.plumbing; at && *at; at++)
		if (!fnmatch(*at, frame->function ?: "", 0) ||
		    (!strncmp(*at, "lib", 3) && !fnmatch(*at, basename(frame->module ?: ""), 0)))
			return true;
	return false;
}

const struct frame *catalog__frame(struct catalog *catalog, const struct frame *frame)
{
	const char *function = catalog__text(catalog, frame->function);
	const char *module = catalog__text(catalog, frame->module);
	const char *file = catalog__text(catalog, frame->file);
	const uint64_t key[] = { (uintptr_t)function,
				 (uintptr_t)module,
				 (uintptr_t)file,
				 frame->offset,
				 (uint64_t)frame->first_line << 32 | frame->line,
				 frame->is_python << 1 | frame->is_entry };
	bool is_new;
	struct known_frame *known =
		object_for(&catalog->frames, key, sizeof(key), sizeof(*known), &is_new);

	if (is_new) {
		*known = (struct known_frame){ *frame, identity_of(frame) };
		known->frame.function = function;
		known->frame.module = module;
		known->frame.file = file;
		known->frame.is_plumbing = !frame->is_python && is_plumbing(catalog, frame);
	}
	return &known->frame;
}

static const struct frame *const *frame_list(struct catalog *catalog,
					     const struct frame *const *frames, uint32_t count)
{
	return count ? intern__bytes(&catalog->frame_lists, frames, count * sizeof(void *), 0,
				     NULL) :
		       NULL;
}

static uint64_t hash_frames(uint64_t hash, const struct frame *const *frames, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		hash = hash_number(hash ^ hash >> 32,
				   ((const struct known_frame *)frames[i])->identity);
	return hash;
}

/* The halves are shared apart: many Python stacks run over the same native frames. */
struct stack *catalog__stack(struct catalog *catalog, const struct stack *stack, bool *is_new)
{
	const struct frame *const *native = frame_list(catalog, stack->native, stack->native_count);
	const struct frame *const *python = frame_list(catalog, stack->python, stack->python_count);
	const uint64_t key[] = { (uintptr_t)native, (uintptr_t)python, stack->truncated };
	struct stack *known =
		object_for(&catalog->stacks, key, sizeof(key), sizeof(*known), is_new);

	if (!known->id)
		*known = (struct stack){
			native,
			python,
			stack->native_count,
			stack->python_count,
			stack->truncated,
			.id = catalog->stacks.table.count,
			.identity = hash_frames(hash_frames(0, native, stack->native_count), python,
						stack->python_count),
		};
	return known;
}
