/* Reads a running process's memory without changing it, or anything about it.
 *
 * Reading a page that is not resident would fault it in, and reading a device's mapping can act on
 * the device. So only these are read: pages of private mappings that pagemap shows to be resident,
 * and, for a page of an ELF file that the process has not touched, the file itself. Anything else
 * fails, and is counted. Anonymous pages that were never used are zeroes. The process runs on
 * meanwhile, so no two reads need agree.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* The unit of reading and caching. The kernel's pages are this size or a multiple. */
#define MEMORY_PAGE 4096

enum region_kind {
	REGION_HEAP,   /* private, anonymous and writable: heaps, stacks and .bss */
	REGION_FILE,   /* a private mapping of a program or a library */
	REGION_SHARED, /* never read */
	REGION_OTHER,  /* a device's, a data file's, or not readable; never read */
};

struct region {
	uint64_t start, end, offset;
	uint64_t inode;
	enum region_kind kind;
	bool is_writable, is_code;
	char *path; /* without " (deleted)"; "" if there is none */
};

struct memory_range {
	uint64_t address, bytes;
};

/* Where the bytes come from: a process, or a buffer in a test. */
struct memory_source {
	const struct region *regions; /* by address */
	size_t region_count;
	/* Fills @count pages, all within @region, and says in @is_read which of them it could. */
	void (*read)(struct memory_source *source, const struct region *region, uint64_t address,
		     size_t count, void *pages, bool *is_read);
	/* Narrows a range to its first run of pages that were ever used, which is empty if there is
	 * none. NULL if all were.
	 */
	void (*find_used)(struct memory_source *source, uint64_t *start, uint64_t *end);
	/* Whether @address, which no region has, has been mapped since. May be NULL. */
	bool (*is_newly_mapped)(struct memory_source *source, uint64_t address);
	/* As memory__symbols(). @addresses starts as zeroes. May be NULL. */
	int (*symbols)(struct memory_source *source, const struct region *file,
		       const char *const *names, size_t count, uint64_t *addresses);
	bool can_grow; /* read() takes a NULL @region, for what was mapped after the list was made
			*/
	bool is_gone;  /* set by read() once the process has ended, or run another program */
	void (*close)(struct memory_source *source); /* may be NULL */
};

/* Needs only the right to trace @pid. Returns -ESRCH if it is gone, -EACCES without that right, and
 * -ENOTSUP if the kernel has no pagemap.
 */
int process_source__open(pid_t pid, struct memory_source **source);

struct memory;

/* Takes @source. Once *@cancel is set, every read fails, which ends any walk. It may be NULL. */
struct memory *memory__new(struct memory_source *source, const atomic_bool *cancel);
void memory__free(struct memory *memory);
bool memory__is_cancelled(const struct memory *memory);
/* Whether the process ended while it was being read, which voids all that was. */
bool memory__is_gone(const struct memory *memory);

const struct region *memory__regions(const struct memory *memory, size_t *count);
/* NULL if @address was not mapped when the reading began. */
const struct region *memory__region(const struct memory *memory, uint64_t address);
/* Then or now. A large buffer that grows moves to a new mapping each time. */
bool memory__is_mapped(struct memory *memory, uint64_t address);
/* The first mapping of the first file whose name, without its directory, starts with @prefix. */
const struct region *memory__find_file(const struct memory *memory, const char *prefix);
/* Where the ELF file that @file maps has each of @names in the process, or 0 if it does not define
 * it. @file is the file's first mapping. It reads all the file's symbols, so ask once.
 */
int memory__symbols(struct memory *memory, const struct region *file, const char *const *names,
		    size_t count, uint64_t *addresses);

/* All or nothing, through a bounded cache. On failure @buffer is zeroes. Any address is safe. */
bool memory__read(struct memory *memory, uint64_t address, void *buffer, size_t size);
/* The bytes from @address to the end of its page, or NULL. They last until the next read. */
const void *memory__peek(struct memory *memory, uint64_t address);
/* These give 0 for what cannot be read. */
uint64_t memory__u64(struct memory *memory, uint64_t address);
uint32_t memory__u32(struct memory *memory, uint64_t address);
uint8_t memory__u8(struct memory *memory, uint64_t address);
/* A C string. False if it cannot be read or does not end within @size bytes. */
bool memory__text(struct memory *memory, uint64_t address, char *text, size_t size);
/* Empties the cache, so that what is read next is new. For a second look at something doubtful. */
void memory__forget(struct memory *memory);
/* The same for a while: after memory__relax(), what was in the cache before serves again. */
void memory__renew(struct memory *memory);
void memory__relax(struct memory *memory);

/* Marks the inside of a buffer, which holds no objects, so that a scan passes over it. It may be
 * called during a scan. Small buffers are not worth it, and are ignored.
 */
void memory__skip(struct memory *memory, uint64_t address, uint64_t size);

/* Visits the resident pages of every REGION_HEAP once, in runs, past the cache. malloc's own heaps
 * come first, since they hold what describes the buffers. The visitor may read and skip. An object
 * can straddle two runs.
 */
typedef void memory_visitor(void *context, uint64_t address, const uint64_t *words, size_t count);
void memory__scan(struct memory *memory, memory_visitor *visit, void *context);

struct memory_counts {
	uint64_t scanned_bytes;
	uint64_t skipped_bytes; /* the insides of buffers */
	uint64_t unread_bytes;	/* in swap, or unmapped while they were being read */
};

/* Of the latest scan. */
struct memory_counts memory__counts(const struct memory *memory);
