#include "target/relocation.h"

#include <errno.h>

#include "target/module_internal.h"

#define MAX_RELOCATION_BYTES (64 * MIB)

int module__read_pointer(const struct module *module, uint64_t address, uint64_t *pointer)
{
	const struct elf_file *file = module__file(module);
	uint32_t relative = file->machine == EM_AARCH64 ? R_AARCH64_RELATIVE : R_X86_64_RELATIVE;
	GElf_Shdr header;
	Elf_Scn *section = elf_file__section(file, ".rela.dyn", &header);
	Elf_Data *data;
	GElf_Rela entry;

	if (section && header.sh_size > MAX_RELOCATION_BYTES)
		return -EFBIG;
	data = section ? elf_getdata(section, NULL) : NULL;
	for (int i = 0; data && gelf_getrela(data, i, &entry); i++) {
		if (entry.r_offset != address)
			continue;
		if (GELF_R_TYPE(entry.r_info) != relative)
			return -ENOTSUP;
		*pointer = (uint64_t)entry.r_addend;
		return 0;
	}
	/* A fixed executable has the value in place, as does a file with packed relocations. */
	return module__read_data(module, address, pointer, sizeof(*pointer));
}
