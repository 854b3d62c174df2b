/* Collects storages, from Python's objects and from the scan. */
#include "inspect/memory.h"
#include "inspect/torch_internal.h"

/* The number that PyTorch lends to one plug-in, which need not be torch_npu. */
#define PRIVATE_DEVICE_TYPE 20

/* The word before each of glibc's blocks has its size, and three flags. */
#define BLOCK_FLAGS UINT64_C(7)
#define BLOCK_IS_MAPPED 2
#define MIN_BLOCK 32
#define MAX_SMALL_BLOCK 1024
#define LARGE_STORAGE (64 << 10)

struct torch_heap *torch_heap__new(struct memory *memory)
{
	struct torch_heap *heap;

	if (!memory__find_file(memory, "libc10.") && !memory__find_file(memory, "libc10-"))
		return NULL;
	heap = xcalloc(1, sizeof(*heap));
	heap->rtti.memory = memory;
	heap->has_npu = memory__find_file(memory, "libtorch_npu.");
	return heap;
}

void torch_heap__free(struct torch_heap *heap)
{
	if (!heap)
		return;
	rtti__clear(&heap->rtti);
	table__clear(&heap->indexes, NULL);
	intern__clear(&heap->shapes);
	table__clear(&heap->graph, NULL);
	free(heap->tensor_impls.items);
	free(heap->wrapped_storages.items);
	free(heap->scanned_storages.items);
	free(heap->scanned_data.items);
	free(heap->storages);
	free(heap);
}

const struct torch_storage *torch_heap__storages(const struct torch_heap *heap, size_t *count)
{
	*count = heap->count;
	return heap->storages;
}

/* By their memory, since lazy clones share theirs, and a stale copy of one names the same. */
static uint64_t key_of(const struct storage_impl *impl)
{
	uint64_t device = (uint64_t)impl->device_type << 8 | (uint8_t)impl->device;

	return impl->data ^ (impl->bytes << 16 | device) * UINT64_C(0x9e3779b97f4a7c15);
}

struct torch_storage *torch_heap__find(struct torch_heap *heap, const struct storage_impl *impl)
{
	uintptr_t number = impl->bytes ? (uintptr_t)table__get(&heap->indexes, key_of(impl)) : 0;

	return number ? &heap->storages[number - 1] : NULL;
}

static enum torch_device_type device_type_of(const struct torch_heap *heap, uint8_t type)
{
	if (type == PRIVATE_DEVICE_TYPE && heap->has_npu)
		return TORCH_DEVICE_NPU;
	return type == TORCH_DEVICE_CPU || type == TORCH_DEVICE_CUDA ? type : TORCH_DEVICE_OTHER;
}

struct torch_storage *torch_heap__add(struct torch_heap *heap, const struct storage_impl *impl)
{
	static const int64_t no_shape[TORCH_MAX_RANK];
	struct torch_storage *storage = torch_heap__find(heap, impl);
	bool is_on_host = impl->device_type == TORCH_DEVICE_CPU;

	if (storage || !impl->bytes)
		return storage;
	heap->storages = array_grow(heap->storages, heap->count, sizeof(*storage));
	storage = &heap->storages[heap->count++];
	*storage = (struct torch_storage){
		.address = impl->data,
		.bytes = impl->bytes,
		.used_bytes = impl->bytes,
		.device_type = device_type_of(heap, impl->device_type),
		.device = is_on_host ? -1 : impl->device,
		.backing = impl->backing,
		.shape = no_shape,
	};
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	table__put(&heap->indexes, key_of(impl), (void *)heap->count);
	if (is_on_host)
		memory__skip(heap->rtti.memory, impl->data, impl->bytes);
	return storage;
}

static void visit_storage(struct torch_heap *heap, uint64_t address, enum torch_link link,
			  const struct torch_visitor *visitor)
{
	const struct torch_storage *storage;
	struct storage_impl impl;

	storage_impl__read(&heap->rtti, address, &impl);
	storage = torch_heap__add(heap, &impl);
	if (storage)
		visitor->storage(visitor->context, storage - heap->storages, link);
	if (impl.lender)
		visitor->object(visitor->context, impl.lender, link);
}

bool torch_heap__visit_tensor(struct torch_heap *heap, uint64_t address, enum torch_link link,
			      const struct torch_visitor *visitor, struct tensor_impl *tensor)
{
	struct tensor_impl part;

	if (tensor_impl__read(&heap->rtti, address, tensor) == READ_NOTHING)
		return false;
	addresses__add(&heap->tensor_impls, address);
	visit_storage(heap, tensor->storage, link, visitor);
	for (size_t i = 0; i < ARRAY_SIZE(tensor->parts); i++) {
		if (tensor_impl__read(&heap->rtti, tensor->parts[i], &part) == READ_NOTHING)
			continue;
		addresses__add(&heap->tensor_impls, tensor->parts[i]);
		visit_storage(heap, part.storage, link, visitor);
	}
	return true;
}

void torch_heap__visit(struct torch_heap *heap, uint64_t object,
		       const struct torch_visitor *visitor)
{
	uint64_t address = torch_object__unwrap(&heap->rtti, object, CLASS_TENSOR | CLASS_STORAGE);
	struct tensor_impl tensor, grad;

	if (torch_heap__visit_tensor(heap, address, TORCH_LINK_OWN, visitor, &tensor)) {
		address = autograd_meta__read(&heap->rtti, &tensor).grad;
		/* A subclass may keep the tensors that it wraps in its attributes. */
		if (torch_heap__visit_tensor(heap, address, TORCH_LINK_GRAD, visitor, &grad) &&
		    grad.object && !grad.python_holds)
			visitor->object(visitor->context, grad.object, TORCH_LINK_GRAD);
	} else if (address) {
		addresses__add(&heap->wrapped_storages, address);
		visit_storage(heap, address, TORCH_LINK_OWN, visitor);
	}
}

bool is_malloc_block(struct memory *memory, uint64_t address, int count)
{
	const struct region *region = memory__region(memory, address);

	for (int i = 0; region && i < count && address < region->end; i++) {
		uint64_t header = memory__u64(memory, address - 8), size = header & ~BLOCK_FLAGS;

		if (header & BLOCK_IS_MAPPED || size % 16 || size < MIN_BLOCK ||
		    size > (i ? UINT32_MAX : MAX_SMALL_BLOCK))
			return false;
		address += size;
	}
	return region;
}

/* To believe a stale copy would be to pass over memory that may now hold objects. So a storage
 * waits for a tensor to point at it, unless it is large and surely a block of malloc's.
 */
static void take_found(struct torch_heap *heap, uint64_t address, unsigned int kinds)
{
	struct storage_impl storage;
	struct tensor_impl tensor;

	if (kinds & CLASS_STORAGE) {
		addresses__add(&heap->scanned_storages, address);
		storage_impl__read(&heap->rtti, address, &storage);
		addresses__add(&heap->scanned_data, storage.data);
		if (storage.bytes >= LARGE_STORAGE && storage.device_type == TORCH_DEVICE_CPU &&
		    !torch_heap__find(heap, &storage) &&
		    is_malloc_block(heap->rtti.memory, address, CONVINCING_BLOCKS))
			torch_heap__add(heap, &storage);
	} else if (kinds & CLASS_TENSOR &&
		   tensor_impl__read(&heap->rtti, address, &tensor) != READ_NOTHING) {
		addresses__add(&heap->tensor_impls, address);
		storage_impl__read(&heap->rtti, tensor.storage, &storage);
		torch_heap__add(heap, &storage);
	}
}

/* Every malloc aligns objects of this size to two words. */
void torch_heap__scan(void *context, uint64_t address, const uint64_t *words, size_t count)
{
	struct torch_heap *heap = context;

	for (size_t i = 0; i + 1 < count; i += 2)
		if (torch_object__has_counts(words[i + 1]) && words[i] > UINT16_MAX &&
		    words[i] % 8 == 0)
			take_found(heap, address + 8 * i,
				   rtti__vtable_kinds(&heap->rtti, words[i]));
}
