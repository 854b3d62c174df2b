/* Source files and line numbers from DWARF.
 *
 * A target chooses that data, and libdw can make gigabytes of a few bytes. So a child process reads
 * it, without capabilities, and under the kernel's limits on memory and CPU time. That reader
 * starts at a look-up, and exits when there has been none for a while, which gives all its memory
 * back. For one thread only.
 */
#pragma once

#include <stdint.h>

struct elf_file;
struct lines;
struct module;

/* For readers that start from now on. A file that needs more has no lines. */
void lines__limit_memory(uint64_t bytes);

/* For SIGCHLD: collects a reader that has exited. */
void lines__reap(void);

/* NULL if @file, which must outlive the result, has no line tables. */
struct lines *lines__new(const struct module *module, const struct elf_file *file);
void lines__free(struct lines *lines);

/* As dwarf_lines__find(), but the caller frees both names. */
char *lines__find(struct lines *lines, uint64_t address, uint32_t depth, uint32_t *line,
		  char **inlined);
