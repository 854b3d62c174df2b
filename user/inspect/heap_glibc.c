/* The layouts are those of glibc's malloc/malloc.c and malloc/arena.c on 64-bit CPUs. */
#include "inspect/heap_glibc.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "inspect/address_set.h"
#include "inspect/page_set.h"
#include "util/mem.h"

/* struct malloc_state, counted from its `top`. What comes before that has changed: fast bins came
 * first until 2.42, with one more word from 2.27.
 */
#define ARENA_BINS 16
#define ARENA_NEXT 2064
#define ARENA_THREADS 2080
#define ARENA_SYSTEM 2088
#define ARENA_MAX_SYSTEM 2096
#define ARENA_END 2104
#define BIN_COUNT 127
#define FAST_BIN_COUNT 10
#define ARENA_FLAGS 4 /* from its start */
#define FLAG_SCATTERED 2

/* heap_info, which starts each segment of the other arenas. */
#define SEGMENT_ALIGNMENT (UINT64_C(64) << 20)
#define SEGMENT_PREVIOUS 8
#define SEGMENT_SIZE 16
#define SEGMENT_FENCE 32 /* what closes a full one */

#define CHUNK_SIZE 8
#define PREVIOUS_IN_USE 1
#define IS_MAPPED 2
#define SIZE_FLAGS UINT64_C(7)
#define MIN_CHUNK 32

#define MAX_ARENAS 8192
#define MAX_SEGMENTS 16384
#define MAX_FAST_CHUNKS (1U << 24)
#define MAX_DATA_BYTES (UINT64_C(4) << 20)
/* After a change under the walk, it goes on where this many chunks follow each other. */
#define CHUNKS_TO_RESUME 4

static uint64_t align_chunk(uint64_t address)
{
	return (address + 15) & ~UINT64_C(15);
}

static bool is_heap(const struct memory *memory, uint64_t address)
{
	const struct region *region = memory__region(memory, address);

	return region && region->kind == REGION_HEAP;
}

/* An empty bin points to itself, and a full one to chunks. Before the first call, all is zero. */
static bool looks_like_arena(struct memory *memory, uint64_t top_field)
{
	const uint64_t top = memory__u64(memory, top_field);
	const uint64_t system = memory__u64(memory, top_field + ARENA_SYSTEM);
	unsigned int empty = 0;

	if (system > memory__u64(memory, top_field + ARENA_MAX_SYSTEM) + SEGMENT_ALIGNMENT)
		return false;
	for (uint64_t i = 0; i < BIN_COUNT; i++) {
		const uint64_t bin = top_field + ARENA_BINS + 16 * i;
		const uint64_t first = memory__u64(memory, bin),
			       last = memory__u64(memory, bin + 8);

		if (top ? !first || !last || first % 8 || last % 8 : first || last)
			return false;
		empty += first == bin - CHUNK_HEADER && last == first;
	}
	/* No size belongs in the last bin. */
	return top ? empty : !system && memory__u64(memory, top_field + ARENA_THREADS) <= 1;
}

/* The arenas form a ring, and all but the main one follow the header of their first segment. */
static bool read_ring(struct glibc_heap *heap, uint64_t main_top, uint64_t top_offset)
{
	struct memory *memory = heap->memory;
	uint64_t arena = main_top - top_offset;

	heap->arena_count = 0;
	heap->top_offset = top_offset;
	do {
		const uint64_t top_field = arena + top_offset;

		if (!looks_like_arena(memory, top_field))
			return false;
		heap->arenas = array_grow(heap->arenas, heap->arena_count, sizeof(*heap->arenas));
		heap->arenas[heap->arena_count++] = (struct glibc_arena){
			top_field, .system_bytes = memory__u64(memory, top_field + ARENA_SYSTEM)
		};
		arena = memory__u64(memory, top_field + ARENA_NEXT);
		if (arena + top_offset == main_top)
			return true;
	} while (heap->arena_count < MAX_ARENAS &&
		 memory__u64(memory, arena & -SEGMENT_ALIGNMENT) == arena && arena);
	return false;
}

static bool is_main_arena(struct glibc_heap *heap, uint64_t top_field)
{
	static const uint64_t top_offsets[] = { 96, 88, 8 };
	const uint64_t next = memory__u64(heap->memory, top_field + ARENA_NEXT);
	const bool leads_on = next > SEGMENT_ALIGNMENT && next % SEGMENT_ALIGNMENT < 64;

	for (size_t i = 0; i < ARRAY_SIZE(top_offsets); i++)
		if ((leads_on || next + top_offsets[i] == top_field) &&
		    read_ring(heap, top_field, top_offsets[i]))
			return true;
	heap->arena_count = 0;
	return false;
}

/* `mmapped_mem` and its maximum come before `sbrk_base`. Up to 2.23 an unused word lies between. */
static uint64_t mapped_field(struct memory *memory, uint64_t base_field)
{
	const bool has_gap =
		!memory__u64(memory, base_field - 8) && memory__u64(memory, base_field - 16);

	return base_field - (has_gap ? 24 : 16);
}

static bool is_parameters(const struct glibc_heap *heap, uint64_t field, uint64_t base)
{
	struct memory *memory = heap->memory;
	const uint64_t bytes = memory__u64(memory, mapped_field(memory, field));
	const uint64_t max_bytes = memory__u64(memory, mapped_field(memory, field) + 8);

	return (bytes | max_bytes) % MEMORY_PAGE == 0 && bytes <= max_bytes &&
	       field - heap->arenas->top_field >= ARENA_END && is_heap(memory, base) &&
	       !memory__u64(memory, align_chunk(base)) &&
	       memory__u64(memory, align_chunk(base) + CHUNK_SIZE) % 16 == PREVIOUS_IN_USE;
}

/* Returns where the main arena starts, or 0. Of the pointers to it, that is the lowest. */
static uint64_t read_parameters(struct glibc_heap *heap, const struct region *data)
{
	struct memory *memory = heap->memory;
	uint64_t lowest = 0;

	for (uint64_t field = data->start; field < data->end; field += 8) {
		const uint64_t base = memory__u64(memory, field);

		if (!base || (lowest && base > lowest) || !is_parameters(heap, field, base))
			continue;
		lowest = base;
		heap->knows_mapped = true;
		heap->mapped_bytes = memory__u64(memory, mapped_field(memory, field));
	}
	return lowest;
}

/* Where the writable mappings that follow each other from @start end, or @end if that is sooner. */
static uint64_t mapped_end(const struct memory *memory, uint64_t start, uint64_t end)
{
	while (start < end && is_heap(memory, start))
		start = memory__region(memory, start)->end;
	return MIN(start, end);
}

static bool add_segment(struct glibc_heap *heap, struct glibc_segment segment)
{
	segment.end = mapped_end(heap->memory, segment.start, segment.end);
	if (segment.end < segment.first_chunk + MIN_CHUNK || heap->segment_count == MAX_SEGMENTS)
		return false;
	for (size_t i = 0; i < heap->segment_count; i++)
		if (segment.start < heap->segments[i].end && heap->segments[i].start < segment.end)
			return false;
	heap->segments = array_grow(heap->segments, heap->segment_count, sizeof(segment));
	heap->segments[heap->segment_count++] = segment;
	return true;
}

/* If brk() has failed, the main arena goes on in mappings that nothing lists. */
static void find_main_segment(struct glibc_heap *heap, uint64_t base)
{
	const struct glibc_arena *arena = heap->arenas;
	const uint32_t flags =
		memory__u32(heap->memory, arena->top_field - heap->top_offset + ARENA_FLAGS);
	const uint64_t end = base + MIN(arena->system_bytes, UINT64_MAX / 2);
	const bool is_scattered = flags & FLAG_SCATTERED;

	if (base)
		add_segment(heap, (struct glibc_segment){ base, end, align_chunk(base),
							  .has_top = !is_scattered });
	if (is_scattered || !heap->segment_count)
		heap->lost_bytes += arena->system_bytes -
				    (heap->segment_count ? heap->segments->end - base : 0);
}

static void find_segments(struct glibc_heap *heap, size_t index)
{
	struct memory *memory = heap->memory;
	const uint64_t top_field = heap->arenas[index].top_field;
	const uint64_t arena = top_field - heap->top_offset;
	const uint64_t newest = memory__u64(memory, top_field) & -SEGMENT_ALIGNMENT;
	uint64_t found = 0;

	for (uint64_t start = newest; memory__u64(memory, start) == arena;
	     start = memory__u64(memory, start + SEGMENT_PREVIOUS)) {
		const uint64_t size = memory__u64(memory, start + SEGMENT_SIZE);
		const uint64_t first = start == (arena & -SEGMENT_ALIGNMENT) ?
					       top_field + ARENA_END :
					       start + arena % SEGMENT_ALIGNMENT;

		if (start % SEGMENT_ALIGNMENT || size > SEGMENT_ALIGNMENT ||
		    !add_segment(heap,
				 (struct glibc_segment){ start, start + size, align_chunk(first),
							 index, start == newest }))
			break;
		found += size;
	}
	heap->lost_bytes +=
		heap->arenas[index].system_bytes - MIN(found, heap->arenas[index].system_bytes);
}

static bool find_in(struct glibc_heap *heap, const struct region *data)
{
	for (uint64_t at = data->start; at + ARENA_END <= data->end; at += 8) {
		if (!is_main_arena(heap, at))
			continue;
		find_main_segment(heap, read_parameters(heap, data));
		for (size_t i = 1; i < heap->arena_count; i++)
			find_segments(heap, i);
		return true;
	}
	return false;
}

bool glibc_heap__find(struct glibc_heap *heap, struct memory *memory)
{
	size_t count;
	const struct region *regions = memory__regions(memory, &count);
	/* The program itself has it if it is linked statically. */
	const struct region *file = memory__find_file(memory, "libc.so")	 ?:
					    memory__find_file(memory, "libc-2.") ?:
					    memory__find_file(memory, "");

	*heap = (struct glibc_heap){ .memory = memory };
	for (const struct region *data = file; data && data < regions + count; data++)
		if (data->kind == REGION_FILE && data->inode == file->inode && data->is_writable &&
		    data->end - data->start <= MAX_DATA_BYTES && find_in(heap, data))
			return true;
	return false;
}

void glibc_heap__clear(struct glibc_heap *heap)
{
	free(heap->arenas);
	free(heap->segments);
	*heap = (struct glibc_heap){ 0 };
}

struct walk {
	struct memory *memory;
	struct glibc_arena *arena;
	struct address_set fast; /* free chunks that look as if they were in use */
	unsigned int fast_left;
	uint64_t last; /* the top chunk, or the fence */
	uint64_t end;
	chunk_visitor *visit;
	void *context;
};

static uint64_t size_at(struct memory *memory, uint64_t chunk)
{
	return memory__u64(memory, chunk + CHUNK_SIZE) & ~SIZE_FLAGS;
}

/* From 2.32, a link is mixed with its own address. The last one then holds just that. */
static void read_fast_bins(struct walk *walk)
{
	struct memory *memory = walk->memory;

	for (uint64_t i = 0; i < FAST_BIN_COUNT; i++) {
		const uint64_t size = MIN_CHUNK + 16 * i;
		uint64_t chunk =
			memory__u64(memory, walk->arena->top_field - 8 * (FAST_BIN_COUNT - i));

		while (chunk && chunk % 16 == 0 && size_at(memory, chunk) == size &&
		       walk->fast_left && address_set__add(&walk->fast, chunk)) {
			const uint64_t link = memory__u64(memory, chunk + CHUNK_HEADER);
			const uint64_t revealed = link ^ (chunk + CHUNK_HEADER) >> 12;

			chunk = !revealed || (link && size_at(memory, revealed) == size) ?
					revealed :
					link;
			walk->fast_left--;
		}
	}
}

static bool is_size(uint64_t word, uint64_t room)
{
	return !(word & (IS_MAPPED | 8)) && word >= MIN_CHUNK && (word & ~SIZE_FLAGS) <= room;
}

/* 0 unless the header at @chunk agrees with the one after it. */
static uint64_t checked_size(const struct walk *walk, uint64_t chunk, bool *is_free)
{
	const uint64_t word = memory__u64(walk->memory, chunk + CHUNK_SIZE);
	const uint64_t size = word & ~SIZE_FLAGS, next = chunk + size;
	uint64_t next_word;

	if (!is_size(word, walk->end - chunk - CHUNK_HEADER))
		return 0;
	next_word = memory__u64(walk->memory, next + CHUNK_SIZE);
	*is_free = !(next_word & PREVIOUS_IN_USE);
	if (*is_free && memory__u64(walk->memory, next) != size)
		return 0;
	/* The top may have grown since the walk began. */
	return next == walk->last || next + SEGMENT_FENCE >= walk->end ||
			       is_size(next_word, UINT64_C(1) << 40) ?
		       size :
		       0;
}

static bool can_resume(const struct walk *walk, uint64_t chunk)
{
	bool is_free;

	for (int i = 0; i < CHUNKS_TO_RESUME && chunk != walk->last; i++) {
		const uint64_t size = chunk < walk->last ? checked_size(walk, chunk, &is_free) : 0;

		if (!size)
			return false;
		chunk += size;
	}
	return true;
}

static uint64_t resume_after(const struct walk *walk, uint64_t chunk)
{
	do {
		chunk = memory__peek(walk->memory, chunk) ? chunk + 16 :
							    page_start(chunk) + MEMORY_PAGE;
	} while (chunk < walk->last && !can_resume(walk, chunk));
	return MIN(chunk, walk->last);
}

static void tell(const struct walk *walk, uint64_t chunk, uint64_t size, enum chunk_state state)
{
	walk->arena->free_bytes += state == CHUNK_FREE ? size : 0;
	walk->arena->unread_bytes += state == CHUNK_UNREAD ? size : 0;
	walk->visit(walk->context, chunk, size, state);
}

static void find_last(struct walk *walk, const struct glibc_segment *segment)
{
	const uint64_t top = memory__u64(walk->memory, walk->arena->top_field);
	const bool is_inside = top >= segment->first_chunk && top < segment->end && top % 16 == 0;

	walk->end = segment->end & ~UINT64_C(15);
	walk->last = segment->has_top && is_inside ? top : walk->end - SEGMENT_FENCE;
}

static void walk_segment(struct walk *walk, const struct glibc_segment *segment)
{
	uint64_t chunk = segment->first_chunk, size;
	bool is_free = false;

	find_last(walk, segment);
	for (; chunk < walk->last && !memory__is_cancelled(walk->memory); chunk += size) {
		size = checked_size(walk, chunk, &is_free);
		if (!size) {
			/* Its two headers may have been read at different times. */
			memory__forget(walk->memory);
			find_last(walk, segment);
			size = checked_size(walk, chunk, &is_free);
		}
		if (chunk >= walk->last)
			break;
		if (size) {
			is_free |= size < MIN_CHUNK + 16 * FAST_BIN_COUNT &&
				   address_set__has(&walk->fast, chunk);
			tell(walk, chunk, size, is_free ? CHUNK_FREE : CHUNK_IN_USE);
		} else {
			size = resume_after(walk, chunk) - chunk;
			tell(walk, chunk, size, CHUNK_UNREAD);
		}
	}
	if (chunk + SEGMENT_FENCE <= walk->end && segment->has_top)
		tell(walk, chunk, walk->end - chunk, CHUNK_FREE);
}

void glibc_heap__walk(struct glibc_heap *heap, chunk_visitor *visit, void *context)
{
	struct walk walk = { heap->memory, .fast_left = MAX_FAST_CHUNKS, .visit = visit,
			     .context = context };

	for (size_t i = 0; i < heap->segment_count; i++) {
		struct glibc_arena *arena = &heap->arenas[heap->segments[i].arena];

		if (walk.arena != arena) {
			walk.arena = arena;
			address_set__clear(&walk.fast);
			if (heap->top_offset > 8 * FAST_BIN_COUNT)
				read_fast_bins(&walk);
		}
		walk_segment(&walk, &heap->segments[i]);
	}
	address_set__clear(&walk.fast);
}

/* From 2.43 the size leaves out one header. An aligned chunk starts further in, but the header that
 * was written first is still there.
 */
uint64_t glibc_heap__mapped_chunk(struct memory *memory, uint64_t page)
{
	const uint64_t word = memory__u64(memory, page + CHUNK_SIZE);
	const uint64_t size = page_start(word + CHUNK_HEADER);

	if (memory__u64(memory, page) || !size || size > UINT64_C(1) << 47 ||
	    (word != (size | IS_MAPPED) && word != ((size - CHUNK_HEADER) | IS_MAPPED)))
		return 0;
	return mapped_end(memory, page, page + size) == page + size ? size : 0;
}
