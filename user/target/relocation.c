#include "target/relocation.h"

#include <errno.h>

#include "target/module_internal.h"

#define MAX_RELOCATION_BYTES (64 * MIB)

/* Looks in the section @name for the relocation of @address, and fills in that section's header. */
static int find_relocation(const struct elf_file *file, const char *name, uint64_t address,
			   GElf_Shdr *header, GElf_Rela *entry)
{
	Elf_Scn *section = elf_file__section(file, name, header);
	Elf_Data *data;

	if (section && header->sh_size > MAX_RELOCATION_BYTES)
		return -EFBIG;
	data = section ? elf_getdata(section, NULL) : NULL;
	for (int i = 0; data && gelf_getrela(data, i, entry); i++)
		if (entry->r_offset == address)
			return 0;
	return -ENOENT;
}

int module__read_pointer(const struct module *module, uint64_t address, uint64_t *pointer)
{
	const struct elf_file *file = module__file(module);
	uint32_t relative = file->machine == EM_AARCH64 ? R_AARCH64_RELATIVE : R_X86_64_RELATIVE;
	GElf_Shdr header;
	GElf_Rela entry;
	int err = find_relocation(file, ".rela.dyn", address, &header, &entry);

	/* A fixed executable has the value in place, as does a file with packed relocations. */
	if (err == -ENOENT)
		return module__read_data(module, address, pointer, sizeof(*pointer));
	if (err)
		return err;
	if (GELF_R_TYPE(entry.r_info) != relative)
		return -ENOTSUP;
	*pointer = (uint64_t)entry.r_addend;
	return 0;
}

static bool read_symbol(const struct elf_file *file, size_t table_index, size_t index,
			struct bound_function *bound)
{
	GElf_Shdr table, names;
	Elf64_Sym symbol;

	if (!gelf_getshdr(elf_getscn(file->elf, table_index), &table) ||
	    !gelf_getshdr(elf_getscn(file->elf, table.sh_link), &names) ||
	    elf_file__read(file, table.sh_offset + index * sizeof(symbol), &symbol,
			   sizeof(symbol)) ||
	    elf_file__read(file, names.sh_offset + symbol.st_name, bound->name,
			   sizeof(bound->name) - 1))
		return false;
	bound->address = symbol.st_shndx == SHN_UNDEF ? 0 : symbol.st_value;
	bound->is_resolver = ELF64_ST_TYPE(symbol.st_info) == STT_GNU_IFUNC;
	return true;
}

bool module__bound_function(const struct module *module, uint64_t slot,
			    struct bound_function *bound)
{
	const struct elf_file *file = module__file(module);
	const bool is_arm = file->machine == EM_AARCH64;
	GElf_Shdr header;
	GElf_Rela entry;
	uint32_t type;

	*bound = (struct bound_function){ 0 };
	if (find_relocation(file, ".rela.plt", slot, &header, &entry) &&
	    find_relocation(file, ".rela.dyn", slot, &header, &entry))
		return false;
	type = GELF_R_TYPE(entry.r_info);
	if (type == (is_arm ? R_AARCH64_IRELATIVE : R_X86_64_IRELATIVE)) {
		bound->address = (uint64_t)entry.r_addend;
		bound->is_resolver = true;
		return true;
	}
	bound->is_variable = type == (is_arm ? R_AARCH64_ABS64 : R_X86_64_64);
	return (bound->is_variable || type == (is_arm ? R_AARCH64_JUMP_SLOT : R_X86_64_JUMP_SLOT) ||
		type == (is_arm ? R_AARCH64_GLOB_DAT : R_X86_64_GLOB_DAT)) &&
	       read_symbol(file, header.sh_link, GELF_R_SYM(entry.r_info), bound);
}
