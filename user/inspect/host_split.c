#include "inspect/host_split.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "inspect/host_stacks.h"
#include "util/containers.h"
#include "util/mem.h"

#define TOP_OF_MEMORY (UINT64_C(1) << 56)
/* Python's arenas are at least four times this, so a look at every such step finds each. */
#define SEARCH_STEP (UINT64_C(64) << 10)
#define MAX_PAGES_SEARCHED 65536

/* The head of one of pymalloc's pools, from CPython's obmalloc. */
struct pool_header {
	uint64_t count, free_block, next, previous;
	uint32_t arena, size_class, next_offset, max_next_offset;
};

#define POOL_SIZE_CLASSES 32
#define SMALL_POOL 4096 /* up to 3.9 */
#define LARGE_POOL 16384

struct host_claim {
	uint64_t start, end;
	enum host_part part;
};

static void add_claim(struct host_split *split, uint64_t address, uint64_t bytes,
		      enum host_part part)
{
	if (!bytes || address >= TOP_OF_MEMORY || bytes >= TOP_OF_MEMORY)
		return;
	split->claims = array_grow(split->claims, split->claim_count, sizeof(*split->claims));
	split->claims[split->claim_count++] = (struct host_claim){ address, address + bytes, part };
}

static int compare_claims(const void *left, const void *right)
{
	const struct host_claim *a = left, *b = right;

	return ORDER(a->start, b->start) ?: ORDER(a->part, b->part);
}

static void take_claims(struct host_split *split, const struct inspection *inspection)
{
	size_t count = 0;
	uint64_t end = 0;

	for (size_t i = 0; i < inspection->buffer_count; i++)
		if (inspection->rows[inspection->buffers[i].row].device.type == HELD_ON_HOST)
			add_claim(split, inspection->buffers[i].address,
				  inspection->buffers[i].bytes, HOST_TENSORS);
	for (size_t i = 0; i < inspection->python_block_count; i++)
		add_claim(split, inspection->python_blocks[i].address,
			  inspection->python_blocks[i].bytes, HOST_PYTHON);
	if (split->claim_count)
		qsort(split->claims, split->claim_count, sizeof(*split->claims), compare_claims);
	for (size_t i = 0; i < split->claim_count; i++) {
		struct host_claim claim = split->claims[i];

		if (claim.end <= end)
			continue;
		claim.start = MAX(claim.start, end);
		end = claim.end;
		split->parts[claim.part] += page_set__bytes(&split->untaken, claim.start, end);
		split->claims[count++] = claim;
	}
	split->claim_count = count;
}

/* The place of the first claim that ends after @address. */
static size_t claim_after(const struct host_split *split, uint64_t address)
{
	size_t low = 0, high = split->claim_count;

	while (low < high) {
		const size_t middle = low + (high - low) / 2;

		if (split->claims[middle].end <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static uint64_t unclaimed_bytes(const struct host_split *split, uint64_t start, uint64_t end)
{
	uint64_t bytes = page_set__bytes(&split->untaken, start, end);

	for (size_t i = claim_after(split, start);
	     bytes && i < split->claim_count && split->claims[i].start < end; i++)
		bytes -= page_set__bytes(&split->untaken, MAX(split->claims[i].start, start),
					 MIN(split->claims[i].end, end));
	return bytes;
}

static uint64_t take_pages(struct host_split *split, uint64_t start, uint64_t end)
{
	const uint64_t bytes =
		unclaimed_bytes(split, page_start(start), page_start(end + MEMORY_PAGE - 1));

	page_set__remove(&split->untaken, start, end);
	page_set__remove(&split->unseen, start, end);
	return bytes;
}

void host_split__give(struct host_split *split, uint64_t start, uint64_t end, enum host_part part)
{
	split->parts[part] += take_pages(split, start, end);
}

static void take_stack(void *context, uint64_t start, uint64_t end)
{
	struct host_split *split = context;

	split->stack_count += page_set__next(&split->unseen, start, end) < end;
	host_split__give(split, start, end, HOST_STACKS);
}

/* A chunk that holds a buffer, or one of Python's objects, has a better name than its size. */
static void count_chunk(struct host_split *split, uint64_t chunk, uint64_t size, bool is_mapped)
{
	const size_t i = claim_after(split, chunk + CHUNK_HEADER);

	if (i == split->claim_count || split->claims[i].start >= chunk + size)
		census__add(&split->census, split->memory, chunk, size, is_mapped);
}

/* The pages stay untaken until the walk is over, since chunks share them. */
static void visit_chunk(void *context, uint64_t chunk, uint64_t size, enum chunk_state state)
{
	struct host_split *split = context;

	if (state == CHUNK_IN_USE)
		count_chunk(split, chunk, size, false);
	else
		split->parts[state == CHUNK_FREE ? HOST_HOLES : HOST_UNEXPLAINED] +=
			unclaimed_bytes(split, chunk, chunk + size);
}

static void take_arenas(struct host_split *split)
{
	uint64_t bytes = 0;

	glibc_heap__walk(&split->glibc, visit_chunk, split);
	for (size_t i = 0; i < split->glibc.segment_count; i++)
		bytes += take_pages(split, split->glibc.segments[i].start,
				    split->glibc.segments[i].end);
	split->parts[HOST_HEAP] +=
		bytes - split->parts[HOST_HOLES] - split->parts[HOST_UNEXPLAINED];
}

/* Each of these two returns the size of what it took, or 0. */
static uint64_t take_mapped_chunk(struct host_split *split, uint64_t page, uint64_t *found_bytes)
{
	const uint64_t size = split->has_glibc && page_set__has(&split->unseen, page) ?
				      glibc_heap__mapped_chunk(split->memory, page) :
				      0;

	if (size) {
		count_chunk(split, page, size, true);
		host_split__give(split, page, page + size, HOST_HEAP);
		*found_bytes += size;
	}
	return size;
}

static uint64_t take_pool(struct host_split *split, uint64_t page)
{
	struct pool_header pool;
	uint64_t block, size, bytes, used;

	if (!page_set__has(&split->unseen, page) ||
	    !memory__read(split->memory, page, &pool, sizeof(pool)) ||
	    pool.size_class >= POOL_SIZE_CLASSES)
		return 0;
	block = 16 * (pool.size_class + UINT64_C(1));
	size = pool.max_next_offset + block;
	used = (uint32_t)pool.count * block + sizeof(pool);
	if ((size != SMALL_POOL && size != LARGE_POOL) || page % size || used > size ||
	    pool.next_offset > size || pool.next_offset < sizeof(pool) ||
	    (pool.next_offset - sizeof(pool)) % block)
		return 0;
	bytes = take_pages(split, page, page + size);
	split->parts[HOST_PYTHON] += MIN(bytes, used);
	split->parts[HOST_PYTHON_FREE] += bytes - MIN(bytes, used);
	return size;
}

/* The next page that may start with a header: the insides of buffers do not. */
static uint64_t next_to_search(const struct host_split *split, uint64_t at)
{
	while ((at = page_set__next(&split->unseen, at, TOP_OF_MEMORY)) < TOP_OF_MEMORY) {
		const size_t i = claim_after(split, at);

		if (i == split->claim_count || split->claims[i].start > at)
			break;
		at = split->claims[i].end;
	}
	return memory__is_cancelled(split->memory) ? TOP_OF_MEMORY : at;
}

static bool misses_chunks(const struct host_split *split, uint64_t found_bytes)
{
	return split->glibc.knows_mapped ? found_bytes < split->glibc.mapped_bytes : found_bytes;
}

/* The kernel joins neighbouring mappings into one, so chunks and pools can start at any page. Most
 * follow each other, or hold a buffer. Only if glibc counts more is every page looked at.
 */
static void search_mappings(struct host_split *split)
{
	uint64_t found = 0, at, size;

	for (size_t i = 0; i < split->claim_count; i++)
		take_mapped_chunk(split, page_start(split->claims[i].start - CHUNK_HEADER), &found);
	for (at = 0; (at = next_to_search(split, at)) < TOP_OF_MEMORY; at += size) {
		size = take_pool(split, at);
		for (uint64_t before = at - size; size && take_pool(split, before);)
			before -= size;
		size = size					    ?:
			       take_mapped_chunk(split, at, &found) ?:
								      SEARCH_STEP - at % SEARCH_STEP;
	}
	at = 0;
	for (int left = MAX_PAGES_SEARCHED;
	     misses_chunks(split, found) && (at = next_to_search(split, at)) < TOP_OF_MEMORY;
	     at += MEMORY_PAGE) {
		if (!take_mapped_chunk(split, at, &found) && !--left) {
			split->doubtful_bytes += MAX(split->glibc.mapped_bytes, found) - found;
			break;
		}
	}
	if (!split->glibc.knows_mapped)
		split->glibc.mapped_bytes = found;
}

static void take_by_name(struct host_split *split)
{
	size_t count;
	const struct region *regions = memory__regions(split->memory, &count);

	for (const struct region *region = regions; region < regions + count; region++) {
		if (region->inode)
			host_split__give(split, region->start, region->end, HOST_FILES);
		else if (!strcmp(region->path, "[stack]"))
			take_stack(split, region->start, region->end);
	}
}

void host_split__read(struct host_split *split, const struct inspection *inspection)
{
	take_claims(split, inspection);
	take_by_name(split);
	thread_stacks__visit(split->memory, take_stack, split);
	split->has_glibc = glibc_heap__find(&split->glibc, split->memory);
	split->doubtful_bytes = split->glibc.lost_bytes;
	/* Mappings come and go, so they are searched before the long walk. */
	for (size_t i = 0; i < split->glibc.segment_count; i++)
		page_set__remove(&split->unseen, split->glibc.segments[i].start,
				 split->glibc.segments[i].end);
	search_mappings(split);
	take_arenas(split);
}

void host_split__clear(struct host_split *split)
{
	page_set__clear(&split->unseen);
	page_set__clear(&split->untaken);
	glibc_heap__clear(&split->glibc);
	census__clear(&split->census);
	free(split->claims);
}
