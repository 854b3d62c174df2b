/* A small, sound heap of PyTorch's, with a graph and a pool. The input damages it, before it is
 * read and between reads.
 */
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "export/torch_snapshot.h"
#include "input.h"
#include "inspect/memory.h"
#include "util/mem.h"

#define CODE 0x10000
#define DATA 0x11000
#define HEAP 0x13000
#define END 0x19000
#define MUTEX sizeof(pthread_mutex_t)
#define NODE_BYTES 384
#define TABLE_FORM UINT64_C(0x3f0000000000033f)
#define EMPTY_SLOT 0xff
#define DEVICE_DATA UINT64_C(0x7f0000000000)
#define SEGMENT_BYTES (2 << 20)
#define MAX_DAMAGE 64

#define PUT(address, ...) \
	put(address, (const uint64_t[]){ __VA_ARGS__ }, sizeof((const uint64_t[]){ __VA_ARGS__ }))

struct image {
	uint8_t bytes[END - CODE];
	uint64_t next_data, next_heap;
	/* The words that were written: most damage is to one of them, or a copy of one. */
	uint64_t words[1024];
	size_t word_count;
	uint64_t single_base, allocator, objects[3];
};

static struct image sound, image;
static struct input input;

static void put(uint64_t address, const uint64_t *words, size_t size)
{
	memcpy(&image.bytes[address - CODE], words, size);
	for (size_t i = 0; i < size; i += 8) {
		assert(image.word_count < ARRAY_SIZE(image.words));
		image.words[image.word_count++] = address + i;
	}
}

static uint64_t take(uint64_t *next, size_t size)
{
	uint64_t address = *next;

	*next += (size + 15) & -16;
	return address;
}

/* With the header that glibc would give it. */
static uint64_t allocate(size_t size)
{
	uint64_t address = take(&image.next_heap, size + 8);

	PUT(address - 8, image.next_heap - address + 1);
	assert(image.next_heap < END);
	return address;
}

/* Returns its vtable. @base is that of its base, or 0. */
static uint64_t add_class(const char *name, uint64_t base)
{
	uint64_t text = take(&image.next_data, strlen(name) + 1);
	uint64_t type = take(&image.next_data, 64);

	memcpy(&image.bytes[text - CODE], name, strlen(name) + 1);
	PUT(type, base ? image.single_base : 0, text, base ? base - 48 : 0, 0, 0, type, CODE, CODE);
	return type + 48;
}

static uint64_t add_tensor(uint64_t vtable, uint64_t storage, uint64_t meta, uint64_t size)
{
	uint64_t tensor = allocate(176);

	PUT(tensor, vtable, UINT64_C(0x8000000100000002), storage, meta, 0, 0, 0, 2, size, 2, 0, 0,
	    0, 2, 1, 0, 0, 0, 0, 2 * size, 6, 1);
	return tensor;
}

static void add_tensors(void)
{
	const uint64_t counted = add_class("N3c1020intrusive_ptr_targetE", 0), one = 0x100000001;
	const uint64_t storage_class = add_class("N3c1011StorageImplE", counted);
	const uint64_t tensor_class = add_class("N3c1010TensorImplE", counted);
	const uint64_t meta_class = add_class("N5torch8autograd22DifferentiableViewMetaE",
					      add_class("N5torch8autograd12AutogradMetaE", 0));
	const uint64_t node_class = add_class("N5torch8autograd4NodeE", counted);
	const uint64_t meta = allocate(224), edges = allocate(48), context = allocate(96);
	const uint64_t saved = allocate(80), hooks = allocate(32);
	uint64_t storages[3], tensors[3], nodes[4];

	for (uint64_t i = 0; i < 3; i++) {
		uint64_t data = DEVICE_DATA + 1024 * i;

		storages[i] = allocate(96);
		PUT(storages[i], storage_class, one, data, CODE, data, 1, 1024, 0, 0, 0);
		tensors[i] = add_tensor(tensor_class, storages[i], 0, 128);
	}
	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++)
		nodes[i] = allocate(NODE_BYTES);
	PUT(meta, meta_class, meta + 24, 0, 0, 0, tensors[1], nodes[0]);
	PUT(meta + 144 + MUTEX, tensors[0]);
	PUT(nodes[0], node_class, one);
	PUT(nodes[0] + 48 + MUTEX, edges, edges + 48, edges + 48);
	PUT(nodes[0] + 256, 0, 0, 0, 0, 0, 0, hooks);
	PUT(hooks, add_class("N5torch8autograd20PySavedVariableHooksE", 0), 0, 0, context);
	PUT(edges, nodes[1], 0, nodes[2], 0, nodes[3], 0);
	PUT(nodes[1], add_class("N5torch8autograd6PyNodeE", node_class), one);
	PUT(nodes[1] + 72 + MUTEX, context);
	PUT(context + 24, saved, saved + 80, saved + 80, nodes[1]);
	PUT(saved, tensors[2], 0, 0, 0, 0, 0x10000, 0);
	PUT(nodes[2], add_class("N5torch8autograd14AccumulateGradE", node_class), one);
	PUT(nodes[2] + NODE_BYTES - 8,
	    add_tensor(add_class("N2at16SparseTensorImplE", tensor_class), 0, 0, 1));
	PUT(nodes[3], add_class("N5torch8autograd10CopySlicesE", node_class), one);
	PUT(nodes[3] + NODE_BYTES - 8, nodes[0]);
	image.objects[0] = allocate(32);
	PUT(image.objects[0], 1, 0, add_tensor(tensor_class, storages[0], meta, 1), 0);
	image.objects[1] = allocate(32);
	PUT(image.objects[1], 1, 0, 0, storages[1]);
	image.objects[2] = context;
}

/* Of a pool's free blocks: none, or the one at @block. */
static void add_size_class(uint64_t at, bool is_small, uint64_t owner, uint64_t block)
{
	uint64_t root = block ? allocate(40) : 0;

	PUT(at, CODE, 0, root, root ?: at + 8, root ?: at + 8, !!root);
	PUT(at + 48, CODE, 0, 0, at + 56, at + 56, 0, is_small, owner);
	if (root)
		PUT(root, 1, at + 8, 0, 0, block);
}

static void add_pool(void)
{
	const uint64_t device = allocate(1400), devices = allocate(8), graph = allocate(256);
	const uint64_t classes = device + 1024, active = allocate(48), graphs = allocate(96);
	const uint64_t blocks[3] = { allocate(112), allocate(112), allocate(112) };
	const uint64_t object = allocate(64), totals[] = { 1024, 2 * SEGMENT_BYTES, 0, 0, 1000 };

	image.allocator = take(&image.next_data, 8);
	PUT(image.allocator, object);
	PUT(object, add_class("N7c10_npu19NPUCachingAllocator19NpuCachingAllocatorE", 0), active, 1,
	    TABLE_FORM, 1, devices, devices + 8, devices + 8);
	PUT(devices, device);
	for (size_t i = 0; i < ARRAY_SIZE(totals); i++)
		PUT(device + MUTEX + 96 * (4 + i), totals[i], totals[i], 0, 0, totals[i]);
	add_size_class(classes, false, 0, 0);
	add_size_class(classes + 112, true, 0, blocks[1]);
	PUT(classes + 224, active, 0, TABLE_FORM, 1, graphs, 0, TABLE_FORM, 1);
	PUT(active, 0, blocks[0], EMPTY_SLOT, 0, EMPTY_SLOT, 0);
	PUT(graphs, 0, 0, 1, graph, EMPTY_SLOT, 0, 0, 0, EMPTY_SLOT);
	add_size_class(graph + 8, false, graph, blocks[2]);
	add_size_class(graph + 120, true, graph, 0);
	PUT(blocks[0], 0, 0, 0, 0, 0, 0, 1024, 1000, classes + 112, DEVICE_DATA, 0x101, 0,
	    blocks[1], 0);
	PUT(blocks[1], 0, 0, 0, 0, 0, 0, SEGMENT_BYTES - 1024, 0, classes + 112, DEVICE_DATA + 1024,
	    0x100, blocks[0], 0, 0);
	PUT(blocks[2], 0, 0, 0, 0, 0, 0, SEGMENT_BYTES, 0, graph + 8, DEVICE_DATA + SEGMENT_BYTES,
	    0x100, 0, 0, 0);
}

static void build(void)
{
	image.next_data = DATA + 16;
	image.next_heap = HEAP + 16;
	/* A destructor that passes NODE_BYTES, on each CPU. */
	PUT(CODE, 0xd2800001 | NODE_BYTES << 5, 0xbe00 | NODE_BYTES << 16);
	image.single_base = add_class("N10__cxxabiv120__si_class_type_infoE", 0);
	add_tensors();
	add_pool();
	sound = image;
}

static uint8_t *some_word(void)
{
	size_t choice = input__byte(&input);

	choice = choice << 8 | input__byte(&input);
	return &image.bytes[image.words[choice % image.word_count] - CODE];
}

static void damage(void)
{
	uint8_t *target = some_word(), how = input__byte(&input);
	uint64_t word;

	memcpy(&word, how & 1 ? some_word() : target, sizeof(word));
	if (how & 2)
		word = input__word(&input);
	else if (how & 4)
		word += (uint64_t)(int8_t)input__byte(&input) << (how >> 3);
	memcpy(target, &word, sizeof(word));
}

static void read_pages(struct memory_source *source, const struct region *region, uint64_t address,
		       size_t count, void *pages, bool *is_read)
{
	uint8_t choice = input__byte(&input);

	(void)source, (void)region;
	if (choice & 1)
		damage();
	memcpy(pages, &image.bytes[address - CODE], count * MEMORY_PAGE);
	memset(is_read, choice != 254, count);
}

static int find_symbol(struct memory_source *source, const struct region *file,
		       const char *const *names, size_t count, uint64_t *addresses)
{
	(void)source, (void)file, (void)names, (void)count;
	addresses[0] = image.allocator;
	return 0;
}

static void take_storage(void *links, size_t index, enum torch_link link)
{
	(void)index;
	*(unsigned int *)links |= 1U << link;
}

static void take_object(void *links, uint64_t object, enum torch_link link)
{
	(void)links, (void)link;
	assert(object);
}

static void read_tensors(struct memory *memory, bool is_sound)
{
	struct torch_heap *heap = torch_heap__new(memory);
	unsigned int links = 0;
	const struct torch_visitor visitor = { take_storage, take_object, &links };
	const struct torch_storage *storages;
	const char *problem;
	size_t count;

	for (size_t i = 0; i < ARRAY_SIZE(image.objects); i++) {
		torch_heap__visit(heap, image.objects[i], &visitor);
		torch_heap__visit_graph(heap, image.objects[i], &visitor);
	}
	memory__scan(memory, torch_heap__scan, heap);
	problem = torch_heap__finish(heap);
	storages = torch_heap__storages(heap, &count);
	assert(!is_sound || (!problem && count == 3 && links == 7));
	for (size_t i = 0; i < count; i++)
		assert(storages[i].bytes && storages[i].used_bytes <= storages[i].bytes);
	torch_heap__free(heap);
}

static void check_pool(const struct caching_pool *pool)
{
	uint64_t end = 0, bytes = 0;

	for (size_t i = 0; i < pool->segment_count; i++) {
		const struct pool_segment *segment = &pool->segments[i];

		assert(segment->address >= end);
		end = segment->address;
		for (size_t k = 0; k < segment->block_count; end += segment->blocks[k++].bytes)
			assert(segment->blocks[k].address == end);
		assert(end - segment->address == segment->bytes);
		bytes += segment->bytes;
	}
	assert(pool->is_complete == (bytes == pool->reserved_bytes));
}

static void read_pools(struct memory *memory, bool is_sound)
{
	struct pools pools;
	char *text;
	size_t size;
	FILE *out = xmemstream(&text, &size);

	pools__read(memory, &pools);
	assert(!is_sound || (pools.count == 1 && pools.pools->is_complete));
	for (size_t i = 0; i < pools.count; i++)
		check_pool(&pools.pools[i]);
	torch_snapshot__write(out, pools.pools, pools.count, NULL, NULL);
	fclose(out);
	free(text);
	pools__clear(&pools);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static char c10[] = "/libc10.so", npu[] = "/libtorch_npu.so", heap[] = "[heap]";
	static const struct region regions[] = {
		{ CODE, DATA, .kind = REGION_FILE, .is_code = true, .path = c10 },
		{ DATA, HEAP, .kind = REGION_FILE, .path = npu },
		{ HEAP, END, .kind = REGION_HEAP, .is_writable = true, .path = heap },
	};
	struct memory_source source = { regions, ARRAY_SIZE(regions), read_pages,
					.symbols = find_symbol };
	struct memory *memory = memory__new(&source, NULL);

	if (!sound.word_count)
		build();
	image = sound;
	input = (struct input){ data, size };
	for (int count = input__byte(&input) % MAX_DAMAGE; count; count--)
		damage();
	/* libFuzzer begins with no input, which shows that the readers get through the image. */
	read_tensors(memory, !size);
	read_pools(memory, !size);
	memory__free(memory);
	return 0;
}
