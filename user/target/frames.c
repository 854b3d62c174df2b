#include "target/frames.h"

#include <dwarf.h>
#include <stdlib.h>

#include "target/frame_table.h"
#include "target/module_internal.h"
#include "util/mem.h"

/* DWARF's register numbers. */
#define X86_64_RBP 6
#define X86_64_RSP 7
#define AARCH64_X29 29
#define AARCH64_SP 31

enum {
	EH_FRAME,
	DEBUG_FRAME,
	SOURCE_COUNT
};

struct frame_source {
	bool loaded;
	Dwarf_CFI *cfi;		/* NULL if the section is missing or unsafe */
	struct range_list list; /* ends with an empty range */
};

static void free_sources(void *data)
{
	struct frame_source *sources = data;

	/* The other belongs to the file's DWARF. */
	dwarf_cfi_end(sources[EH_FRAME].cfi);
	for (size_t i = 0; i < SOURCE_COUNT; i++)
		free(sources[i].list.ranges);
	free(sources);
}

/* Each loads on its own first use, since .debug_frame brings in all of a file's DWARF. */
static const struct frame_source *source_of(struct module *module, size_t index)
{
	struct module_cache *cache = module__cache(module, CACHE_FRAMES);
	struct elf_file *file = module__file(module);
	struct frame_source *source;

	if (!cache->data)
		*cache = (struct module_cache){ xcalloc(SOURCE_COUNT, sizeof(*source)),
						free_sources };
	source = (struct frame_source *)cache->data + index;
	if (source->loaded)
		return source;
	if (index == EH_FRAME && frame_table__scan_eh_frame(file, &source->list))
		source->cfi = dwarf_getcfi_elf(file->elf);
	if (index == DEBUG_FRAME && frame_table__scan_debug_frame(file, &source->list))
		source->cfi = dwarf_getcfi(elf_file__dwarf(file));
	range_list__add(&source->list, (struct code_range){ 0 });
	source->loaded = true;
	return source;
}

Dwarf_Frame *frames__state_at(struct module *module, uint64_t address)
{
	Dwarf_Frame *state;

	for (size_t i = 0; i < SOURCE_COUNT; i++)
		if (dwarf_cfi_addrframe(source_of(module, i)->cfi, address, &state) == 0)
			return state;
	return NULL;
}

const struct code_range *frames__range_at(struct module *module, uint64_t address)
{
	for (size_t i = 0; i < SOURCE_COUNT; i++) {
		const struct code_range *range = source_of(module, i)->list.ranges;

		for (; range->end; range++)
			if (address >= range->start && address < range->end)
				return range;
	}
	return NULL;
}

int frames__fp_register(const struct module *module)
{
	return module__file(module)->machine == EM_X86_64 ? X86_64_RBP : AARCH64_X29;
}

struct cfa_rule frames__cfa(const struct module *module, Dwarf_Frame *state)
{
	Dwarf_Word sp = module__file(module)->machine == EM_X86_64 ? X86_64_RSP : AARCH64_SP;
	struct cfa_rule rule = { .base = CFA_OTHER };
	Dwarf_Op *ops;
	size_t count;

	if (dwarf_frame_cfa(state, &ops, &count) || count != 1 || ops->atom != DW_OP_bregx)
		return rule;
	if (ops->number == sp)
		rule.base = CFA_SP;
	else if (ops->number == (Dwarf_Word)frames__fp_register(module))
		rule.base = CFA_FP;
	rule.offset = (int64_t)ops->number2;
	return rule;
}
