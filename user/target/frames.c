#include "target/frames.h"

#include <dwarf.h>
#include <stdlib.h>

#include "target/frame_entry.h"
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
	struct module *module; /* NULL until it is loaded */
	struct frame_section section;
	const struct code_range *ranges;
	const struct frame_place *places;
	size_t count;
	/* Look-ups come in runs within one function, so the last entry is kept. */
	const struct frame_place *place;
	struct frame_entry entry;
};

static void free_sources(void *data)
{
	struct frame_source *sources = data;

	for (size_t i = 0; i < SOURCE_COUNT; i++) {
		frame_entry__clear(&sources[i].entry);
		module__unshare(sources[i].module, sources[i].ranges);
		module__unshare(sources[i].module, sources[i].places);
	}
	free(sources);
}

static struct frame_source *source_of(struct module *module, size_t index)
{
	struct module_cache *cache = module__cache(module, CACHE_FRAMES);
	struct frame_source *source;
	struct frame_table table;

	if (!cache->data)
		*cache = (struct module_cache){ xcalloc(SOURCE_COUNT, sizeof(*source)),
						free_sources };
	source = (struct frame_source *)cache->data + index;
	if (source->module)
		return source;
	source->module = module;
	if (!frame_section__find(module__file(module), index == EH_FRAME, &source->section))
		return source;
	table = frame_table__scan(&source->section);
	source->count = table.count;
	source->ranges =
		module__share(module, table.ranges, (table.count + 1) * sizeof(*table.ranges));
	source->places = module__share(module, table.places, table.count * sizeof(*table.places));
	return source;
}

static const struct frame_place *place_of(const struct frame_source *source, uint64_t address)
{
	size_t low = 0, high = source->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (source->ranges[source->places[middle].range].start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low && address < source->ranges[source->places[low - 1].range].end ?
		       &source->places[low - 1] :
		       NULL;
}

Dwarf_Frame *frames__state_at(struct module *module, uint64_t address)
{
	for (size_t i = 0; i < SOURCE_COUNT; i++) {
		struct frame_source *source = source_of(module, i);
		const struct frame_place *place = place_of(source, address);
		Dwarf_Frame *state;

		if (!place)
			continue;
		if (place != source->place) {
			frame_entry__clear(&source->entry);
			source->entry = frame_entry__read(&source->section, place->offset);
			source->place = place;
		}
		if (dwarf_cfi_addrframe(source->entry.cfi, address, &state) == 0)
			return state;
	}
	return NULL;
}

const struct code_range *frames__range_at(struct module *module, uint64_t address)
{
	for (size_t i = 0; i < SOURCE_COUNT; i++) {
		const struct frame_source *source = source_of(module, i);
		const struct frame_place *place = place_of(source, address);

		if (place)
			return &source->ranges[place->range];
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
