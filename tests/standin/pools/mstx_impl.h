/*
 * One copy of mstx, with the linkage MSTX_API. As in the real one, each slot first holds a function
 * that looks for an injector and then enters the public function a second time.
 */
#pragma once

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "../../../user/mstx/abi.h"

/* X(name, slot, parameters, arguments). Those under Y return a value, which is 0 with no tool. */
/* clang-format off */
#define MSTX_PUBLIC(X, Y) \
	X(mstxMarkA, mark, (const char *message, void *stream), (message, stream)) \
	Y(uint64_t, mstxRangeStartA, range_start, (const char *message, void *stream), \
	  (message, stream)) \
	X(mstxRangeEnd, range_end, (uint64_t id), (id)) \
	X(mstxGetToolId, get_tool_id, (uint64_t *id), (id)) \
	Y(void *, mstxDomainCreateA, domain_create, (const char *name), (name)) \
	X(mstxDomainDestroy, domain_destroy, (void *domain), (domain)) \
	X(mstxDomainMarkA, domain_mark, (void *domain, const char *message, void *stream), \
	  (domain, message, stream)) \
	Y(uint64_t, mstxDomainRangeStartA, domain_range_start, \
	  (void *domain, const char *message, void *stream), (domain, message, stream)) \
	X(mstxDomainRangeEnd, domain_range_end, (void *domain, uint64_t id), (domain, id)) \
	Y(uint64_t, mstxMemHeapRegister, heap_register, \
	  (void *domain, const struct mstx_heap_desc *desc), (domain, desc)) \
	X(mstxMemHeapUnregister, heap_unregister, (void *domain, uint64_t heap), (domain, heap)) \
	X(mstxMemRegionsRegister, regions_register, \
	  (void *domain, const struct mstx_register_batch *batch), (domain, batch)) \
	X(mstxMemRegionsUnregister, regions_unregister, \
	  (void *domain, const struct mstx_unregister_batch *batch), (domain, batch)) \
	X(mstxMemPermissionsAssign, permissions_assign, \
	  (void *domain, const struct mstx_permissions_batch *batch), (domain, batch))
/* clang-format on */

static struct mstx_tables context;
static void initialise_once(void);

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and parameter lists
#define DEFINE_PROCEDURE(name, slot, parameters, arguments) \
	MSTX_API void name parameters                       \
	{                                                   \
		if (context.slots.api.slot)                 \
			context.slots.api.slot arguments;   \
	}                                                   \
	static void first_##slot parameters                 \
	{                                                   \
		initialise_once();                          \
		name arguments;                             \
	}
#define DEFINE_FUNCTION(type, name, slot, parameters, arguments)                      \
	MSTX_API type name parameters                                                 \
	{                                                                             \
		return context.slots.api.slot ? context.slots.api.slot arguments : 0; \
	}                                                                             \
	static type first_##slot parameters                                           \
	{                                                                             \
		initialise_once();                                                    \
		return name arguments;                                                \
	}
// NOLINTEND(bugprone-macro-parentheses)
MSTX_PUBLIC(DEFINE_PROCEDURE, DEFINE_FUNCTION)

#define FIRST_PROCEDURE(name, slot, ...) .slot = first_##slot,
#define FIRST_FUNCTION(type, name, slot, ...) .slot = first_##slot,
static struct mstx_tables context = { .slots.api = {
					      MSTX_PUBLIC(FIRST_PROCEDURE, FIRST_FUNCTION) } };

static int get_table(int module, mstx_function ***table, unsigned int *size)
{
	return mstx_tables__get(&context, module, table, size);
}

static void no_tool_id(uint64_t *id)
{
	if (id)
		*id = 0;
}

static void initialise(void)
{
	const char *path = getenv("MSTX_INJECTION_PATH");
	void *library = path ? dlopen(path, RTLD_LAZY | RTLD_LOCAL) : NULL;
	mstx_injector injector = (mstx_injector)dlsym(library, MSTX_INJECTOR_SYMBOL);
	union mstx_slots before = context.slots;
	int status = injector ? injector(get_table) : MSTX_FAIL;

	for (size_t i = 0; i < MSTX_FUNCTIONS; i++)
		if (status != MSTX_SUCCESS || context.slots.slot[i] == before.slot[i])
			context.slots.slot[i] = NULL;
	if (!context.slots.api.get_tool_id)
		context.slots.api.get_tool_id = no_tool_id;
}

static void initialise_once(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, initialise);
}
