/* A module's call frame information: .eh_frame, then .debug_frame. */
#pragma once

#include <elfutils/libdw.h>
#include <stdbool.h>
#include <stdint.h>

struct module;

struct code_range {
	uint64_t start;
	uint64_t end;
};

enum cfa_base {
	CFA_OTHER,
	CFA_SP,
	CFA_FP
};

/* The canonical frame address as a register plus an offset, where it is that simple. */
struct cfa_rule {
	enum cfa_base base;
	int64_t offset;
};

/* The unwind state before the instruction at @address runs, or NULL. The caller frees it,
 * and must be done with it before the next look-up in @module.
 */
Dwarf_Frame *frames__state_at(struct module *module, uint64_t address);
struct cfa_rule frames__cfa(const struct module *module, Dwarf_Frame *state);
/* DWARF's number for rbp or x29. */
int frames__fp_register(const struct module *module);

/* The code that the FDE around @address describes, or NULL. The next range in the array is that of
 * the next FDE in the file, and is empty after the last.
 */
const struct code_range *frames__range_at(struct module *module, uint64_t address);
