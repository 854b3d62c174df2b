#pragma once

#include "target/module.h"

/* The link-time address that a pointer in @module's data has once it is loaded. The process itself
 * cannot be asked: the dynamic loader announces a library before it relocates it.
 */
int module__read_pointer(const struct module *module, uint64_t address, uint64_t *pointer);

#define MAX_BOUND_NAME_BYTES 32

/* What the dynamic loader puts in a slot that names a function. */
struct bound_function {
	char name[MAX_BOUND_NAME_BYTES]; /* cut short if need be; empty if it has none */
	uint64_t address;		 /* if this file defines it, or 0 */
	bool is_resolver;		 /* the address is that of an IFUNC */
	bool is_variable; /* the slot is the program's own, and this only its first value */
};

/* Returns false if the loader binds no function to @slot. */
bool module__bound_function(const struct module *module, uint64_t slot,
			    struct bound_function *bound);
