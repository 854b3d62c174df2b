/* A small, sound heap of glibc's, with a second arena, a mapped chunk, a stack and one of Python's
 * pools. The input damages it, before it is read and between reads.
 */
#include <assert.h>
#include <string.h>

#include "input.h"
#include "inspect/host_split.h"
#include "util/mem.h"

#define CONSTANTS UINT64_C(0x10000)
#define DATA UINT64_C(0x11000)
#define DYNAMIC_LOADER UINT64_C(0x12000)
#define HEAP UINT64_C(0x13000)
#define MAPPED UINT64_C(0x16000)
#define POOL UINT64_C(0x18000)
#define STACK UINT64_C(0x19000)
#define END UINT64_C(0x1b000)
#define SEGMENT (UINT64_C(128) << 20)
#define SEGMENT_BYTES UINT64_C(0x2000)
#define TOP_OFFSET 96
#define VTABLE (CONSTANTS + 16)
#define MAX_DAMAGE 32

#define PUT(address, ...) \
	put(address, (const uint64_t[]){ __VA_ARGS__ }, sizeof((const uint64_t[]){ __VA_ARGS__ }))

static struct image {
	uint8_t bytes[END - CONSTANTS + SEGMENT_BYTES];
	/* The words that were written: most damage is to one of them, or a copy of one. */
	uint64_t words[256];
	size_t word_count;
} sound, image;
static struct input input;

static uint8_t *at(uint64_t address)
{
	return &image.bytes[address >= SEGMENT ? address - SEGMENT + END - CONSTANTS :
						 address - CONSTANTS];
}

static void put(uint64_t address, const uint64_t *words, size_t size)
{
	memcpy(at(address), words, size);
	for (size_t i = 0; i < size; i += 8) {
		assert(image.word_count < ARRAY_SIZE(image.words));
		image.words[image.word_count++] = address + i;
	}
}

/* Its chunks: an object, a free one, two in a fast bin, a large one, and the top. */
static void add_arena(uint64_t arena, uint64_t next, uint64_t chunk, uint64_t start, uint64_t end)
{
	const uint64_t top_field = arena + TOP_OFFSET, fast = chunk + 64 + 512,
		       top = fast + 64 + 2048;

	for (uint64_t bin = top_field + 16; bin < top_field + 2048; bin += 16)
		memcpy(at(bin), (const uint64_t[]){ bin - 16, bin - 16 }, 16);
	PUT(arena, 0, 0, fast);
	PUT(top_field, top, 0, chunk + 64, chunk + 64);
	PUT(top_field + 2064, next, 0, 1, end - start, end - start);
	PUT(chunk, 0, 64 + 1, VTABLE);
	PUT(chunk + 64, 0, 512 + 1);
	PUT(fast, 512, 32, (fast + 16) >> 12 ^ (fast + 32));
	PUT(fast + 32, 0, 32 + 1, (fast + 48) >> 12);
	PUT(fast + 64, 0, 2048 + 1);
	PUT(top, 0, end - top + 1);
}

static void build(void)
{
	const uint64_t thread = END - 2304;

	PUT(CONSTANTS, 0, CONSTANTS + 64, 0, 0, 0, 0, 0, 0, 0, CONSTANTS + 128);
	memcpy(at(CONSTANTS + 128), "7Session", sizeof("7Session"));
	PUT(DATA + 64, POOL - MAPPED, POOL - MAPPED, HEAP);
	add_arena(DATA + 256, SEGMENT + 48, HEAP, HEAP, MAPPED);
	PUT(SEGMENT, SEGMENT + 48, 0, SEGMENT_BYTES, SEGMENT_BYTES);
	add_arena(SEGMENT + 48, DATA + 256, SEGMENT + 2256, SEGMENT, SEGMENT + SEGMENT_BYTES);
	PUT(MAPPED, 0, POOL - MAPPED + 2);
	PUT(POOL, 10, 0, 0, 0, UINT64_C(1) << 32, UINT64_C(4064) << 32 | (48 + 11 * 32));
	PUT(DYNAMIC_LOADER, thread, thread);
	PUT(thread, DYNAMIC_LOADER, DYNAMIC_LOADER);
	PUT(thread + 976, STACK, END - STACK);
	sound = image;
}

static void damage(void)
{
	uint8_t *word = at(image.words[input__byte(&input) % image.word_count]);
	const uint8_t *other = at(image.words[input__byte(&input) % image.word_count]);
	const uint8_t how = input__byte(&input);
	uint64_t value;

	memcpy(&value, how % 3 ? word : other, sizeof(value));
	if (how % 3 == 1)
		value += (uint64_t)((int8_t)input__byte(&input) * (how & 4 ? 16 : 1));
	if (how % 3 == 2)
		value = input__word(&input);
	memcpy(word, &value, sizeof(value));
}

static void read_pages(struct memory_source *source, const struct region *region, uint64_t address,
		       size_t count, void *pages, bool *is_read)
{
	const uint8_t fate = input__byte(&input);

	(void)source, (void)region;
	if (fate % 8 == 1)
		damage();
	memcpy(pages, at(address), count * MEMORY_PAGE);
	memset(is_read, fate % 32 != 2, count);
}

static void check_sound(const struct host_split *split, const struct chunk_groups *groups)
{
	const uint64_t in_use = 2 * (64 + 2048) + 2256;

	assert(split->glibc.arena_count == 2 && split->stack_count == 1);
	assert(split->parts[HOST_HOLES] == MAPPED - HEAP + SEGMENT_BYTES - in_use);
	assert(split->parts[HOST_HEAP] == in_use + POOL - MAPPED);
	assert(split->parts[HOST_PYTHON] == 48 + 10 * 32 && !split->parts[HOST_MAPPINGS]);
	assert(groups->count == 3 && !strcmp(groups->items[2].type, "Session"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static char libc[] = "/libc.so.6", loader[] = "/ld-linux.so", none[] = "";
	static const struct region regions[] = {
		{ CONSTANTS, DATA, 0, 1, REGION_FILE, .path = libc },
		{ DATA, DYNAMIC_LOADER, MEMORY_PAGE, 1, REGION_FILE, true, .path = libc },
		{ DYNAMIC_LOADER, HEAP, 0, 2, REGION_FILE, true, .path = loader },
		{ HEAP, END, 0, 0, REGION_HEAP, true, .path = none },
		{ SEGMENT, SEGMENT + SEGMENT_BYTES, 0, 0, REGION_HEAP, true, .path = none },
	};
	struct memory_source source = { regions, ARRAY_SIZE(regions), .read = read_pages };
	struct host_split split = { .memory = memory__new(&source, NULL) };
	struct memory_range blocks[4];
	struct inspection inspection = { .python_blocks = blocks };
	struct chunk_groups groups;
	uint64_t left = sizeof(image.bytes);

	if (!sound.word_count)
		build();
	image = sound;
	input = (struct input){ data, size };
	for (int count = input__byte(&input) % MAX_DAMAGE; count; count--)
		damage();
	inspection.python_block_count = input__byte(&input) % ARRAY_SIZE(blocks);
	for (size_t i = 0; i < inspection.python_block_count; i++) {
		blocks[i].address = HEAP + input__byte(&input) * UINT64_C(136);
		blocks[i].bytes = input__word(&input);
	}
	for (size_t i = 0; i < ARRAY_SIZE(regions); i++)
		page_set__extend(&split.unseen, regions[i].start, regions[i].end);
	page_set__add(&split.unseen, 0, UINT64_MAX);
	page_set__copy(&split.untaken, &split.unseen);

	host_split__read(&split, &inspection);
	host_split__give(&split, 0, SEGMENT + SEGMENT_BYTES, HOST_MAPPINGS);
	census__compare(&split.census, NULL, split.memory, &groups);
	/* However wrong the heap is, each byte is in exactly one part. */
	for (enum host_part part = 0; part < HOST_PART_COUNT; part++) {
		assert(split.parts[part] <= left);
		left -= split.parts[part];
	}
	assert(!left);
	/* libFuzzer begins with no input, which shows that the readers get through the image. */
	if (!size)
		check_sound(&split, &groups);
	chunk_groups__clear(&groups);
	host_split__clear(&split);
	memory__free(split.memory);
	return 0;
}
