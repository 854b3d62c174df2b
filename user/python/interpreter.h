/* Recognises CPython in an ELF file by its exported symbols, which stripping leaves. */
#pragma once

#include "python/versions.h"
#include "target/layout.h"
#include "target/module.h"

#define MAX_USDT_SITES 16

struct usdt_site {
	uint64_t address;
	uint64_t semaphore; /* an offset in the file, or 0 */
};

struct usdt_sites {
	struct usdt_site items[MAX_USDT_SITES];
	size_t count;
};

/* Empty unless the build reports every call and return. */
struct call_probes {
	struct usdt_sites entries, returns;
	/* 3.11 reports calls only while its probe on lines is enabled. This raises that probe's
	 * semaphore from a function that is as good as never called, so that no line traps.
	 */
	struct usdt_site enabler;
};

/* Addresses are link-time addresses. */
struct interpreter {
	const char *problem; /* why it cannot be read; if set, nothing else is */
	struct python_version version;
	uint64_t runtime;
	uint64_t code_death; /* where to probe the destructor of code objects */
	struct call_probes calls;
};

/* The file that holds the interpreter, or NULL. */
const struct mapping *interpreter__find(const struct layout *layout);
struct interpreter interpreter__inspect(struct module *module);
