#include "target/frame_entry.h"

#include <dwarf.h>
#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

#define MAX_ENTRY_BYTES MIB
#define SECTION_NAME ".eh_frame"

/* What every entry opens with, in the 32-bit format of .eh_frame. */
struct entry_head {
	uint32_t length; /* of all that follows it */
	uint32_t cie;	 /* how far back that lies; 0 in a CIE */
};

struct entry_image {
	Elf64_Ehdr header;
	Elf64_Shdr sections[3];
	char names[16];
	uint8_t entries[];
};

/* Where an entry's parts lie in its section. */
struct extent {
	uint64_t cie, body, body_size;
};

static bool read_bytes(const struct frame_section *section, uint64_t offset, void *to, size_t size)
{
	if (offset > section->size || size > section->size - offset)
		return false;
	if (!section->inflated)
		return !elf_file__read(section->file, section->offset + offset, to, size);
	memcpy(to, section->inflated + offset, size);
	return true;
}

static bool measure(const struct frame_section *section, uint64_t offset, struct extent *extent)
{
	uint64_t length = 0, cie = 0, width = sizeof(uint32_t);

	if (!read_bytes(section, offset, &length, width))
		return false;
	if (length == DWARF3_LENGTH_64_BIT) {
		offset += width;
		width = sizeof(uint64_t);
	}
	if (!read_bytes(section, offset, &length, width) || length < width ||
	    length > MAX_ENTRY_BYTES || !read_bytes(section, offset + width, &cie, width))
		return false;
	*extent = (struct extent){ section->is_eh_frame ? offset + width - cie : cie,
				   offset + 2 * width, length - width };
	return true;
}

static bool copy_entry(const struct frame_section *section, const struct extent *extent,
		       uint32_t cie, uint8_t *to)
{
	const struct entry_head head = { sizeof(head.cie) + extent->body_size, cie };

	return read_bytes(section, extent->body, mempcpy(to, &head, sizeof(head)),
			  extent->body_size);
}

static void describe(struct entry_image *image, uint16_t machine, uint64_t address, uint64_t size)
{
	*image = (struct entry_image){
		.header = { .e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64,
					 ELFDATA2LSB, EV_CURRENT },
			    .e_type = ET_DYN,
			    .e_machine = machine,
			    .e_version = EV_CURRENT,
			    .e_shoff = offsetof(struct entry_image, sections),
			    .e_ehsize = sizeof(image->header),
			    .e_shentsize = sizeof(*image->sections),
			    .e_shnum = ARRAY_SIZE(image->sections),
			    .e_shstrndx = 1 },
		.sections[1] = { .sh_type = SHT_STRTAB,
				 .sh_offset = offsetof(struct entry_image, names),
				 .sh_size = sizeof(image->names) },
		.sections[2] = { .sh_name = 1,
				 .sh_type = SHT_PROGBITS,
				 .sh_addr = address,
				 .sh_offset = offsetof(struct entry_image, entries),
				 .sh_size = size },
		.names = "\0" SECTION_NAME,
	};
}

struct frame_entry frame_entry__read(const struct frame_section *section, uint64_t offset)
{
	struct frame_entry entry = { 0 };
	uint64_t fde_at, size, address;
	struct extent cie, fde;

	if (!measure(section, offset, &fde) || !measure(section, fde.cie, &cie))
		return entry;
	fde_at = sizeof(struct entry_head) + cie.body_size;
	size = fde_at + sizeof(struct entry_head) + fde.body_size;
	/* The FDE keeps its address, since it gives that of its code relative to its own. */
	address = section->address + fde.body - (size - fde.body_size);
	entry.image = xcalloc(1, sizeof(*entry.image) + size);
	describe(entry.image, section->file->machine, address, size);
	/* The file may have changed since it was scanned, so the copy is checked again. */
	if (!copy_entry(section, &cie, 0, entry.image->entries) ||
	    !copy_entry(section, &fde, fde_at + offsetof(struct entry_head, cie),
			entry.image->entries + fde_at) ||
	    !frame_table__is_safe(section->file, entry.image->entries, size))
		return entry;
	entry.elf = elf_memory((char *)entry.image, sizeof(*entry.image) + size);
	entry.cfi = dwarf_getcfi_elf(entry.elf);
	return entry;
}

void frame_entry__clear(struct frame_entry *entry)
{
	dwarf_cfi_end(entry->cfi);
	elf_end(entry->elf);
	free(entry->image);
	*entry = (struct frame_entry){ 0 };
}
