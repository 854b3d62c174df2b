/* One pass over a call frame section, for the two things that libdw does not offer: the bounds of
 * each FDE, and assurance that interpreting one takes little time and memory.
 */
#pragma once

#include "target/elf_file.h"
#include "target/frames.h"

struct frame_section {
	const struct elf_file *file;
	bool is_eh_frame;
	uint64_t address, offset, size;
	const uint8_t *inflated; /* NULL if its bytes are in the file as they are */
};

struct frame_place {
	uint32_t range;	 /* an index */
	uint32_t offset; /* of the FDE in its section */
};

/* The caller frees both arrays. */
struct frame_table {
	struct code_range *ranges;  /* in file order, and then an empty one */
	struct frame_place *places; /* by address */
	size_t count;
};

/* False if @file has no such section, or too large a one. */
bool frame_section__find(const struct elf_file *file, bool is_eh_frame,
			 struct frame_section *section);
/* It has no entries if any is unsafe. */
struct frame_table frame_table__scan(const struct frame_section *section);
/* Whether libdw may be given these entries, which have the format of .eh_frame. */
bool frame_table__is_safe(const struct elf_file *file, const void *entries, size_t size);
