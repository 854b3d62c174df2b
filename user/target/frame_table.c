/* libdw sizes a frame's state by the highest register named, and copies it for every
 * DW_CFA_remember_state, so a few hostile bytes would cost it gigabytes on each look-up.
 */
#include "target/frame_table.h"

#include <dwarf.h>
#include <stdlib.h>
#include <string.h>

#include "util/mem.h"
#include "util/table.h"

#define MAX_SECTION_BYTES (256 * MIB)
/* Each look-up runs a whole program. Intel MKL's longest has 54 KB, with some 500 saved states. */
#define MAX_PROGRAM_BYTES (MIB / 4)
#define MAX_REMEMBERED_STATES 4096
#define MAX_BLOCK_BYTES 1024
#define MAX_ENTRIES (UINT64_C(4) << 20)
#define MAX_REGISTER 255
#define ENCODING_FORMAT 0x0f
#define ENCODING_BASE 0xf0

/* The layout of .eh_frame_hdr. */
#define SEARCH_COUNT_AT 8
#define SEARCH_ROWS_AT 12
#define SEARCH_ROW_BYTES 8
#define SEARCH_FDE_COLUMN 4

struct cie {
	uint8_t encoding;
	bool has_sized_augmentation;
};

struct scan {
	Elf_Data *data;
	uint64_t address;
	struct table cies;
	uint8_t *fde_starts; /* a bit for each byte of the section */
	struct range_list *list;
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

void range_list__add(struct range_list *list, struct code_range range)
{
	list->ranges = array_grow(list->ranges, list->count, sizeof(range));
	list->ranges[list->count++] = range;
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
		range_list__add(scan->list, range);
	scan->fde_starts[offset / 8] |= 1U << (offset % 8);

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
		/* A terminator, which the search table may point past. */
		if (result > 0)
			next = offset + sizeof(uint32_t);
		else if (result < 0 || next <= offset ||
			 !(dwarf_cfi_cie_p(&entry) ? scan_cie(scan, offset, &entry.cie) :
						     scan_fde(scan, offset, &entry.fde)))
			return false;
	}
	return false;
}

/* libdw goes wherever .eh_frame_hdr points, which must therefore be to FDEs that were checked. */
static bool search_table_is_safe(const struct scan *scan, const struct elf_file *file)
{
	static const uint8_t usual[] = { 1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
					 DW_EH_PE_datarel | DW_EH_PE_sdata4 };
	GElf_Shdr header;
	Elf_Scn *section = elf_file__section(file, ".eh_frame_hdr", &header);
	const Elf_Data *data = section ? elf_rawdata(section, NULL) : NULL;
	const uint8_t *bytes = data ? data->d_buf : NULL;
	uint64_t count;

	if (!bytes || data->d_size < sizeof(usual) || bytes[2] == DW_EH_PE_omit)
		return true;
	if (data->d_size < SEARCH_ROWS_AT || memcmp(bytes, usual, sizeof(usual)) != 0)
		return false;
	count = read_encoded(bytes + SEARCH_COUNT_AT, DW_EH_PE_udata4);
	if (count > (data->d_size - SEARCH_ROWS_AT) / SEARCH_ROW_BYTES)
		return false;
	for (const uint8_t *row = bytes + SEARCH_ROWS_AT; count--; row += SEARCH_ROW_BYTES) {
		uint64_t offset = header.sh_addr - scan->address +
				  read_encoded(row + SEARCH_FDE_COLUMN, DW_EH_PE_sdata4);

		if (offset >= scan->data->d_size ||
		    !(scan->fde_starts[offset / 8] & (1U << (offset % 8))))
			return false;
	}
	return true;
}

static bool scan_section(struct scan *scan, const struct elf_file *file, bool is_eh_frame)
{
	size_t old_count = scan->list->count;
	bool safe;

	if (!scan->data || !scan->data->d_buf)
		return false;
	scan->fde_starts = xcalloc(scan->data->d_size / 8 + 1, 1);
	safe = scan_entries(scan, file, is_eh_frame) &&
	       (!is_eh_frame || search_table_is_safe(scan, file));
	if (!safe)
		scan->list->count = old_count;
	free(scan->fde_starts);
	table__clear(&scan->cies, free);
	return safe;
}

/* With several sections of one name, libdw might choose another than the one that was checked. */
static size_t count_sections(const struct elf_file *file, const char *wanted)
{
	Elf_Scn *section = NULL;
	GElf_Shdr header;
	const char *name;
	size_t count = 0;

	while ((section = elf_file__next_section(file, section, &header, &name)))
		count += strcmp(name, wanted) == 0;
	return count;
}

bool frame_table__scan_eh_frame(struct elf_file *file, struct range_list *list)
{
	struct scan scan = { .list = list };
	GElf_Shdr header;

	if (count_sections(file, ".eh_frame") != 1 || count_sections(file, ".eh_frame_hdr") > 1 ||
	    !elf_file__sections_fit(file, ".eh_frame", MAX_SECTION_BYTES))
		return false;
	scan.data = elf_rawdata(elf_file__section(file, ".eh_frame", &header), NULL);
	scan.address = header.sh_addr;
	return scan_section(&scan, file, true);
}

bool frame_table__scan_debug_frame(struct elf_file *file, struct range_list *list)
{
	size_t plain = count_sections(file, ".debug_frame");
	struct scan scan = { .list = list };
	GElf_Shdr header;

	/* Opening the DWARF inflates the section. */
	if (plain + count_sections(file, ".zdebug_frame") != 1 ||
	    !elf_file__sections_fit(file, "debug_frame", MAX_SECTION_BYTES) ||
	    !elf_file__dwarf(file))
		return false;
	scan.data = elf_getdata(
		elf_file__section(file, plain ? ".debug_frame" : ".zdebug_frame", &header), NULL);
	return scan_section(&scan, file, false);
}
