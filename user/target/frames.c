#include "target/frames.h"

#include <dwarf.h>
#include <stdlib.h>
#include <string.h>

#include "target/module_internal.h"
#include "util/mem.h"
#include "util/table.h"

#define MAX_CFI_BYTES (256 * MIB)
#define MAX_RANGES (UINT64_C(4) << 20)
#define ENCODING_FORMAT 0x0f
#define ENCODING_BASE 0xf0

enum {
	X86_64_RBP = 6,
	X86_64_RSP = 7,
	AARCH64_X29 = 29,
	AARCH64_SP = 31
};

struct frames {
	Dwarf_CFI *eh_frame;
	bool has_debug_frame;
	struct code_range *ranges; /* NULL until first needed */
	size_t range_count;
};

static void free_frames(void *data)
{
	struct frames *frames = data;

	dwarf_cfi_end(frames->eh_frame);
	free(frames->ranges);
	free(frames);
}

static bool eh_frame_fits(const struct elf_file *file)
{
	GElf_Shdr header;

	/* Without the section, libdw goes by PT_GNU_EH_FRAME and reads to the end of the file. */
	if (!elf_file__section(file, ".eh_frame", &header))
		return file->size <= MAX_CFI_BYTES;
	return elf_file__sections_fit(file, ".eh_frame", MAX_CFI_BYTES);
}

static Elf_Scn *debug_frame_section(const struct elf_file *file, GElf_Shdr *header)
{
	Elf_Scn *section = elf_file__section(file, ".debug_frame", header);

	return section ? section : elf_file__section(file, ".zdebug_frame", header);
}

static struct frames *frames_of(struct module *module)
{
	struct module_cache *cache = module__cache(module, CACHE_FRAMES);
	const struct elf_file *file = module__file(module);
	struct frames *frames = cache->data;
	GElf_Shdr header;

	if (frames)
		return frames;
	frames = xcalloc(1, sizeof(*frames));
	if (eh_frame_fits(file))
		frames->eh_frame = dwarf_getcfi_elf(file->elf);
	frames->has_debug_frame = debug_frame_section(file, &header) &&
				  elf_file__sections_fit(file, "debug_frame", MAX_CFI_BYTES);
	*cache = (struct module_cache){ frames, free_frames };
	return frames;
}

Dwarf_Frame *frames__state_at(struct module *module, uint64_t address)
{
	const struct frames *frames = frames_of(module);
	Dwarf_Frame *state;

	if (dwarf_cfi_addrframe(frames->eh_frame, address, &state) == 0)
		return state;
	if (frames->has_debug_frame &&
	    dwarf_cfi_addrframe(dwarf_getcfi(elf_file__dwarf(module__file(module))), address,
				&state) == 0)
		return state;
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

/* libdw splits a section into entries but keeps an FDE's bounds to itself, hence what follows. */

static size_t encoded_size(uint8_t encoding)
{
	switch (encoding & ENCODING_FORMAT) {
	case DW_EH_PE_udata4:
	case DW_EH_PE_sdata4:
		return 4;
	case DW_EH_PE_absptr:
	case DW_EH_PE_udata8:
	case DW_EH_PE_sdata8:
		return 8;
	default:
		return 0;
	}
}

static uint64_t read_encoded(const uint8_t *bytes, uint8_t encoding)
{
	uint64_t value = 0;

	memcpy(&value, bytes, encoded_size(encoding));
	return (encoding & ENCODING_FORMAT) == DW_EH_PE_sdata4 ? (uint64_t)(int32_t)value : value;
}

static uint8_t address_encoding(const Dwarf_CIE *cie)
{
	size_t used = 0;

	if (cie->augmentation[0] != 'z')
		return cie->augmentation[0] ? DW_EH_PE_omit : DW_EH_PE_absptr;
	for (const char *letter = cie->augmentation + 1; *letter; letter++) {
		if (!strchr("LPR", *letter))
			continue;
		if (used >= cie->augmentation_data_size)
			return DW_EH_PE_omit;
		if (*letter == 'R')
			return cie->augmentation_data[used];
		used += 1 + (*letter == 'P' ? encoded_size(cie->augmentation_data[used]) : 0);
	}
	return DW_EH_PE_absptr;
}

static void add_range(struct frames *frames, struct code_range range)
{
	frames->ranges = array_grow(frames->ranges, frames->range_count, sizeof(range));
	frames->ranges[frames->range_count++] = range;
}

static void add_fde(struct frames *frames, const Dwarf_FDE *fde, uint64_t fde_address,
		    uint8_t encoding)
{
	size_t size = encoded_size(encoding);
	struct code_range range;

	if (!size || fde->end - fde->start < (ptrdiff_t)(2 * size))
		return;
	range.start = read_encoded(fde->start, encoding);
	if ((encoding & ENCODING_BASE) == DW_EH_PE_pcrel)
		range.start += fde_address;
	else if (encoding & ENCODING_BASE)
		return;
	range.end = range.start + read_encoded(fde->start + size, encoding);
	/* Linkers leave the FDEs of discarded functions at address 0. */
	if (range.start && range.end > range.start)
		add_range(frames, range);
}

static void add_section(struct frames *frames, const struct elf_file *file, Elf_Data *data,
			uint64_t address, bool is_eh_frame)
{
	const unsigned char *ident = (const unsigned char *)elf_getident(file->elf, NULL);
	Dwarf_Off offset = 0, next;
	struct table encodings = { 0 };

	while (data && data->d_buf && frames->range_count < MAX_RANGES) {
		Dwarf_CFI_Entry entry;
		const uint8_t *encoding;

		if (dwarf_next_cfi(ident, data, is_eh_frame, offset, &next, &entry) ||
		    next <= offset)
			break;
		if (dwarf_cfi_cie_p(&entry)) {
			uint8_t *known = xcalloc(1, 1);

			*known = address_encoding(&entry.cie);
			table__put(&encodings, offset, known);
		} else if ((encoding = table__get(&encodings, entry.fde.CIE_pointer))) {
			add_fde(frames, &entry.fde,
				address + (entry.fde.start - (const uint8_t *)data->d_buf),
				*encoding);
		}
		offset = next;
	}
	table__clear(&encodings, free);
}

static void load_ranges(struct frames *frames, struct elf_file *file)
{
	GElf_Shdr header;
	Elf_Scn *section = elf_file__section(file, ".eh_frame", &header);

	if (section && frames->eh_frame)
		add_section(frames, file, elf_rawdata(section, NULL), header.sh_addr, true);
	/* Opening the DWARF inflates the section. */
	if (frames->has_debug_frame && elf_file__dwarf(file))
		add_section(frames, file, elf_getdata(debug_frame_section(file, &header), NULL), 0,
			    false);
	add_range(frames, (struct code_range){ 0 });
}

const struct code_range *frames__range_at(struct module *module, uint64_t address)
{
	struct frames *frames = frames_of(module);

	if (!frames->ranges)
		load_ranges(frames, module__file(module));
	for (const struct code_range *range = frames->ranges; range->end; range++)
		if (address >= range->start && address < range->end)
			return range;
	return NULL;
}
