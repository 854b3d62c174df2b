/* Bounded access to an untrusted ELF file. A sparse file can claim any size at no cost, and libelf
 * and libdw read whole sections, so sizes are checked here before either library sees them.
 */
#pragma once

#include <elfutils/libdw.h>
#include <gelf.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MIB (UINT64_C(1) << 20)
/* Longer names may be cut short. */
#define MAX_SYMBOL_NAME_BYTES 16384

struct elf_file {
	int fd;
	uint64_t size;
	uint16_t machine;
	uint16_t type;
	Elf *elf;
	size_t section_names; /* index of the string table; 0 if the sections are unusable */
	Dwarf *dwarf;
	bool dwarf_tried;
};

/* Takes @fd, also on failure. -ENOEXEC unless it is a regular, 64-bit, little-endian ELF file. */
int elf_file__open(int fd, struct elf_file **file);
/* The same, but libelf maps the file, and so takes no memory for what it reads. Whoever shortens
 * the file can then kill us, so it is for the reader of stacks/lines.h alone.
 */
int elf_file__map(int fd, struct elf_file **file);
void elf_file__close(struct elf_file *file);

/* Reads exactly @size bytes. */
int elf_file__read(const struct elf_file *file, uint64_t offset, void *buffer, size_t size);

/* Iterates from NULL to NULL over the sections that have bytes in the file. */
Elf_Scn *elf_file__next_section(const struct elf_file *file, Elf_Scn *section, GElf_Shdr *header,
				const char **name);
Elf_Scn *elf_file__section(const struct elf_file *file, const char *name, GElf_Shdr *header);
/* Whether the sections with @infix in their names come to at most @limit bytes once inflated. */
bool elf_file__sections_fit(const struct elf_file *file, const char *infix, uint64_t limit);

/* The contents of a note, which live as long as the file, or NULL. */
const void *elf_file__note(const struct elf_file *file, const char *owner, uint32_t type,
			   size_t *size);

/* Reads every debug section on first use, so it is for the reader of stacks/lines.h alone. NULL if
 * there are none, or they are too large.
 */
Dwarf *elf_file__dwarf(struct elf_file *file);

/* Visits .dynsym and .symtab, keeping neither in memory. @name may end in "@VERSION", lasts for the
 * call only, and can be read again at @name_offset in the file.
 */
typedef void symbol_visitor(void *context, const Elf64_Sym *symbol, const char *name,
			    uint64_t name_offset);
void elf_file__for_each_symbol(const struct elf_file *file, symbol_visitor *visit, void *context);
