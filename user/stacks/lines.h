/* Source files and line numbers from DWARF. */
#pragma once

#include <stdint.h>

struct elf_file;
struct lines;
struct module;

/* NULL if @file, which must outlive the result, has no usable line tables for @module. */
struct lines *lines__new(const struct module *module, struct elf_file *file);
void lines__free(struct lines *lines);

/* Returns the file's name, for the caller to free, or NULL. */
char *lines__find(struct lines *lines, uint64_t address, uint32_t *line);
