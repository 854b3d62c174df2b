#include "inspect/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

#define CACHE_WAYS 4
#define CACHE_SETS 2304 /* 36 MiB in all */
#define SCAN_PAGES 64
#define MIN_SKIP_BYTES (4 * MEMORY_PAGE)
/* glibc aligns each heap of its other arenas to this. */
#define ARENA_ALIGNMENT (UINT64_C(64) << 20)
/* Only sanitizers reserve more, for their shadow. Merely asking about its pages takes seconds. */
#define MAX_SCANNED_REGION (UINT64_C(1) << 40)

struct cached_page {
	uint64_t number; /* 0 for none: the first page is never mapped */
	uint8_t *bytes;
	uint32_t read_at;
	bool is_read;
};

struct range {
	uint64_t start, end;
};

struct memory {
	struct memory_source *source;
	const atomic_bool *cancel;
	struct cached_page sets[CACHE_SETS][CACHE_WAYS]; /* each with the latest used first */
	/* A count of renewals serves as a clock. A page that was read before `oldest` is stale. */
	uint32_t now, oldest, forgotten_at;
	/* For each region, a binary heap of `count` ranges with the lowest start on top. Those that
	 * a scan has passed follow, up to `total`.
	 */
	struct skips {
		struct range *ranges;
		size_t count, total;
	} * skips;
	uint64_t top; /* of the highest heap or stack */
	struct memory_counts counts;
};

struct memory *memory__new(struct memory_source *source, const atomic_bool *cancel)
{
	struct memory *memory = xcalloc(1, sizeof(*memory));

	memory->source = source;
	memory->cancel = cancel;
	for (size_t i = 0; i < source->region_count; i++)
		if (source->regions[i].kind == REGION_HEAP)
			memory->top = source->regions[i].end;
	memory->skips = xcalloc(source->region_count, sizeof(*memory->skips));
	return memory;
}

void memory__free(struct memory *memory)
{
	if (!memory)
		return;
	for (size_t set = 0; set < CACHE_SETS; set++)
		for (size_t way = 0; way < CACHE_WAYS; way++)
			free(memory->sets[set][way].bytes);
	for (size_t i = 0; i < memory->source->region_count; i++)
		free(memory->skips[i].ranges);
	free(memory->skips);
	if (memory->source->close)
		memory->source->close(memory->source);
	free(memory);
}

bool memory__is_cancelled(const struct memory *memory)
{
	return memory->cancel && atomic_load_explicit(memory->cancel, memory_order_relaxed);
}

bool memory__is_gone(const struct memory *memory)
{
	return memory->source->is_gone;
}

const struct region *memory__regions(const struct memory *memory, size_t *count)
{
	*count = memory->source->region_count;
	return memory->source->regions;
}

const struct region *memory__region(const struct memory *memory, uint64_t address)
{
	size_t low = 0, high = memory->source->region_count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;
		const struct region *region = &memory->source->regions[middle];

		if (address < region->start)
			high = middle;
		else if (address >= region->end)
			low = middle + 1;
		else
			return region;
	}
	return NULL;
}

bool memory__is_mapped(struct memory *memory, uint64_t address)
{
	struct memory_source *source = memory->source;

	return memory__region(memory, address) ||
	       (source->is_newly_mapped && source->is_newly_mapped(source, address));
}

const struct region *memory__find_file(const struct memory *memory, const char *prefix)
{
	for (size_t i = 0; i < memory->source->region_count; i++) {
		const struct region *region = &memory->source->regions[i];

		if (region->kind == REGION_FILE && !region->offset &&
		    !strncmp(basename(region->path), prefix, strlen(prefix)))
			return region;
	}
	return NULL;
}

int memory__symbols(struct memory *memory, const struct region *file, const char *const *names,
		    size_t count, uint64_t *addresses)
{
	memset(addresses, 0, count * sizeof(*addresses));
	if (!memory->source->symbols)
		return -ENOENT;
	return memory->source->symbols(memory->source, file, names, count, addresses);
}

/* Heaps grow into gaps, and into ranges that were only reserved. */
static bool may_be_new_heap(const struct memory *memory, const struct region *region,
			    uint64_t address)
{
	const struct memory_source *source = memory->source;

	if (region)
		return source->can_grow && region->kind == REGION_OTHER && !region->inode &&
		       !region->path[0];
	return source->can_grow && address > source->regions[0].start && address < memory->top;
}

/* Makes the page the first of its set. False if it is in no mapping that may be read. */
static __attribute__((noinline)) bool bring_forward(struct memory *memory, struct cached_page *set,
						    uint64_t number)
{
	struct cached_page page;
	size_t way = 0;

	while (way < CACHE_WAYS - 1 && set[way].number != number)
		way++;
	page = set[way];
	if (page.number != number || page.read_at < memory->oldest) {
		const struct region *region = memory__region(memory, number * MEMORY_PAGE);

		if (!region || (region->kind != REGION_HEAP && region->kind != REGION_FILE)) {
			if (!may_be_new_heap(memory, region, number * MEMORY_PAGE))
				return false;
			region = NULL;
		}
		page.number = number;
		page.read_at = memory->now;
		page.bytes = page.bytes ?: xreallocarray(NULL, 1, MEMORY_PAGE);
		memory->source->read(memory->source, region, number * MEMORY_PAGE, 1, page.bytes,
				     &page.is_read);
	}
	memmove(set + 1, set, way * sizeof(*set));
	set[0] = page;
	return true;
}

static inline const void *peek(struct memory *memory, uint64_t address)
{
	uint64_t number = address / MEMORY_PAGE;
	struct cached_page *set = memory->sets[number % CACHE_SETS];

	if (!number || memory__is_cancelled(memory))
		return NULL;
	if ((set->number != number || set->read_at < memory->oldest) &&
	    !bring_forward(memory, set, number))
		return NULL;
	return set->is_read ? set->bytes + address % MEMORY_PAGE : NULL;
}

const void *memory__peek(struct memory *memory, uint64_t address)
{
	return peek(memory, address);
}

bool memory__read(struct memory *memory, uint64_t address, void *buffer, size_t size)
{
	for (size_t done = 0, part; done < size; done += part) {
		const void *bytes = peek(memory, address + done);

		if (!bytes) {
			memset(buffer, 0, size);
			return false;
		}
		part = MEMORY_PAGE - (address + done) % MEMORY_PAGE;
		part = part < size - done ? part : size - done;
		memcpy((char *)buffer + done, bytes, part);
	}
	return true;
}

uint64_t memory__u64(struct memory *memory, uint64_t address)
{
	const void *bytes = address % 8 ? NULL : peek(memory, address);
	uint64_t value;

	if (address % 8 == 0)
		return bytes ? *(const uint64_t *)bytes : 0;
	memory__read(memory, address, &value, sizeof(value));
	return value;
}

uint32_t memory__u32(struct memory *memory, uint64_t address)
{
	uint32_t value;

	memory__read(memory, address, &value, sizeof(value));
	return value;
}

uint8_t memory__u8(struct memory *memory, uint64_t address)
{
	const uint8_t *byte = peek(memory, address);

	return byte ? *byte : 0;
}

bool memory__text(struct memory *memory, uint64_t address, char *text, size_t size)
{
	for (size_t i = 0; i < size && memory__read(memory, address + i, &text[i], 1); i++)
		if (!text[i])
			return true;
	memset(text, 0, size);
	return false;
}

void memory__forget(struct memory *memory)
{
	memory->forgotten_at = memory->oldest = ++memory->now;
}

void memory__renew(struct memory *memory)
{
	memory->oldest = ++memory->now;
}

void memory__relax(struct memory *memory)
{
	memory->oldest = memory->forgotten_at;
}

/* Takes the first range after the heap into it. */
static void sift_skip(struct skips *skips)
{
	size_t at = skips->count++;
	const struct range range = skips->ranges[at];

	for (; at && skips->ranges[(at - 1) / 2].start > range.start; at = (at - 1) / 2)
		skips->ranges[at] = skips->ranges[(at - 1) / 2];
	skips->ranges[at] = range;
}

static void push_skip(struct skips *skips, struct range range)
{
	skips->ranges = array_grow(skips->ranges, skips->total, sizeof(range));
	skips->ranges[skips->total] = range;
	skips->ranges[skips->total++] = skips->ranges[skips->count];
	skips->ranges[skips->count] = range;
	sift_skip(skips);
}

static struct range pop_skip(struct skips *skips)
{
	struct range *ranges = skips->ranges, top = ranges[0], last = ranges[--skips->count];
	size_t at = 0;

	for (size_t child; (child = 2 * at + 1) < skips->count; at = child) {
		child += child + 1 < skips->count && ranges[child + 1].start < ranges[child].start;
		if (ranges[child].start >= last.start)
			break;
		ranges[at] = ranges[child];
	}
	ranges[at] = last;
	ranges[skips->count] = top;
	return top;
}

void memory__skip(struct memory *memory, uint64_t address, uint64_t size)
{
	const struct region *regions = memory->source->regions;
	const struct region *region = memory__region(memory, address);
	const uint64_t mask = ~(uint64_t)(MEMORY_PAGE - 1);
	struct range range = { (address + MEMORY_PAGE - 1) & mask, (address + size) & mask };

	if (!region || size < MIN_SKIP_BYTES)
		return;
	/* Advice about huge pages splits a buffer's mapping. */
	for (; region < regions + memory->source->region_count && region->start < range.end;
	     region++)
		if (region->kind == REGION_HEAP)
			push_skip(&memory->skips[region - regions], range);
}

struct scan {
	struct memory *memory;
	memory_visitor *visit;
	void *context;
	uint64_t *words;
};

static void scan_pages(const struct scan *scan, const struct region *region, struct range range)
{
	const size_t count = (range.end - range.start) / MEMORY_PAGE, page_words = MEMORY_PAGE / 8;
	struct memory *memory = scan->memory;
	bool is_read[SCAN_PAGES];

	memory->source->read(memory->source, region, range.start, count, scan->words, is_read);
	for (size_t first = 0, after; first < count; first = after) {
		for (after = first; after < count && is_read[after] == is_read[first];)
			after++;
		if (!is_read[first]) {
			memory->counts.unread_bytes += (after - first) * MEMORY_PAGE;
			continue;
		}
		memory->counts.scanned_bytes += (after - first) * MEMORY_PAGE;
		scan->visit(scan->context, range.start + first * MEMORY_PAGE,
			    scan->words + first * page_words, (after - first) * page_words);
	}
}

static void scan_region(const struct scan *scan, const struct region *region)
{
	struct memory *memory = scan->memory;
	struct memory_source *source = memory->source;
	struct skips *skips = &memory->skips[region - source->regions];
	struct range next = { region->start, region->end };
	/* A buffer often follows a buffer, and its first page may tell where it ends. */
	uint64_t stride = MEMORY_PAGE;

	while (skips->count < skips->total)
		sift_skip(skips);
	for (; next.start < region->end && !memory__is_cancelled(memory); next.start = next.end) {
		if (skips->count && skips->ranges[0].start <= next.start) {
			uint64_t end = pop_skip(skips).end;

			end = end < region->end ? end : region->end;
			next.end = end > next.start ? end : next.start;
			memory->counts.skipped_bytes += next.end - next.start;
			stride = MEMORY_PAGE;
			continue;
		}
		next.end = region->end;
		if (skips->count && skips->ranges[0].start < next.end)
			next.end = skips->ranges[0].start;
		if (source->find_used)
			source->find_used(source, &next.start, &next.end);
		if (next.end - next.start > stride)
			next.end = next.start + stride;
		stride *= stride < (uint64_t)SCAN_PAGES * MEMORY_PAGE ? 2 : 1;
		if (next.end > next.start)
			scan_pages(scan, region, next);
	}
}

static bool is_malloc_heap(const struct region *region)
{
	return !strcmp(region->path, "[heap]") || (region->start % ARENA_ALIGNMENT == 0 &&
						   region->end - region->start <= ARENA_ALIGNMENT);
}

void memory__scan(struct memory *memory, memory_visitor *visit, void *context)
{
	const struct scan scan = { memory, visit, context, xcalloc(SCAN_PAGES, MEMORY_PAGE) };

	memory->counts = (struct memory_counts){ 0 };
	for (int pass = 0; pass < 2; pass++) {
		for (size_t i = 0; i < memory->source->region_count; i++) {
			const struct region *region = &memory->source->regions[i];

			if (region->kind == REGION_HEAP && is_malloc_heap(region) == !pass &&
			    region->end - region->start <= MAX_SCANNED_REGION)
				scan_region(&scan, region);
		}
	}
	free(scan.words);
}

struct memory_counts memory__counts(const struct memory *memory)
{
	return memory->counts;
}
