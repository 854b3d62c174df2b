/* The loader's side of the rule table that include/unwind.h lays out. There is one writer. */
#pragma once

#include <stdint.h>

#include "unwind.h"

/* Returns the packed rule, or 0. */
uint64_t rule_table__find(const volatile struct rule_bucket *table, uint64_t salt, uint64_t pc);
void rule_table__add(volatile struct rule_bucket *table, uint64_t salt, uint64_t pc, uint64_t rule);
