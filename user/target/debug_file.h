/* Finds the files that hold a module's debug information, in the target's root and on the host. */
#pragma once

#include <stddef.h>

struct elf_file;
struct module;

/* By build ID, then by .gnu_debuglink. NULL unless a file is proven to match. */
struct elf_file *debug_file__find(const struct module *module);
/* The file into which dwz moved shared DWARF, as .gnu_debugaltlink names it; or NULL. */
struct elf_file *debug_file__find_shared(const struct module *module, const char *path,
					 const void *build_id, size_t build_id_size);
