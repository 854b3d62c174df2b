/* The second look: which storages are still live, and how much of each its views use. */
#include "inspect/memory.h"
#include "inspect/torch_internal.h"

struct view {
	uint64_t start, end, used;
	size_t storage;
};

struct second_look {
	struct torch_heap *heap;
	struct addresses bases; /* one for each view that has a base */
	struct view *views;	/* those that use only part of their storages */
	size_t view_count;
	uint64_t *largest; /* for each storage, the merit of the view whose shape it has */
	bool *is_all_used;
	size_t tensors[READ_WHOLLY + 1], storages[READ_WHOLLY + 1];
	/* Unless malloc is glibc's, the pages that have a storage which a tensor points at. */
	struct table storage_pages;
};

static int compare_numbers(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static int compare_addresses(const void *a, const void *b)
{
	return compare_numbers(*(const uint64_t *)a, *(const uint64_t *)b);
}

static int compare_views(const void *left, const void *right)
{
	const struct view *a = left, *b = right;

	return compare_numbers(a->storage, b->storage)	   ?:
		       compare_numbers(a->start, b->start) ?:
		       compare_numbers(a->end, b->end)	   ?:
							     compare_numbers(a->used, b->used);
}

static void sort(struct addresses *list)
{
	if (list->count)
		qsort(list->items, list->count, sizeof(*list->items), compare_addresses);
}

static void sort_unique(struct addresses *list)
{
	size_t kept = 0;

	sort(list);
	for (size_t i = 0; i < list->count; i++)
		if (!kept || list->items[kept - 1] != list->items[i])
			list->items[kept++] = list->items[i];
	list->count = kept;
}

static void collect_bases(struct second_look *look)
{
	struct torch_heap *heap = look->heap;
	struct tensor_impl tensor;

	for (size_t i = 0; i < heap->tensor_impls.count; i++) {
		uint64_t address = heap->tensor_impls.items[i], base;

		if (tensor_impl__read(&heap->rtti, address, &tensor) == READ_NOTHING)
			continue;
		base = autograd_meta__read(&heap->rtti, &tensor).base;
		if (base)
			addresses__add(&look->bases, base);
	}
	sort(&look->bases);
}

static void add_view(struct second_look *look, struct torch_storage *storage,
		     const struct tensor_impl *tensor, uint64_t slice_start, bool is_base)
{
	const size_t index = storage - look->heap->storages;
	struct view view = { tensor->start, tensor->end, tensor->used, index };
	uint64_t merit;

	if (view.end <= storage->bytes) {
		view.start += slice_start;
		view.end += slice_start;
	}
	view.end = view.end < storage->bytes ? view.end : storage->bytes;
	view.start = view.start < view.end ? view.start : view.end;
	view.used = view.used < view.end - view.start ? view.used : view.end - view.start;
	if (view.used == storage->bytes) {
		look->is_all_used[index] = true;
	} else {
		look->views = array_grow(look->views, look->view_count, sizeof(view));
		look->views[look->view_count++] = view;
	}
	storage->views++;
	/* A weight is as large as its transpose, but is the one that people know. */
	merit = 1 + 2 * view.used + is_base;
	if (tensor->dtype && merit > look->largest[index]) {
		look->largest[index] = merit;
		storage->dtype = tensor->dtype;
		storage->rank = tensor->rank;
		storage->shape = intern__bytes(&look->heap->shapes, tensor->shape,
					       sizeof(tensor->shape), 0, NULL);
	}
}

/* A view keeps the tensor that it was cut from. If nothing else does, that one uses nothing. */
static void look_at_tensor(struct second_look *look, uint64_t address, size_t views_of_it)
{
	struct rtti *rtti = &look->heap->rtti;
	struct torch_storage *storage;
	struct tensor_impl tensor;
	struct storage_impl impl;
	enum reading reading = tensor_impl__read(rtti, address, &tensor);

	look->tensors[reading]++;
	if (reading == READ_NOTHING ||
	    storage_impl__read(rtti, tensor.storage, &impl) != READ_WHOLLY)
		return;
	if (!is_malloc_block(rtti->memory, tensor.storage, 1))
		table__put(&look->storage_pages, tensor.storage / MEMORY_PAGE, look);
	storage = torch_heap__find(look->heap, &impl);
	if (!storage)
		return;
	storage->is_gone = false;
	if (!views_of_it || tensor.python_holds ||
	    tensor.references > views_of_it + tensor.object_refers)
		add_view(look, storage, &tensor, impl.slice_start, views_of_it);
}

static void look_at_tensors(struct second_look *look)
{
	const struct addresses *tensors = &look->heap->tensor_impls, *bases = &look->bases;

	for (size_t i = 0, next = 0; i < tensors->count; i++) {
		size_t views_of_it = 0;

		for (; next < bases->count && bases->items[next] <= tensors->items[i]; next++)
			views_of_it += bases->items[next] == tensors->items[i];
		look_at_tensor(look, tensors->items[i], views_of_it);
	}
}

/* A storage that neither a tensor nor Python points at may be held by C++, or be a stale copy in
 * some buffer. A real one is a block of glibc's; or, since other mallocs keep blocks of one size
 * together, it lies among real ones.
 */
static bool is_real(const struct second_look *look, uint64_t address)
{
	return table__get(&look->storage_pages, address / MEMORY_PAGE) ||
	       is_malloc_block(look->heap->rtti.memory, address, CONVINCING_BLOCKS);
}

/* One that has taken the place of a scanned one is too new for its holder to have been seen. */
static void look_at_storages(struct second_look *look, const struct addresses *list, bool are_real)
{
	struct torch_heap *heap = look->heap;

	for (size_t i = 0; i < list->count; i++) {
		struct torch_storage *storage;
		struct storage_impl impl;

		look->storages[storage_impl__read(&heap->rtti, list->items[i], &impl)]++;
		storage = torch_heap__find(heap, &impl);
		if (!impl.bytes || (storage && !storage->is_gone))
			continue;
		if (are_real ||
		    (impl.data == heap->scanned_data.items[i] && is_real(look, list->items[i])))
			torch_heap__add(heap, &impl)->is_gone = false;
	}
}

/* Views that overlap use no more than their span, and no more than the sum of their elements. */
static void measure_use(struct second_look *look)
{
	const struct view *views = look->views;

	if (look->view_count)
		qsort(look->views, look->view_count, sizeof(*views), compare_views);
	for (size_t first = 0, next; first < look->view_count; first = next) {
		struct torch_storage *storage = &look->heap->storages[views[first].storage];
		struct view all = views[first];

		for (next = first + 1; next < look->view_count; next++) {
			if (views[next].storage != all.storage || views[next].start >= all.end)
				break;
			all.end = views[next].end > all.end ? views[next].end : all.end;
			if (compare_views(&views[next], &views[next - 1]))
				all.used += views[next].used;
			all.used = all.used < all.end - all.start ? all.used : all.end - all.start;
		}
		if (look->is_all_used[all.storage])
			continue;
		if (!first || views[first - 1].storage != all.storage)
			storage->used_bytes = 0;
		storage->used_bytes += all.used;
	}
}

static void set_all_gone(struct torch_heap *heap)
{
	for (size_t i = 0; i < heap->count; i++)
		heap->storages[i].is_gone = true;
}

const char *torch_heap__finish(struct torch_heap *heap)
{
	struct second_look look = { heap, .largest = xcalloc(heap->count, sizeof(*look.largest)),
				    .is_all_used = xcalloc(heap->count, sizeof(bool)) };

	memory__forget(heap->rtti.memory);
	table__clear(&heap->graph, NULL);
	sort_unique(&heap->tensor_impls);
	set_all_gone(heap);
	collect_bases(&look);
	look_at_tensors(&look);
	look_at_storages(&look, &heap->wrapped_storages, true);
	look_at_storages(&look, &heap->scanned_storages, false);
	measure_use(&look);
	free(look.bases.items);
	free(look.views);
	table__clear(&look.storage_pages, NULL);
	free(look.largest);
	free(look.is_all_used);
	/* A few fail in any release, being half built or changing as they are read. */
	if (look.tensors[READ_PARTLY] > look.tensors[READ_WHOLLY] ||
	    look.storages[READ_PARTLY] > look.storages[READ_WHOLLY]) {
		set_all_gone(heap);
		return "this PyTorch lays out its tensors in an unknown way, so none is listed; "
		       "releases 2.1 to 2.14 are known";
	}
	if (heap->has_unread_node)
		return "some of autograd's nodes could not be read, so the tensors that they saved "
		       "are listed without their holders";
	return NULL;
}
