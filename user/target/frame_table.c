/* libdw sizes a frame's state by the highest register named, and copies it for every
 * DW_CFA_remember_state, so a few hostile bytes would cost it gigabytes on each look-up.
 */
#include "target/frame_table.h"

#include <dwarf.h>
#include <stdlib.h>
#include <string.h>

#include "util/containers.h"
#include "util/mem.h"

/* libtorch_cpu.so has 13 MiB, in 290,000 entries. A compressed section has to stay in memory. */
#define MAX_SECTION_BYTES (128 * MIB)
#define MAX_INFLATED_BYTES (32 * MIB)
/* Each look-up runs a whole program. Intel MKL's longest has 54 KB, with some 500 saved states. */
#define MAX_PROGRAM_BYTES (MIB / 4)
#define MAX_REMEMBERED_STATES 4096
#define MAX_BLOCK_BYTES 1024
#define MAX_ENTRIES (UINT64_C(2) << 20)
#define MAX_REGISTER 255
#define ENCODING_FORMAT 0x0f
#define ENCODING_BASE 0xf0

struct cie {
	uint8_t encoding;
	bool has_sized_augmentation;
};

struct scan {
	Elf_Data *data;
	uint64_t address;
	struct table cies;
	struct frame_table table;
};

/* r is a register, n a number, b a block with its length, a an address, and a digit that many
 * bytes. The instructions that pack an operand into the opcode are not listed.
 */
static const char *const operands[DW_CFA_advance_loc] = {
	[DW_CFA_set_loc] = "a",
	[DW_CFA_advance_loc1] = "1",
	[DW_CFA_advance_loc2] = "2",
	[DW_CFA_advance_loc4] = "4",
	[DW_CFA_offset_extended] = "rn",
	[DW_CFA_restore_extended] = "r",
	[DW_CFA_undefined] = "r",
	[DW_CFA_same_value] = "r",
	[DW_CFA_register] = "rn",
	[DW_CFA_def_cfa] = "nn",
	[DW_CFA_def_cfa_register] = "n",
	[DW_CFA_def_cfa_offset] = "n",
	[DW_CFA_def_cfa_expression] = "b",
	[DW_CFA_expression] = "rb",
	[DW_CFA_offset_extended_sf] = "rn",
	[DW_CFA_def_cfa_sf] = "nn",
	[DW_CFA_def_cfa_offset_sf] = "n",
	[DW_CFA_val_offset] = "rn",
	[DW_CFA_val_offset_sf] = "rn",
	[DW_CFA_val_expression] = "rb",
	[DW_CFA_MIPS_advance_loc8] = "8",
	[DW_CFA_GNU_args_size] = "n",
	[DW_CFA_GNU_negative_offset_extended] = "rn",
};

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
		return cie->augmentation[strspn(cie->augmentation, "S")] ? DW_EH_PE_omit :
									   DW_EH_PE_absptr;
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

static bool read_number(const uint8_t **at, const uint8_t *end, uint64_t *value)
{
	*value = 0;
	for (unsigned int shift = 0; shift < 64 && *at < end; shift += 7) {
		uint8_t byte = *(*at)++;

		*value |= (uint64_t)(byte & 0x7f) << shift;
		if (!(byte & 0x80))
			return true;
	}
	return false;
}

static bool skip_operand(char kind, const struct cie *cie, const uint8_t **at, const uint8_t *end)
{
	uint64_t value;

	if (kind == 'a')
		value = encoded_size(cie->encoding);
	else if (kind <= '8')
		value = kind - '0';
	else if (!read_number(at, end, &value))
		return false;

	if (kind == 'r' || kind == 'n')
		return kind == 'n' || value <= MAX_REGISTER;
	if (value > MAX_BLOCK_BYTES || value > (uint64_t)(end - *at))
		return false;
	*at += value;
	return true;
}

static bool program_is_safe(const struct cie *cie, const uint8_t *at, const uint8_t *end)
{
	int remembered = 0;

	if ((uint64_t)(end - at) > MAX_PROGRAM_BYTES)
		return false;
	while (at < end) {
		uint8_t opcode = *at++;
		const char *kind = NULL;

		if (opcode < ARRAY_SIZE(operands))
			kind = operands[opcode];
		else if ((opcode & 0xc0) == DW_CFA_offset)
			kind = "n";
		for (; kind && *kind; kind++)
			if (!skip_operand(*kind, cie, &at, end))
				return false;
		if (opcode == DW_CFA_remember_state && ++remembered > MAX_REMEMBERED_STATES)
			return false;
	}
	return true;
}

static void add_range(struct frame_table *table, struct code_range range, uint32_t offset)
{
	table->ranges = array_grow(table->ranges, table->count, sizeof(range));
	table->places = array_grow(table->places, table->count, sizeof(*table->places));
	table->ranges[table->count] = range;
	table->places[table->count] = (struct frame_place){ table->count, offset };
	table->count++;
}

static bool scan_cie(struct scan *scan, Dwarf_Off offset, const Dwarf_CIE *entry)
{
	struct cie *cie = xcalloc(1, sizeof(*cie));

	table__put(&scan->cies, offset, cie);
	cie->has_sized_augmentation = entry->augmentation[0] == 'z';
	cie->encoding = address_encoding(entry);
	return entry->return_address_register <= MAX_REGISTER &&
	       program_is_safe(cie, entry->initial_instructions, entry->initial_instructions_end);
}

static bool scan_fde(struct scan *scan, Dwarf_Off offset, const Dwarf_FDE *fde)
{
	const struct cie *cie = table__get(&scan->cies, fde->CIE_pointer);
	size_t size = cie ? encoded_size(cie->encoding) : 0;
	struct code_range range;
	const uint8_t *program;

	if (!size || fde->end - fde->start < (ptrdiff_t)(2 * size))
		return false;
	range.start = read_encoded(fde->start, cie->encoding);
	if ((cie->encoding & ENCODING_BASE) == DW_EH_PE_pcrel)
		range.start += scan->address + (fde->start - (const uint8_t *)scan->data->d_buf);
	else if (cie->encoding & ENCODING_BASE)
		return false;
	range.end = range.start + read_encoded(fde->start + size, cie->encoding);
	/* Linkers leave the FDEs of discarded functions at address 0. */
	if (range.start && range.end > range.start)
		add_range(&scan->table, range, offset);

	program = fde->start + 2 * size;
	if (cie->has_sized_augmentation && !skip_operand('b', cie, &program, fde->end))
		return false;
	return program_is_safe(cie, program, fde->end);
}

static bool scan_entries(struct scan *scan, const struct elf_file *file, bool is_eh_frame)
{
	const unsigned char *ident = (const unsigned char *)elf_getident(file->elf, NULL);
	Dwarf_Off offset = 0, next;

	for (uint64_t i = 0; i < MAX_ENTRIES; i++, offset = next) {
		Dwarf_CFI_Entry entry;
		int result;

		if (offset + sizeof(uint32_t) > scan->data->d_size)
			return true;
		result = dwarf_next_cfi(ident, scan->data, is_eh_frame, offset, &next, &entry);
		/* A terminator, which more entries may follow. */
		if (result > 0)
			next = offset + sizeof(uint32_t);
		else if (result < 0 || next <= offset ||
			 !(dwarf_cfi_cie_p(&entry) ? scan_cie(scan, offset, &entry.cie) :
						     scan_fde(scan, offset, &entry.fde)))
			return false;
	}
	return false;
}

bool frame_table__is_safe(const struct elf_file *file, const void *entries, size_t size)
{
	struct scan scan = { .data = &(Elf_Data){ .d_buf = (void *)entries, .d_size = size } };
	bool is_safe = scan_entries(&scan, file, true);

	table__clear(&scan.cies, free);
	free(scan.table.ranges);
	free(scan.table.places);
	return is_safe;
}

static int compare_places(const void *left, const void *right, void *ranges)
{
	const struct frame_place *a = left, *b = right;
	const struct code_range *range = ranges;

	return ORDER(range[a->range].start, range[b->range].start) ?: ORDER(b->range, a->range);
}

struct frame_table frame_table__scan(const struct frame_section *section)
{
	void *copy = section->inflated ? NULL : xcalloc(section->size, 1);
	Elf_Data data = { .d_buf = copy ?: (void *)section->inflated, .d_size = section->size };
	struct scan scan = { .data = &data, .address = section->address };
	struct frame_table *table = &scan.table;

	if ((copy && elf_file__read(section->file, section->offset, copy, section->size)) ||
	    !scan_entries(&scan, section->file, section->is_eh_frame))
		table->count = 0;
	free(copy);
	table__clear(&scan.cies, free);
	add_range(table, (struct code_range){ 0 }, 0);
	qsort_r(table->places, --table->count, sizeof(*table->places), compare_places,
		table->ranges);
	return *table;
}

static bool inflate_section(Elf_Scn *found, const GElf_Shdr *header, struct frame_section *section)
{
	const Elf_Data *data;

	if (!elf_file__sections_fit(section->file, "debug_frame", MAX_INFLATED_BYTES) ||
	    (header->sh_flags & SHF_COMPRESSED ? elf_compress : elf_compress_gnu)(found, 0, 0) < 0)
		return false;
	data = elf_getdata(found, NULL);
	if (!data || !data->d_buf)
		return false;
	section->inflated = data->d_buf;
	section->size = data->d_size;
	return true;
}

bool frame_section__find(const struct elf_file *file, bool is_eh_frame,
			 struct frame_section *section)
{
	GElf_Shdr header;
	Elf_Scn *plain =
		elf_file__section(file, is_eh_frame ? ".eh_frame" : ".debug_frame", &header);
	Elf_Scn *found =
		plain || is_eh_frame ? plain : elf_file__section(file, ".zdebug_frame", &header);

	if (!found || !header.sh_size || header.sh_size > MAX_SECTION_BYTES)
		return false;
	*section = (struct frame_section){ file, is_eh_frame, header.sh_addr, header.sh_offset,
					   .size = header.sh_size };
	if (plain && !(header.sh_flags & SHF_COMPRESSED))
		return true;
	return !is_eh_frame && inflate_section(found, &header, section);
}
