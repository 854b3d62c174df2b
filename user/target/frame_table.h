/* One pass over a call frame section, for the two things that libdw does not offer: the bounds of
 * each FDE, and assurance that interpreting one takes little time and memory.
 */
#pragma once

#include "target/elf_file.h"
#include "target/frames.h"

struct range_list {
	struct code_range *ranges;
	size_t count;
};

/* Both append to @list in file order, and return whether libdw may be given the section. If not,
 * they append nothing.
 */
bool frame_table__scan_eh_frame(struct elf_file *file, struct range_list *list);
bool frame_table__scan_debug_frame(struct elf_file *file, struct range_list *list);

void range_list__add(struct range_list *list, struct code_range range);
