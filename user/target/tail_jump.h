/* Where a tail jump or a last call leads, as far as its own file tells. */
#pragma once

#include "target/function.h"

#define MAX_TABLE_ENTRIES 32

struct destination {
	/* The functions in this file that it may lead to; none if it may lead anywhere else. */
	uint64_t functions[MAX_TABLE_ENTRIES];
	size_t count;
	bool returns_first_argument; /* as memset does, so the result is known at the jump */
};

/* @jump is an instruction of @listing. */
struct destination tail_jump__destination(struct module *module, const struct listing *listing,
					  const struct instruction *jump);
/* Whether the direct @call is to one of the C library's functions that let go of a lock. */
bool call__only_unlocks(const struct module *module, const struct instruction *call);
