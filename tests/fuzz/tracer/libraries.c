/* Any bytes as a mapped file: headers, symbols, notes, unwind and line tables, and CPython. */
#include <stdlib.h>

#include "library.h"
#include "python/interpreter.h"
#include "stacks/cfi.h"
#include "stacks/dwarf_lines.h"
#include "stacks/symbols.h"
#include "target/module_internal.h"
#include "util/mem.h"

static void examine_return(void *module, uint64_t address)
{
	cfi__rule_at(module, address);
}

static void examine(struct module *module, const struct functions *functions)
{
	static const char *const names[] = { "leaf", "imported", "python:line" };
	static struct symbol_query *query;
	/* Here too, since a crash of the process that reads lines would go unnoticed. */
	struct dwarf_lines *lines = dwarf_lines__new(module__file(module), NULL);
	uint64_t bias;
	uint32_t line;
	size_t count;

	if (!query)
		query = symbol_query__new(names, ARRAY_SIZE(names));
	module__find_symbols(module, query, &count);
	module__load_bias(module, 0x10000, 0x1000, &bias);
	interpreter__inspect(module);
	sites__for_each_call_return(module, examine_return, module);
	for (size_t i = 0; i < functions->count; i += 5) {
		const Elf64_Sym *function = &functions->symbols[i];

		symbols__locate(module, function->st_value);
		if (lines)
			free(dwarf_lines__find(lines, function->st_value, i % 2, &line,
					       &(const char *){ NULL }));
		examine_function(module, function->st_value, i % 2 ? function->st_size : 0);
	}
	dwarf_lines__free(lines);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	with_library(data, size, examine);
	return 0;
}
