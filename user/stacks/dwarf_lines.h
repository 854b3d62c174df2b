/* Source files and line numbers, straight from libdw. It reads all of a file's DWARF and keeps what
 * it decodes, so only the process that lines.h starts may use this.
 */
#pragma once

#include <stdint.h>

struct dwarf_lines;
struct elf_file;

/* @shared is the file into which dwz moved part of it, or NULL. Both must outlive the result, which
 * is NULL if there are no usable line tables.
 */
struct dwarf_lines *dwarf_lines__new(struct elf_file *file, struct elf_file *shared);
void dwarf_lines__free(struct dwarf_lines *lines);

/* Of the calls that were inlined at @address, @depth leaves out that many of the innermost. Returns
 * the file's name, for the caller to free, or NULL. Sets @inlined to the function's name, perhaps
 * mangled, if it was itself inlined, and else to NULL.
 */
char *dwarf_lines__find(struct dwarf_lines *lines, uint64_t address, uint32_t depth, uint32_t *line,
			const char **inlined);
