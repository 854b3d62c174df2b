#include "inspect/host_allocator.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

static const struct {
	const char *name, *library, *symbol;
} allocators[] = {
	{ "jemalloc", "libjemalloc", "mallctl" },
	{ "tcmalloc", "libtcmalloc", "tc_malloc" },
	{ "mimalloc", "libmimalloc", "mi_malloc" },
};

static bool glibc_is_used(const struct glibc_heap *glibc)
{
	return glibc->arena_count > 1 || (glibc->arena_count && glibc->arenas->system_bytes);
}

const char *allocator__identify(const struct host_split *split)
{
	const struct region *program = memory__find_file(split->memory, "");
	const char *names[ARRAY_SIZE(allocators) + 1] = { [ARRAY_SIZE(allocators)] = "malloc" };
	uint64_t addresses[ARRAY_SIZE(names)] = { 0 };

	/* A library may be loaded for one module's own use, and leave malloc to glibc. */
	if (glibc_is_used(&split->glibc))
		return "glibc";
	for (size_t i = 0; i < ARRAY_SIZE(allocators); i++) {
		if (memory__find_file(split->memory, allocators[i].library))
			return allocators[i].name;
		names[i] = allocators[i].symbol;
	}
	if (program)
		memory__symbols(split->memory, program, names, ARRAY_SIZE(names), addresses);
	for (size_t i = 0; i < ARRAY_SIZE(allocators); i++)
		if (addresses[i])
			return allocators[i].name;
	return split->has_glibc && !addresses[ARRAY_SIZE(allocators)] ? "glibc" : NULL;
}

static bool take_program_break(struct host_split *split)
{
	size_t count;
	const struct region *regions = memory__regions(split->memory, &count);
	bool is_found = false;

	for (const struct region *region = regions; region < regions + count; region++) {
		if (strcmp(region->path, "[heap]") != 0)
			continue;
		host_split__give(split, region->start, region->end, HOST_ALLOCATOR);
		is_found = true;
	}
	return is_found;
}

static bool take_unreserved(struct host_split *split, pid_t tid)
{
	char *path = xasprintf("/proc/%d/smaps", tid), *line = NULL;
	FILE *smaps = fopen(path, "re");
	uint64_t start = 0, end = 0, first, second;
	bool is_found = false;
	size_t capacity = 0;

	while (smaps && getline(&line, &capacity, smaps) > 0) {
		if (sscanf(line, "%" SCNx64 "-%" SCNx64, &first, &second) == 2) {
			start = first;
			end = second;
		} else if (!strncmp(line, "VmFlags:", strlen("VmFlags:")) && strstr(line, " nr")) {
			host_split__give(split, start, end, HOST_ALLOCATOR);
			is_found = true;
		}
	}
	if (smaps)
		fclose(smaps);
	free(line);
	free(path);
	return is_found;
}

/* tcmalloc grows by sbrk(). The other two map with MAP_NORESERVE, which little else does. */
bool allocator__take_pages(struct host_split *split, const char *allocator, pid_t tid,
			   bool may_read_smaps)
{
	if (!strcmp(allocator, "tcmalloc"))
		return take_program_break(split);
	return may_read_smaps && take_unreserved(split, tid);
}
