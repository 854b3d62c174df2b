#include "formats/read/catalog.h"

/* Returns the object that follows the shared copy of @key. A new one is all zeroes. */
static void *object_for(struct intern *set, const uint64_t *key, size_t key_size, size_t size)
{
	return (char *)intern__bytes(set, key, key_size, size, NULL) + key_size;
}

void catalog__clear(struct catalog *catalog)
{
	intern__clear(&catalog->texts);
	intern__clear(&catalog->frames);
	intern__clear(&catalog->frame_lists);
	intern__clear(&catalog->stacks);
	intern__clear(&catalog->pools);
	intern__clear(&catalog->sites);
}

const char *catalog__text(struct catalog *catalog, const char *text)
{
	return intern__text(&catalog->texts, text);
}

const struct saved_frame *catalog__frame(struct catalog *catalog, const struct saved_frame *frame)
{
	const char *function = catalog__text(catalog, frame->function);
	const char *module = catalog__text(catalog, frame->module);
	const char *file = catalog__text(catalog, frame->file);
	const uint64_t key[] = { (uintptr_t)function, (uintptr_t)module, (uintptr_t)file,
				 frame->offset,	      frame->line,	 frame->is_entry };
	struct saved_frame *shared =
		object_for(&catalog->frames, key, sizeof(key), sizeof(*shared));

	if (!shared->id)
		*shared = (struct saved_frame){ catalog->frames.table.count,
						function,
						module,
						file,
						frame->offset,
						frame->line,
						frame->is_entry };
	return shared;
}

const struct saved_stack *catalog__stack(struct catalog *catalog,
					 const struct saved_frame *const *frames,
					 uint32_t native_count, uint32_t python_count,
					 bool truncated)
{
	size_t count = (size_t)native_count + python_count;
	const struct saved_frame *const *list =
		intern__bytes(&catalog->frame_lists, frames, count * sizeof(void *), 0, NULL);
	const uint64_t key[] = { (uintptr_t)list, native_count, truncated };
	struct saved_stack *shared;

	if (!count && !truncated)
		return NULL;
	shared = object_for(&catalog->stacks, key, sizeof(key), sizeof(*shared));
	if (!shared->native)
		*shared = (struct saved_stack){
			0, list, list + native_count, native_count, python_count, truncated
		};
	return shared;
}

const struct saved_pool *catalog__pool(struct catalog *catalog, const char *type, int device)
{
	const uint64_t key[] = { (uintptr_t)type, (uint64_t)device };
	struct saved_pool *shared = object_for(&catalog->pools, key, sizeof(key), sizeof(*shared));

	if (!shared->id)
		*shared = (struct saved_pool){ catalog->pools.table.count, type, device };
	return shared;
}

const struct saved_site *catalog__site(struct catalog *catalog, const struct saved_pool *pool,
				       const struct saved_stack *stack, const char *owner)
{
	const uint64_t key[] = { (uintptr_t)pool, (uintptr_t)stack, (uintptr_t)owner };
	struct saved_site *shared = object_for(&catalog->sites, key, sizeof(key), sizeof(*shared));

	if (!shared->id)
		*shared = (struct saved_site){ catalog->sites.table.count, pool, stack, owner };
	return shared;
}
