/* An ELF file that a target maps. The target controls its bytes and may change them at any time,
 * so it is read, never mapped, and nothing in it is trusted. Addresses are link-time addresses.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

struct module;
struct module_set;

/* @debug_dirs is NULL-terminated, searched before /usr/lib/debug, and must outlive the set. */
struct module_set *module_set__new(const char *const *debug_dirs);
/* Every module must have been released. */
void module_set__free(struct module_set *set);
/* Iterates from NULL to NULL. */
struct module *module_set__next(const struct module_set *set, const struct module *module);

/* Takes @fd, also on failure. One file gives one module, shared by reference, until it is written
 * to. @path is the name that the target knows it by, and @root_fd that target's root directory (or
 * negative; duplicated if kept), under which debug files are looked for later. Reads only headers.
 * Returns -ENOEXEC for anything but a regular 64-bit ELF file for this CPU.
 */
int module_set__open(struct module_set *set, int fd, const char *path, int root_fd,
		     struct module **module);
struct module *module__hold(struct module *module);
void module__release(struct module *module);

/* Whether the file has been written to since it was opened, which voids all that was read from it.
 */
bool module__is_rewritten(const struct module *module);
/* For a file that may have been written to, whatever its size and times say. It is then opened
 * anew.
 */
void module__void(struct module *module);
bool module__is_void(const struct module *module);
/* Never 0, and never that of another module of the set. */
uint64_t module__id(const struct module *module);
/* As it was when the file was opened. */
struct timespec module__change_time(const struct module *module);
int module__fd(const struct module *module);
const char *module__path(const struct module *module);
/* Total size of the executable segments. */
uint64_t module__code_size(const struct module *module);
/* What to add to a link-time address, given an executable mapping of the file. */
int module__load_bias(const struct module *module, uint64_t map_start, uint64_t map_offset,
		      uint64_t *bias);
/* Fails unless @address lies in the file-backed part of an executable segment. */
int module__code_offset(const struct module *module, uint64_t address, uint64_t *file_offset);

enum symbol_kind {
	SYMBOL_FUNCTION,
	SYMBOL_IFUNC,
	SYMBOL_OBJECT,
	SYMBOL_IMPORT,
	/* Named "provider:probe". Its size is its semaphore's offset in the file, or 0. */
	SYMBOL_USDT,
};

struct module_symbol {
	uint32_t name_index;
	enum symbol_kind kind;
	uint64_t address;
	uint64_t size;
};

/* A set of exact symbol names, prepared once for many look-ups. @names must outlive it. */
struct symbol_query;
struct symbol_query *symbol_query__new(const char *const *names, size_t count);
/* A module that defines @name has its debug file searched too, which costs too much for all. */
void symbol_query__use_debug_files(struct symbol_query *query, const char *name);
void symbol_query__free(struct symbol_query *query);

/* Finds every definition (all versions, each name and address once) and import of the names, in
 * .dynsym and .symtab. The answer belongs to the module, which remembers it for that query.
 */
const struct module_symbol *module__find_symbols(struct module *module,
						 const struct symbol_query *query, size_t *count);
