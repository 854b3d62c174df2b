/* Boils a module's call frame information down to the rules that the unwinder follows. */
#pragma once

#include <stdint.h>

#include "unwind_rule.h"

struct module;

/* The rule for a frame that will resume at the link-time address @return_address. */
struct unwind_rule cfi__rule_at(struct module *module, uint64_t return_address);
