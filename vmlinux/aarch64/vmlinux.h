#pragma once

/* The user-visible start of the structure, so it needs no relocation. */
struct pt_regs {
	unsigned long regs[31];
	unsigned long sp, pc, pstate;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct pt_regs___kernel {
	unsigned long orig_x0;
	int syscallno;
};

struct thread_struct {
	struct {
		unsigned long tp_value;
	} uw;
};

#pragma clang attribute pop

#include "../common.h"
