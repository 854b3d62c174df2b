/* The memory of a live process, through its files in /proc.
 *
 * It is read through `mem`. process_vm_readv() pins pages, and to do that the kernel copies each
 * one that a forked worker still shares with its parent, so the target would grow.
 */
#include "inspect/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "target/elf_file.h"
#include "target/pagemap.h"
#include "target/proc.h"
#include "target/proc_file.h"
#include "target/root_file.h"
#include "util/mem.h"
#include "util/table.h"

#define READ_ENTRIES 64
#define SURVEY_ENTRIES 2048
/* Reading the list of mappings holds up a target that wants to change it. */
#define MAX_RELISTINGS 8
/* For pages that are being moved. Those in swap never arrive, so the wait has an end. */
#define MAX_PAUSES 200
#define PAUSE_US 500
#define DELETED " (deleted)"

struct process_source {
	struct memory_source source;
	struct region *regions;
	pid_t tid;
	int mem, pagemap;
	uint64_t page_size;
	/* The file that was last read. A process may map more than can be open at once. */
	const struct region *open_region;
	int open_fd;
	/* Entries that only guide a scan. Each read asks afresh. */
	uint64_t survey[SURVEY_ENTRIES], survey_first, survey_count;
	/* The anonymous mappings at the latest listing, if there has been a second. */
	struct memory_range *later;
	size_t later_count, relistings;
	unsigned int pauses;
};

static bool read_entries(struct process_source *process, uint64_t first, size_t count,
			 uint64_t *entries)
{
	const ssize_t size = pread(process->pagemap, entries, count * 8, (off_t)(first * 8));

	process->source.is_gone |= !size;
	return size == (ssize_t)count * 8;
}

/* A page that the kernel is moving, as it does to compact memory, looks swapped until it arrives.
 */
static bool read_settled_entries(struct process_source *process, uint64_t first, size_t count,
				 uint64_t *entries)
{
	while (read_entries(process, first, count, entries)) {
		uint64_t flags = 0;

		for (size_t i = 0; i < count; i++)
			flags |= entries[i];
		if (!(flags & PAGE_SWAPPED) || process->pauses == MAX_PAUSES)
			return true;
		process->pauses++;
		usleep(PAUSE_US);
	}
	return false;
}

static bool is_resident(const struct region *region, uint64_t entry)
{
	/* Only an ordinary page, and no device's, can be anonymous and mapped by one process. */
	if (!region)
		return (entry & (PAGE_PRESENT | PAGE_FILE_OR_SHARED | PAGE_EXCLUSIVE)) ==
		       (PAGE_PRESENT | PAGE_EXCLUSIVE);
	/* The second test catches a range that has been mapped anew since the list was read. */
	return (entry & PAGE_PRESENT) &&
	       (region->kind == REGION_FILE || !(entry & PAGE_FILE_OR_SHARED));
}

/* On an overlay, stat and the maps file may give one file two numbers. Its first page, which holds
 * its headers and its build id, then tells.
 */
static bool starts_like_mapping(struct process_source *process, const struct region *region, int fd)
{
	char ours[MEMORY_PAGE], theirs[MEMORY_PAGE];
	uint64_t entry;

	while (region->offset && region > process->regions)
		region--;
	return region->kind == REGION_FILE &&
	       read_entries(process, region->start / process->page_size, 1, &entry) &&
	       is_resident(region, entry) &&
	       pread(process->mem, theirs, MEMORY_PAGE, (off_t)region->start) == MEMORY_PAGE &&
	       pread(fd, ours, MEMORY_PAGE, 0) == MEMORY_PAGE && !memcmp(ours, theirs, MEMORY_PAGE);
}

/* Only the last way, map_files, needs more than the right to trace. */
static int open_file(struct process_source *process, const struct region *region)
{
	const struct code_mapping mapping = { .start = region->start,
					      .end = region->end,
					      .inode = region->inode };
	char *paths[] = { xasprintf("/proc/%d/root%s", process->tid, region->path),
			  xstrdup(region->path), xasprintf("/proc/%d/exe", process->tid) };
	struct stat status;
	int fd = -ENOENT;

	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		if (fd < 0)
			fd = root_file__open(-1, paths[i]);
		if (fd >= 0 && (fstat(fd, &status) || status.st_ino != region->inode) &&
		    !starts_like_mapping(process, region, fd)) {
			close(fd);
			fd = -ENOENT;
		}
		free(paths[i]);
	}
	return fd >= 0 ? fd : proc__open_mapping(process->tid, &mapping);
}

static bool read_untouched(struct process_source *process, const struct region *region,
			   uint64_t address, char *page)
{
	memset(page, 0, MEMORY_PAGE);
	if (!region || region->kind == REGION_HEAP)
		return true;
	if (process->open_region != region) {
		if (process->open_fd >= 0)
			close(process->open_fd);
		process->open_fd = open_file(process, region);
		process->open_region = region;
	}
	return process->open_fd >= 0 &&
	       pread(process->open_fd, page, MEMORY_PAGE,
		     (off_t)(region->offset + address - region->start)) > 0;
}

static void read_pages(struct memory_source *source, const struct region *region, uint64_t address,
		       size_t count, void *pages, bool *is_read)
{
	struct process_source *process = (struct process_source *)source;
	const uint64_t first = address / process->page_size;
	const uint64_t last = (address + (count - 1) * MEMORY_PAGE) / process->page_size;
	uint64_t entries[READ_ENTRIES];

	memset(is_read, 0, count);
	if (last - first >= READ_ENTRIES ||
	    !read_settled_entries(process, first, last - first + 1, entries))
		return;
	for (size_t i = 0, run; i < count; i += run ?: 1) {
		const uint64_t at = address + i * MEMORY_PAGE;
		char *page = (char *)pages + i * MEMORY_PAGE;
		ssize_t size;

		for (run = 0; i + run < count; run++)
			if (!is_resident(
				    region,
				    entries[(at + run * MEMORY_PAGE) / process->page_size - first]))
				break;
		if (run) {
			size = pread(process->mem, page, run * MEMORY_PAGE, (off_t)at);
			run = size > 0 ? (size_t)size / MEMORY_PAGE : 0;
			memset(is_read + i, true, run);
		} else if (!(entries[at / process->page_size - first] &
			     (PAGE_PRESENT | PAGE_SWAPPED))) {
			is_read[i] = read_untouched(process, region, at, page);
		}
	}
}

/* What cannot be asked about counts as used, so that it is counted as unread. */
static bool is_used(struct process_source *process, uint64_t address, uint64_t end)
{
	const uint64_t number = address / process->page_size;

	if (number - process->survey_first >= process->survey_count) {
		uint64_t count = (end - 1) / process->page_size - number + 1;

		process->survey_first = number;
		process->survey_count = count < SURVEY_ENTRIES ? count : SURVEY_ENTRIES;
		if (!read_entries(process, number, process->survey_count, process->survey))
			memset(process->survey, 0xff, sizeof(process->survey));
	}
	return process->survey[number - process->survey_first] & (PAGE_PRESENT | PAGE_SWAPPED);
}

static void find_used(struct memory_source *source, uint64_t *start, uint64_t *end)
{
	struct process_source *process = (struct process_source *)source;
	uint64_t after;

	while (*start < *end && !is_used(process, *start, *end))
		*start += MEMORY_PAGE;
	for (after = *start; after < *end && after - *start < READ_ENTRIES * MEMORY_PAGE &&
			     is_used(process, after, *end);)
		after += MEMORY_PAGE;
	*end = after;
}

struct symbol_search {
	const char *const *names;
	size_t count;
	uint64_t *addresses, bias;
};

static void note_symbol(void *context, const Elf64_Sym *symbol, const char *name,
			uint64_t name_offset)
{
	const struct symbol_search *search = context;
	size_t length = strcspn(name, "@");

	(void)name_offset;
	for (size_t i = 0; i < search->count && symbol->st_shndx != SHN_UNDEF; i++)
		if (!search->addresses[i] && !strncmp(search->names[i], name, length) &&
		    !search->names[i][length])
			search->addresses[i] = search->bias + symbol->st_value;
}

static int find_bias(const struct elf_file *elf, const struct region *file, uint64_t *bias)
{
	GElf_Phdr header;

	for (int i = 0; gelf_getphdr(elf->elf, i, &header); i++) {
		if (header.p_type == PT_LOAD) {
			*bias = file->start - file->offset - (header.p_vaddr - header.p_offset);
			return 0;
		}
	}
	return -ENOEXEC;
}

static int find_symbols(struct memory_source *source, const struct region *file,
			const char *const *names, size_t count, uint64_t *addresses)
{
	struct symbol_search search = { names, count, addresses, 0 };
	int fd = open_file((struct process_source *)source, file);
	struct elf_file *elf;
	int err = fd < 0 ? fd : elf_file__open(fd, &elf);

	if (err)
		return err;
	err = find_bias(elf, file, &search.bias);
	if (!err)
		elf_file__for_each_symbol(elf, note_symbol, &search);
	elf_file__close(elf);
	return err;
}

static void close_process(struct memory_source *source)
{
	struct process_source *process = (struct process_source *)source;
	const int fds[] = { process->mem, process->pagemap, process->open_fd };

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		if (fds[i] >= 0)
			close(fds[i]);
	for (size_t i = 0; i < source->region_count; i++)
		free(process->regions[i].path);
	free(process->regions);
	free(process->later);
	free(process);
}

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

static enum region_kind kind_of(const char *permissions, uint64_t inode, const char *path)
{
	const bool is_device = starts_with(path, "/dev/") && !starts_with(path, "/dev/shm/") &&
			       !starts_with(path, "/dev/zero");

	if (permissions[0] != 'r' || is_device || starts_with(path, "anon_inode:"))
		return REGION_OTHER;
	if (permissions[3] == 's')
		return REGION_SHARED;
	if (inode)
		return path[0] == '/' ? REGION_FILE : REGION_OTHER;
	if (permissions[1] == 'w' && (!path[0] || !strcmp(path, "[heap]") ||
				      starts_with(path, "[stack") || starts_with(path, "[anon:")))
		return REGION_HEAP;
	return REGION_OTHER;
}

/* The path stays a part of @line. */
static bool parse_region(char *line, struct region *region)
{
	char permissions[5] = "", *path;
	size_t length;
	int path_at;

	line[strcspn(line, "\n")] = '\0';
	if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*x:%*x %" SCNu64 " %n",
		   &region->start, &region->end, permissions, &region->offset, &region->inode,
		   &path_at) != 5)
		return false;
	path = line + path_at;
	length = strlen(path);
	if (length > strlen(DELETED) && !strcmp(path + length - strlen(DELETED), DELETED))
		path[length - strlen(DELETED)] = '\0';
	region->kind = kind_of(permissions, region->inode, path);
	region->is_writable = permissions[1] == 'w';
	region->is_code = permissions[2] == 'x';
	region->path = path;
	return true;
}

static void add_region(struct process_source *process, struct region region)
{
	size_t *count = &process->source.region_count;

	region.path = xstrdup(region.path);
	/* A range that changed between two reads shows twice; the later line is right. */
	while (*count && process->regions[*count - 1].end > region.start)
		free(process->regions[--*count].path);
	process->regions = array_grow(process->regions, *count, sizeof(region));
	process->regions[(*count)++] = region;
}

/* A device's node can have any name, but nothing runs its code. */
static void keep_only_files_with_code(struct process_source *process)
{
	struct region *regions = process->regions;
	struct table with_code = { 0 };

	for (size_t i = 0; i < process->source.region_count; i++)
		if (regions[i].kind == REGION_FILE && regions[i].is_code)
			table__put(&with_code, regions[i].inode, &regions[i]);
	for (size_t i = 0; i < process->source.region_count; i++) {
		const struct region *code = table__get(&with_code, regions[i].inode);

		if (regions[i].kind == REGION_FILE &&
		    (!code || strcmp(code->path, regions[i].path) != 0))
			regions[i].kind = REGION_OTHER;
	}
	table__clear(&with_code, NULL);
}

static int open_entry(pid_t tid, const char *name)
{
	char path[48];
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/%s", tid, name);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd >= 0)
		return fd;
	return errno == EPERM ? -EACCES : proc_file__task_error(errno);
}

static void add_later_range(struct process_source *process, struct region region)
{
	if (region.inode)
		return;
	process->later = array_grow(process->later, process->later_count, sizeof(*process->later));
	process->later[process->later_count++] =
		(struct memory_range){ region.start, region.end - region.start };
}

static int list_mappings(struct process_source *process,
			 void (*add)(struct process_source *process, struct region region))
{
	int fd = open_entry(process->tid, "maps");
	char buffer[16384], *line = NULL;
	size_t capacity = 0;
	struct region region;
	FILE *maps;

	if (fd < 0)
		return fd;
	maps = fdopen(fd, "r");
	if (!maps)
		out_of_memory();
	setvbuf(maps, buffer, _IOFBF, sizeof(buffer));
	while (getline(&line, &capacity, maps) > 0)
		if (parse_region(line, &region))
			add(process, region);
	free(line);
	fclose(maps);
	return 0;
}

static int compare_with_range(const void *key, const void *item)
{
	const uint64_t address = *(const uint64_t *)key;
	const struct memory_range *range = item;

	return address < range->address ? -1 : address - range->address >= range->bytes;
}

static bool is_in_later_range(const struct process_source *process, uint64_t address)
{
	return process->later_count && bsearch(&address, process->later, process->later_count,
					       sizeof(*process->later), compare_with_range);
}

static bool is_newly_mapped(struct memory_source *source, uint64_t address)
{
	struct process_source *process = (struct process_source *)source;

	if (!is_in_later_range(process, address) && process->relistings++ < MAX_RELISTINGS) {
		process->later_count = 0;
		list_mappings(process, add_later_range);
	}
	return is_in_later_range(process, address);
}

static int read_regions(struct process_source *process)
{
	int err = list_mappings(process, add_region);

	if (err)
		return err;
	keep_only_files_with_code(process);
	process->source.regions = process->regions;
	return process->source.region_count ? 0 : -ESRCH;
}

static int open_process(struct process_source *process, pid_t pid)
{
	int err = proc__live_thread(pid, &process->tid);

	if (err)
		return err;
	process->mem = open_entry(process->tid, "mem");
	if (process->mem < 0)
		return process->mem;
	process->pagemap = open_entry(process->tid, "pagemap");
	if (process->pagemap < 0)
		return access("/proc/self/pagemap", F_OK) ? -ENOTSUP : process->pagemap;
	return read_regions(process);
}

int process_source__open(pid_t pid, struct memory_source **source)
{
	struct process_source *process = xcalloc(1, sizeof(*process));
	int err;

	process->source = (struct memory_source){ .read = read_pages,
						  .find_used = find_used,
						  .is_newly_mapped = is_newly_mapped,
						  .symbols = find_symbols,
						  .close = close_process,
						  .can_grow = true };
	process->mem = process->pagemap = process->open_fd = -1;
	process->page_size = (uint64_t)sysconf(_SC_PAGESIZE);
	err = open_process(process, pid);
	if (err) {
		close_process(&process->source);
		return err;
	}
	*source = &process->source;
	return 0;
}
