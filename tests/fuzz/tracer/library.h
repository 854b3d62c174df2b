/* Opens bytes as an ELF file, and checks the probe sites that are found in it. */
#pragma once

#include <assert.h>
#include <fcntl.h>
#include <unistd.h>

#include "input.h"
#include "target/module_internal.h"
#include "target/sites.h"

#define MAX_FUNCTIONS 48

struct functions {
	Elf64_Sym symbols[MAX_FUNCTIONS];
	size_t count;
};

static inline void note_function(void *context, const Elf64_Sym *symbol, const char *name,
				 uint64_t name_offset)
{
	struct functions *functions = context;

	(void)name, (void)name_offset;
	if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && functions->count < MAX_FUNCTIONS)
		functions->symbols[functions->count++] = *symbol;
}

static inline void examine_function(struct module *module, uint64_t address, uint64_t size)
{
	uint64_t targets[MAX_IFUNC_TARGETS];
	const struct site_needs needs = { 1U << SOURCE_ARG0, .takes_copies = true,
					  .tolerates = size % 3, .success = SUCCESS_IF_ZERO };
	struct function_sites sites;

	if (sites__find(module, address, size, needs, &sites))
		return;
	if (sites.has_tail_jump)
		sites__follow_tail_jumps(module, address, size, needs, &sites);
	assert(address <= sites.entry);
	assert(module__has_code(module, sites.entry, 1));
	for (size_t i = 0; i < sites.return_count; i++)
		assert(module__has_code(module, sites.returns[i].address, 1));
	sites__ifunc_targets(module, address, size, targets);
}

/* Calls @examine if @bytes can be opened, as a file for whichever CPU they name. It lies among the
 * fixtures, so that a link to a debug file can lead somewhere.
 */
static inline void with_library(const uint8_t *bytes, size_t size,
				void (*examine)(struct module *, const struct functions *))
{
	const size_t machine = offsetof(Elf64_Ehdr, e_machine);
	bool is_arm = size > machine && bytes[machine] == EM_AARCH64;
	struct module_set *set = module_set__new(NULL);
	struct functions functions = { .count = 0 };
	int root = open(BUILD_DIR "/fixtures", O_PATH);
	struct module *module;

	module_set__set_machine(set, is_arm ? EM_AARCH64 : EM_X86_64);
	if (!module_set__open(set, input__file(bytes, size), "/input.so", root, &module)) {
		elf_file__for_each_symbol(module__file(module), note_function, &functions);
		examine(module, &functions);
		module__release(module);
	}
	module_set__free(set);
	close(root);
}
