#include "inspect/page_set.h"

#include <stdlib.h>
#include <sys/param.h>

#include "util/mem.h"

/* The bits of one word that stand for a range of pages. */
struct slice {
	const struct page_span *span, *last;
	uint64_t at, end;
	uint64_t *word, mask;
	uint64_t base; /* the page of the word's first bit */
};

void page_set__extend(struct page_set *set, uint64_t start, uint64_t end)
{
	set->spans = array_grow(set->spans, set->count, sizeof(*set->spans));
	set->spans[set->count++] = (struct page_span){
		start, end, xcalloc((end - start) / MEMORY_PAGE / 64 + 1, sizeof(uint64_t))
	};
}

void page_set__clear(struct page_set *set)
{
	while (set->count)
		free(set->spans[--set->count].bits);
	free(set->spans);
	set->spans = NULL;
}

static struct slice slices_of(const struct page_set *set, uint64_t start, uint64_t end)
{
	size_t low = 0, high = set->count;

	if (!set->count || start >= end)
		return (struct slice){ 0 };
	while (low < high) {
		const size_t middle = low + (high - low) / 2;

		if (set->spans[middle].end <= start)
			low = middle + 1;
		else
			high = middle;
	}
	return (struct slice){ set->spans + low, set->spans + set->count, page_start(start),
			       .end = end };
}

static bool next_slice(struct slice *slice)
{
	uint64_t index, count;

	while (slice->span != slice->last && slice->at >= slice->span->end)
		slice->span++;
	if (slice->span == slice->last)
		return false;
	slice->at = MAX(slice->at, slice->span->start);
	if (slice->at >= slice->end)
		return false;
	index = (slice->at - slice->span->start) / MEMORY_PAGE;
	count = (MIN(slice->end, slice->span->end) - slice->at + MEMORY_PAGE - 1) / MEMORY_PAGE;
	count = MIN(count, 64 - index % 64);
	slice->word = &slice->span->bits[index / 64];
	slice->mask = UINT64_MAX >> (64 - count) << index % 64;
	slice->base = slice->at - index % 64 * MEMORY_PAGE;
	slice->at += count * MEMORY_PAGE;
	return true;
}

bool page_set__has(const struct page_set *set, uint64_t address)
{
	struct slice slice = slices_of(set, address, address + 1);

	return next_slice(&slice) && (*slice.word & slice.mask);
}

void page_set__add(struct page_set *set, uint64_t start, uint64_t end)
{
	for (struct slice slice = slices_of(set, start, end); next_slice(&slice);)
		*slice.word |= slice.mask;
}

void page_set__remove(struct page_set *set, uint64_t start, uint64_t end)
{
	for (struct slice slice = slices_of(set, start, end); next_slice(&slice);)
		if (*slice.word & slice.mask)
			*slice.word &= ~slice.mask;
}

uint64_t page_set__bytes(const struct page_set *set, uint64_t start, uint64_t end)
{
	uint64_t bytes = 0;

	for (struct slice slice = slices_of(set, start, end); next_slice(&slice);)
		bytes += (uint64_t)__builtin_popcountll(*slice.word & slice.mask) * MEMORY_PAGE;
	if (bytes && page_set__has(set, start))
		bytes -= start % MEMORY_PAGE;
	if (bytes && page_set__has(set, end - 1))
		bytes -= -end % MEMORY_PAGE;
	return bytes;
}

uint64_t page_set__next(const struct page_set *set, uint64_t start, uint64_t end)
{
	for (struct slice slice = slices_of(set, page_start(start + MEMORY_PAGE - 1), end);
	     next_slice(&slice);)
		if (*slice.word & slice.mask)
			return slice.base +
			       (uint64_t)__builtin_ctzll(*slice.word & slice.mask) * MEMORY_PAGE;
	return end;
}

void page_set__copy(struct page_set *copy, const struct page_set *set)
{
	for (size_t i = 0; i < set->count; i++) {
		const struct page_span *span = &set->spans[i];

		page_set__extend(copy, span->start, span->end);
		/* Words that stay zero take no memory. */
		for (size_t word = 0; word <= (span->end - span->start) / MEMORY_PAGE / 64; word++)
			if (span->bits[word])
				copy->spans[i].bits[word] = span->bits[word];
	}
}
