/* What the code that interprets a module's contents needs from it. */
#pragma once

#include "target/elf_file.h"
#include "target/module.h"

/* The file-backed part of an executable segment. */
struct code_segment {
	uint64_t address;
	uint64_t offset;
	uint64_t size;
};

/* Data that another file derives from a module, and that is destroyed with it. */
struct module_cache {
	void *data;
	void (*destroy)(void *data);
};

enum module_cache_slot {
	CACHE_QUERIES,
	CACHE_FRAMES,
	CACHE_NAMES,
	CACHE_SLOT_COUNT
};

struct module_cache *module__cache(struct module *module, enum module_cache_slot slot);

/* Each container has its own copy of an image's files, to the kernel, and so its own modules. This
 * takes @size allocated bytes that were derived from one, and returns the set's one copy of them.
 * They are compared whole, so no file can pass for another, as it could by a build ID.
 */
const void *module__share(struct module *module, void *bytes, size_t size);
/* @bytes may be NULL. */
void module__unshare(struct module *module, const void *bytes);

struct elf_file *module__file(const struct module *module);
/* The target's root directory, or -1. */
int module__root_fd(const struct module *module);
/* NULL-terminated. */
const char *const *module__debug_dirs(const struct module *module);

const struct code_segment *module__code_segments(const struct module *module, size_t *count);
bool module__has_code(const struct module *module, uint64_t address, uint64_t size);
int module__read_code(const struct module *module, uint64_t address, void *buffer, size_t size);
/* Reads from any segment's file-backed part, without relocating. */
int module__read_data(const struct module *module, uint64_t address, void *buffer, size_t size);

/* Makes the set take files for the ELF @machine instead, so that either CPU can test the other. */
void module_set__set_machine(struct module_set *set, uint16_t machine);
