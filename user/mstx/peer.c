#include "peer.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define FORWARD_VARIABLE "MEMSCOPE_MSTX_FORWARD"
/* A module that only our own getter admits to having. */
#define MODULE_OF_SEARCH 0x6d656d73

struct mstx_tables peer_tables;

static int get_peer_table(int module, mstx_function ***table, unsigned int *size)
{
	if (module == MODULE_OF_SEARCH)
		return MSTX_SUCCESS;
	return mstx_tables__get(&peer_tables, module, table, size);
}

static mstx_injector find_injector(void *library)
{
	mstx_injector injector = (mstx_injector)dlsym(library, MSTX_INJECTOR_SYMBOL);

	/* The program's next dlerror() must not report a lookup of ours. */
	if (!injector)
		dlerror();
	return injector;
}

static mstx_injector load_injector(const char *path)
{
	void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
	mstx_injector injector = library ? find_injector(library) : NULL;

	if (!injector)
		fprintf(stderr,
			"libmemscope-mstx: not forwarding: %s; set " FORWARD_VARIABLE
			" to an mstx injection library\n",
			library ? "the library has no " MSTX_INJECTOR_SYMBOL : dlerror());
	return injector;
}

void peer__connect(void)
{
	/* Not pthread_once: a waiter may hold the dynamic linker's lock, which we are to take. */
	static atomic_flag started = ATOMIC_FLAG_INIT;
	const char *path = secure_getenv(FORWARD_VARIABLE);
	mstx_injector injector;

	if (atomic_flag_test_and_set(&started))
		return;
	injector = path && *path ? load_injector(path) : find_injector(RTLD_DEFAULT);
	if (injector && injector(get_peer_table) != MSTX_SUCCESS)
		PEER = (struct mstx_api){ 0 };
}

bool peer__is_search(mstx_table_getter get_table)
{
	mstx_function **table;
	unsigned int size;

	return get_table(MODULE_OF_SEARCH, &table, &size) == MSTX_SUCCESS;
}

int peer__step_aside(mstx_table_getter get_table)
{
	mstx_injector next = find_injector(RTLD_NEXT);

	return next ? next(get_table) : MSTX_FAIL;
}
