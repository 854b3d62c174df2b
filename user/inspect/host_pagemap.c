#include "inspect/host_pagemap.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "target/pagemap.h"
#include "target/proc_file.h"

#define BATCH 2048
/* Asking costs as much for a page that is not there, and drivers reserve terabytes. */
#define MAX_WRITABLE_BYTES (UINT64_C(1) << 40)
#define MAX_READ_ONLY_BYTES (UINT64_C(32) << 20)

enum page_state {
	ABSENT,
	OWN,
	SHARED,
	SWAPPED, /* the kernel does not say by how many it is shared */
};

struct pagemap {
	int fd;
	uint64_t page_size;
};

/* For a run of pages in the same state. */
typedef void run_visitor(void *context, uint64_t start, uint64_t end, enum page_state state);

/* A page that has only been read is the kernel's one page of zeroes, and takes no memory. Frames
 * are hidden from all but root, and this is then 0.
 */
static uint64_t zero_frame;

static void find_zero_frame(void)
{
	const size_t size = (size_t)sysconf(_SC_PAGESIZE);
	char *page = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	const int fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	uint64_t entry;

	if (page != MAP_FAILED && !*(volatile char *)page && fd >= 0 &&
	    pread(fd, &entry, sizeof(entry), (off_t)((uintptr_t)page / size * 8)) == sizeof(entry))
		zero_frame = entry & PAGE_FRAME;
	if (page != MAP_FAILED)
		munmap(page, size);
	if (fd >= 0)
		close(fd);
}

static int pagemap__open(struct pagemap *pagemap, pid_t tid)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	char path[48];

	pthread_once(&once, find_zero_frame);
	snprintf(path, sizeof(path), "/proc/%d/pagemap", tid);
	pagemap->page_size = (uint64_t)sysconf(_SC_PAGESIZE);
	pagemap->fd = open(path, O_RDONLY | O_CLOEXEC);
	return pagemap->fd < 0 ? proc_file__task_error(errno) : 0;
}

static enum page_state state_of(uint64_t entry)
{
	if (entry & (PAGE_FILE_OR_SHARED | PAGE_GUARD))
		return ABSENT;
	if (entry & PAGE_SWAPPED)
		return SWAPPED;
	if (!(entry & PAGE_PRESENT) || (zero_frame && (entry & PAGE_FRAME) == zero_frame))
		return ABSENT;
	return entry & PAGE_EXCLUSIVE ? OWN : SHARED;
}

static int visit_runs(const struct pagemap *pagemap, uint64_t start, uint64_t end,
		      run_visitor *visit, void *context)
{
	const uint64_t size = pagemap->page_size;
	uint64_t entries[BATCH];

	for (uint64_t at = start, count; at < end; at += count * size) {
		count = MIN((end - at + size - 1) / size, BATCH);
		if (pread(pagemap->fd, entries, count * 8, (off_t)(at / size * 8)) !=
		    (ssize_t)count * 8)
			return -ESRCH;
		for (size_t first = 0, after; first < count; first = after) {
			const enum page_state state = state_of(entries[first]);

			for (after = first + 1; after < count && state_of(entries[after]) == state;)
				after++;
			visit(context, at + first * size, at + after * size, state);
		}
	}
	return 0;
}

static bool may_have_anonymous_pages(const struct region *region)
{
	const uint64_t size = region->end - region->start;

	if (region->kind != REGION_OTHER)
		return region->kind != REGION_SHARED && size <= MAX_WRITABLE_BYTES;
	/* Reserved huge pages are no part of the resident size. */
	if (region->inode)
		return region->is_writable && region->path[0] == '/' &&
		       strncmp(region->path, "/dev/", strlen("/dev/")) != 0 &&
		       strcmp(region->path, "/anon_hugepage") != 0 && size <= MAX_WRITABLE_BYTES;
	return strncmp(region->path, "[v", 2) != 0 && size <= MAX_READ_ONLY_BYTES;
}

static int survey(pid_t tid, const struct memory *memory, run_visitor *visit,
		  struct page_set *pages)
{
	struct pagemap pagemap;
	size_t count;
	const struct region *regions = memory__regions(memory, &count);
	int err = pagemap__open(&pagemap, tid);

	if (err)
		return err;
	for (const struct region *region = regions; region < regions + count && !err; region++) {
		if (!may_have_anonymous_pages(region))
			continue;
		page_set__extend(pages, region->start, region->end);
		err = memory__is_cancelled(memory) ?
			      -ECANCELED :
			      visit_runs(&pagemap, region->start, region->end, visit, pages);
	}
	close(pagemap.fd);
	return err;
}

static void add_if_there(void *pages, uint64_t start, uint64_t end, enum page_state state)
{
	if (state != ABSENT)
		page_set__add(pages, start, end);
}

static void add_if_shared(void *pages, uint64_t start, uint64_t end, enum page_state state)
{
	if (state == SHARED)
		page_set__add(pages, start, end);
}

int pagemap__survey(pid_t tid, const struct memory *memory, struct page_set *pages)
{
	return survey(tid, memory, add_if_there, pages);
}

int inheritance__read(struct inheritance *inheritance, pid_t tid, const struct memory *memory)
{
	const struct page_set *shared = &inheritance->shared;
	int err = survey(tid, memory, add_if_shared, &inheritance->shared);

	for (size_t i = 0; i < shared->count; i++)
		page_set__extend(&inheritance->copied, shared->spans[i].start,
				 shared->spans[i].end);
	return err;
}

static void note_change(void *context, uint64_t start, uint64_t end, enum page_state state)
{
	struct inheritance *inheritance = context;

	if (state == SHARED || state == SWAPPED)
		return;
	if (state == ABSENT)
		page_set__remove(&inheritance->copied, start, end);
	else
		for (uint64_t at = start;
		     (at = page_set__next(&inheritance->shared, at, end)) < end; at += MEMORY_PAGE)
			page_set__add(&inheritance->copied, at, at + MEMORY_PAGE);
	page_set__remove(&inheritance->shared, start, end);
}

static uint64_t next_inherited(const struct inheritance *inheritance, uint64_t start, uint64_t end)
{
	return page_set__next(&inheritance->copied, start,
			      page_set__next(&inheritance->shared, start, end));
}

int inheritance__update(struct inheritance *inheritance, pid_t tid)
{
	struct pagemap pagemap;
	int err = pagemap__open(&pagemap, tid);

	if (err)
		return err;
	for (size_t i = 0; i < inheritance->shared.count; i++) {
		const struct page_span *span = &inheritance->shared.spans[i];

		for (uint64_t at = span->start, end; at < span->end && !err; at = end) {
			end = MIN(at + BATCH * pagemap.page_size, span->end);
			err = visit_runs(&pagemap, next_inherited(inheritance, at, end), end,
					 note_change, inheritance);
		}
	}
	close(pagemap.fd);
	return err;
}

static void remove_all(struct page_set *pages, const struct page_set *others)
{
	for (uint64_t at = 0; (at = page_set__next(others, at, UINT64_MAX)) < UINT64_MAX;
	     at += MEMORY_PAGE)
		page_set__remove(pages, at, at + MEMORY_PAGE);
}

void inheritance__remove_from(const struct inheritance *inheritance, struct page_set *pages)
{
	remove_all(pages, &inheritance->shared);
	remove_all(pages, &inheritance->copied);
}

void inheritance__clear(struct inheritance *inheritance)
{
	page_set__clear(&inheritance->shared);
	page_set__clear(&inheritance->copied);
}
