/* Which file is mapped where in one address space. Stacks are read some time after they were
 * taken, so a mapping remembers the epochs in which it was seen, and lingers after it has gone.
 * Within one epoch code is only added. All zeroes is an empty layout.
 */
#pragma once

#include "target/proc.h"

struct module;
struct module_set;

struct mapping {
	struct code_mapping where;
	struct module *module; /* NULL for anonymous code, or a file that cannot be read as ELF */
	uint64_t bias;
	uint32_t first_epoch, last_epoch;
	uint64_t gone_ns; /* 0 while it is mapped */
	bool is_probed;
	bool rules_preloaded;
};

struct layout {
	struct mapping *mappings;
	size_t count;
	uint32_t epoch;
	uint64_t read_ns; /* when the latest reading began */
	int open_error;	  /* the latest failure to open a file that was still mapped */
};

struct layout_reading {
	struct code_mapping *mappings;
	size_t count;
	uint64_t time_ns;
};

int layout_reading__take(pid_t tid, struct layout_reading *reading);
void layout_reading__clear(struct layout_reading *reading);

/* Whether a file that the layout has as mapped is missing from @reading. */
bool layout__has_lost_code(const struct layout *layout, const struct layout_reading *reading);
/* Opens the new files at once, so that they can be named after the process has gone. */
void layout__update(struct layout *layout, const struct layout_reading *reading, uint32_t epoch,
		    struct module_set *modules, pid_t tid);
bool layout__has_module(const struct layout *layout, const struct module *module);
bool layout__has_library(const struct layout *layout, uint64_t bias, uint32_t epoch);
/* Adds, by its name, a library that was gone before the mappings could be read. @dynamic is where
 * its dynamic section lay, which shows whether the name still leads to that file.
 */
void layout__add_departed(struct layout *layout, struct module_set *modules, const char *path,
			  uint64_t bias, uint64_t dynamic, uint32_t epoch);
void layout__clear(struct layout *layout);

const struct mapping *layout__find(const struct layout *layout, uint64_t address, uint32_t epoch);
/* Iterates over the present mappings that have a module, from *cursor = 0 until NULL. */
struct mapping *layout__next_module(const struct layout *layout, size_t *cursor);
