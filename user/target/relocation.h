#pragma once

#include "target/module.h"

/* The link-time address that a pointer in @module's data has once it is loaded. The process itself
 * cannot be asked: the dynamic loader announces a library before it relocates it.
 */
int module__read_pointer(const struct module *module, uint64_t address, uint64_t *pointer);
