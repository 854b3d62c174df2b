/* What a Python stack says that a block is for, by the user's rules and those for frameworks. */
#pragma once

#include "model/owners.h"

/* The levels that @frames earn, outermost first and each once, for the caller to free; or NULL. */
char *owner_rules__labels(const struct owner_rules *rules, const struct frame *const *frames,
			  uint32_t count);
