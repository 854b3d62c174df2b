/* libdw finds an address's unit through .debug_aranges, which clang does not write. So this builds
 * the same index from the units' own ranges.
 */
#include "stacks/dwarf_lines.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "target/elf_file.h"
#include "util/mem.h"

/* libdw takes about a kilobyte for a unit, and 100 bytes for a row, which one byte can add. */
#define MAX_UNITS (UINT64_C(256) << 10)
#define MAX_RANGES (UINT64_C(4) << 20)
#define MAX_PROGRAM_BYTES (8 * MIB)

struct unit_range {
	uint64_t start;
	uint64_t end;
	Dwarf_Off unit;
};

struct dwarf_lines {
	Dwarf *dwarf;
	struct unit_range *ranges;
	size_t count;
	const Elf_Data *programs; /* .debug_line, inflated */
};

/* Left to itself, libdw would open and map whatever path the file names for its shared part. */
static bool attach_shared_part(struct dwarf_lines *lines, struct elf_file *file)
{
	const char *path;
	const void *id;
	Dwarf *shared;

	if (dwelf_dwarf_gnu_debugaltlink(lines->dwarf, &path, &id) <= 0)
		return true;
	shared = file ? elf_file__dwarf(file) : NULL;
	if (!shared || dwelf_dwarf_gnu_debugaltlink(shared, &path, &id) > 0)
		return false;
	dwarf_setalt(lines->dwarf, shared);
	return true;
}

static int compare_ranges(const void *left, const void *right)
{
	const struct unit_range *a = left, *b = right;

	return (a->start > b->start) - (a->start < b->start);
}

static void index_units(struct dwarf_lines *lines)
{
	Dwarf_CU *unit = NULL;
	uint64_t units = 0, ranges = 0;
	Dwarf_Die die;
	uint8_t type;

	/* Asking for the sub-DIE would have libdw open the .dwo file that a unit names. */
	while (units++ < MAX_UNITS &&
	       dwarf_get_units(lines->dwarf, unit, &unit, NULL, &type, &die, NULL) == 0) {
		struct unit_range range;
		ptrdiff_t next = 0;
		Dwarf_Addr base;

		if (type != DW_UT_compile && type != DW_UT_skeleton)
			continue;
		range.unit = dwarf_dieoffset(&die);
		while (ranges++ < MAX_RANGES &&
		       (next = dwarf_ranges(&die, next, &base, &range.start, &range.end)) > 0) {
			/* Linkers leave the ranges of discarded functions at address 0. */
			if (!range.start || range.end <= range.start)
				continue;
			lines->ranges = array_grow(lines->ranges, lines->count, sizeof(range));
			lines->ranges[lines->count++] = range;
		}
	}
}

struct dwarf_lines *dwarf_lines__new(struct elf_file *file, struct elf_file *shared)
{
	GElf_Shdr header;
	Elf_Scn *section = elf_file__section(file, ".debug_line", &header) ?:
				   elf_file__section(file, ".zdebug_line", &header);
	struct dwarf_lines *lines;

	if (!section || !elf_file__dwarf(file))
		return NULL;
	lines = xcalloc(1, sizeof(*lines));
	lines->dwarf = elf_file__dwarf(file);
	lines->programs = elf_getdata(section, NULL);
	if (lines->programs && attach_shared_part(lines, shared))
		index_units(lines);
	if (!lines->count) {
		dwarf_lines__free(lines);
		return NULL;
	}
	qsort(lines->ranges, lines->count, sizeof(*lines->ranges), compare_ranges);
	return lines;
}

void dwarf_lines__free(struct dwarf_lines *lines)
{
	if (!lines)
		return;
	free(lines->ranges);
	free(lines);
}

static int compare_address(const void *key, const void *element)
{
	uint64_t address = *(const uint64_t *)key;
	const struct unit_range *range = element;

	return (address >= range->end) - (address < range->start);
}

static char *full_path(Dwarf_Die *unit, const char *name)
{
	const char *const *directories;
	Dwarf_Files *files;
	size_t count;

	if (strnlen(name, PATH_MAX) == PATH_MAX)
		return NULL;
	/* The first directory is the one that the compiler ran in. */
	if (name[0] != '/' && dwarf_getsrcfiles(unit, &files, NULL) == 0 &&
	    dwarf_getsrcdirs(files, &directories, &count) == 0 && count && directories[0] &&
	    directories[0][0] == '/')
		return xasprintf("%.*s/%s", PATH_MAX, directories[0], name);
	return xstrdup(name);
}

/* UINT64_MAX if the unit has no line program. */
static uint64_t program_size(const struct dwarf_lines *lines, Dwarf_Die *unit)
{
	const char *bytes = lines->programs->d_buf;
	Dwarf_Attribute attribute;
	Dwarf_Word offset;
	uint32_t size;
	uint64_t long_size;

	if (dwarf_formudata(dwarf_attr(unit, DW_AT_stmt_list, &attribute), &offset) ||
	    offset > lines->programs->d_size ||
	    lines->programs->d_size - offset < sizeof(size) + sizeof(long_size))
		return UINT64_MAX;
	memcpy(&size, bytes + offset, sizeof(size));
	memcpy(&long_size, bytes + offset + sizeof(size), sizeof(long_size));
	return size == DWARF3_LENGTH_64_BIT ? long_size : size;
}

/* Finds the inlined call that has @depth others inside it. */
static bool find_inlined(Dwarf_Die *unit, uint64_t address, uint32_t depth, Dwarf_Die *call)
{
	Dwarf_Die *innermost = NULL, *scopes = NULL;
	int count = dwarf_getscopes(unit, address, &innermost);
	bool is_found = false;

	/* That list goes on with where the function is defined. This one has where it is called. */
	count = count > 0 ? dwarf_getscopes_die(innermost, &scopes) : 0;
	for (int i = 0; i < count && !is_found; i++) {
		*call = scopes[i];
		is_found = dwarf_tag(call) == DW_TAG_inlined_subroutine && !depth--;
	}
	free(innermost);
	free(scopes);
	return is_found;
}

static const char *name_of(Dwarf_Die *call)
{
	Dwarf_Attribute attribute;

	return dwarf_formstring(dwarf_attr_integrate(call, DW_AT_linkage_name, &attribute)) ?:
		       dwarf_diename(call);
}

/* Returns the file in which the inlined call was made, or NULL. */
static const char *call_site(Dwarf_Die *unit, uint64_t address, uint32_t depth, int *line)
{
	Dwarf_Attribute attribute;
	Dwarf_Word file, number;
	Dwarf_Files *files;
	Dwarf_Die call;

	if (!find_inlined(unit, address, depth, &call) || dwarf_getsrcfiles(unit, &files, NULL) ||
	    dwarf_formudata(dwarf_attr(&call, DW_AT_call_file, &attribute), &file) ||
	    dwarf_formudata(dwarf_attr(&call, DW_AT_call_line, &attribute), &number) ||
	    number > INT_MAX)
		return NULL;
	*line = (int)number;
	return dwarf_filesrc(files, file, NULL, NULL);
}

char *dwarf_lines__find(struct dwarf_lines *lines, uint64_t address, uint32_t depth, uint32_t *line,
			const char **inlined)
{
	const struct unit_range *range =
		bsearch(&address, lines->ranges, lines->count, sizeof(*range), compare_address);
	const char *name;
	Dwarf_Line *row;
	Dwarf_Die unit, call;
	char *path;
	int number;

	*inlined = NULL;
	if (!range || !dwarf_offdie(lines->dwarf, range->unit, &unit) ||
	    program_size(lines, &unit) > MAX_PROGRAM_BYTES)
		return NULL;
	row = dwarf_getsrc_die(&unit, address);
	name = row ? dwarf_linesrc(row, NULL, NULL) : NULL;
	if (!name || dwarf_lineno(row, &number) || number < 0)
		return NULL;
	if (depth && !(name = call_site(&unit, address, depth - 1, &number)))
		return NULL;
	if (find_inlined(&unit, address, depth, &call))
		*inlined = name_of(&call);
	path = full_path(&unit, name);
	if (path)
		*line = number;
	return path;
}
