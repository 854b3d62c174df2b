/* Where a tail jump leads, as far as its own file tells. */
#pragma once

#include "target/function.h"

struct destination {
	uint64_t address;	     /* of a function in this file, or 0 */
	bool returns_first_argument; /* as memset does, so the result is known at the jump */
};

struct destination tail_jump__destination(struct module *module, const struct instruction *jump);
