/* Names for code addresses. Nothing is loaded until the first look-up in a module. */
#pragma once

#include <stdint.h>

#define MAX_INLINED 8

struct module;

struct source_location {
	const char *function; /* demangled; NULL if the address is in no symbol's range */
	const char *file;     /* NULL if unknown */
	uint32_t line;	      /* 0 if unknown */
	/* If that line is in a function that was inlined: its name, and the place of its call. */
	const char *inlined;
	const struct source_location *call; /* its `function` is not set */
};

/* Looks up the link-time @address as it is: pass a return address less one. The answer is cached,
 * and lives as long as the module.
 */
const struct source_location *symbols__locate(struct module *module, uint64_t address);
