/* The arguments of the 14 mstx functions, and the protocol by which an injector supplies them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "../../include/mstx_probes.h"

enum mstx_status {
	MSTX_SUCCESS,
	MSTX_FAIL,
};

/* mstxMemHeapDesc_t */
struct mstx_heap_desc {
	uint32_t usage;
	uint32_t type;
	const struct mstx_range *range;
};

/* mstxMemRegionsRegisterBatch_t */
struct mstx_register_batch {
	uint64_t heap;
	uint32_t type;
	size_t count;
	const struct mstx_range *ranges;
	uint64_t *handles_out;
};

/* mstxMemRegionsUnregisterBatch_t */
struct mstx_unregister_batch {
	size_t count;
	const struct mstx_region_ref *refs;
};

/* mstxMemPermissionsAssignBatch_t */
struct mstx_permissions_batch {
	size_t count;
	const struct mstx_permission *permissions;
};

/* In the order of the modules' tables. Heap and region handles are opaque 64-bit values. */
struct mstx_api {
	void (*mark)(const char *message, void *stream);
	uint64_t (*range_start)(const char *message, void *stream);
	void (*range_end)(uint64_t id);
	void (*get_tool_id)(uint64_t *id);

	void *(*domain_create)(const char *name);
	void (*domain_destroy)(void *domain);
	void (*domain_mark)(void *domain, const char *message, void *stream);
	uint64_t (*domain_range_start)(void *domain, const char *message, void *stream);
	void (*domain_range_end)(void *domain, uint64_t id);

	uint64_t (*heap_register)(void *domain, const struct mstx_heap_desc *desc);
	void (*heap_unregister)(void *domain, uint64_t heap);
	void (*regions_register)(void *domain, const struct mstx_register_batch *batch);
	void (*regions_unregister)(void *domain, const struct mstx_unregister_batch *batch);
	void (*permissions_assign)(void *domain, const struct mstx_permissions_batch *batch);
};

typedef void (*mstx_function)(void);

#define MSTX_FUNCTIONS (sizeof(struct mstx_api) / sizeof(mstx_function))

union mstx_slots {
	struct mstx_api api;
	mstx_function slot[MSTX_FUNCTIONS];
};

/* Modules count from 1. Entry i of a module's table, from 1, is the address of a slot. */
#define MSTX_MODULES 3
#define MSTX_TABLE_MAX 6

typedef int (*mstx_table_getter)(int module, mstx_function ***table, unsigned int *size);
typedef int (*mstx_injector)(mstx_table_getter get_table);

#define MSTX_INJECTOR_SYMBOL "InitInjectionMstx"
__attribute__((visibility("default"))) int InitInjectionMstx(mstx_table_getter get_table);

static inline unsigned int mstx_first_slot(int module)
{
	static const unsigned char first[] = { 0, 4, 9, MSTX_FUNCTIONS };

	return first[module - 1];
}

static inline unsigned int mstx_table_size(int module)
{
	return mstx_first_slot(module + 1) - mstx_first_slot(module) + 1;
}

/* The side of the protocol that receives the functions. */
struct mstx_tables {
	union mstx_slots slots;
	mstx_function *entries[MSTX_MODULES][MSTX_TABLE_MAX + 1];
};

static inline int mstx_tables__get(struct mstx_tables *tables, int module, mstx_function ***table,
				   unsigned int *size)
{
	if (module < 1 || module > MSTX_MODULES || !table || !size)
		return MSTX_FAIL;
	*table = tables->entries[module - 1];
	*size = mstx_table_size(module);
	for (unsigned int i = 1; i < *size; i++)
		(*table)[i] = &tables->slots.slot[mstx_first_slot(module) + i - 1];
	return MSTX_SUCCESS;
}
