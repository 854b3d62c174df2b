/* One FDE with its CIE, in the form that libdw reads. libdw wants a whole section in memory, which
 * is tens of megabytes in a large library, so it is given a small ELF file that has only these two.
 */
#pragma once

#include "target/frame_table.h"

/* All zeroes is none. */
struct frame_entry {
	struct entry_image *image;
	Elf *elf;
	Dwarf_CFI *cfi; /* NULL if the entry could not be read, or is unsafe */
};

/* @offset is that of the FDE in @section. */
struct frame_entry frame_entry__read(const struct frame_section *section, uint64_t offset);
void frame_entry__clear(struct frame_entry *entry);
