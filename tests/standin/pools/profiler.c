/*
 * libprofapi.so: another tool's injector. It appends each call to $STANDIN_PROFILER_LOG, and hands
 * out ids and handles that are easy to tell from ours.
 */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "../../../user/mstx/abi.h"
#include "../ascend.h"

#define TOOL_ID 0x1000
#define DOMAIN ((void *)0xd0)
#define HEAP 0x4ea9
#define REGION_BIAS 7

static uint64_t next_range = 500;

__attribute__((format(printf, 1, 2))) static void note(const char *format, ...)
{
	FILE *log = fopen(getenv("STANDIN_PROFILER_LOG"), "ae");
	va_list arguments;

	if (!log)
		abort();
	va_start(arguments, format);
	vfprintf(log, format, arguments);
	va_end(arguments);
	fclose(log);
}

/* From 0, a range's id stays 0, as with a profiler that is not recording. */
STANDIN_API void standin_set_next_range(uint64_t id)
{
	next_range = id;
}

static void domain_mark(void *domain, const char *message, void *stream)
{
	note("mark %p %s %p\n", domain, message, stream);
}

static uint64_t domain_range_start(void *domain, const char *message, void *stream)
{
	note("range_start %p %s %p\n", domain, message, stream);
	return next_range ? next_range++ : 0;
}

static void domain_range_end(void *domain, uint64_t id)
{
	note("range_end %p %" PRIu64 "\n", domain, id);
}

static void mark(const char *message, void *stream)
{
	domain_mark(NULL, message, stream);
}

static uint64_t range_start(const char *message, void *stream)
{
	return domain_range_start(NULL, message, stream);
}

static void range_end(uint64_t id)
{
	domain_range_end(NULL, id);
}

static void get_tool_id(uint64_t *id)
{
	*id = TOOL_ID;
}

static void *domain_create(const char *name)
{
	note("domain_create %s\n", name);
	return DOMAIN;
}

static void domain_destroy(void *domain)
{
	note("domain_destroy %p\n", domain);
}

static uint64_t heap_register(void *domain, const struct mstx_heap_desc *desc)
{
	note("heap_register %p %#llx\n", domain, desc->range->ptr);
	return HEAP;
}

static void heap_unregister(void *domain, uint64_t heap)
{
	note("heap_unregister %p %#" PRIx64 "\n", domain, heap);
}

static void regions_register(void *domain, const struct mstx_register_batch *batch)
{
	for (size_t i = 0; i < batch->count; i++) {
		note("region %p %#" PRIx64 " %#llx\n", domain, batch->heap, batch->ranges[i].ptr);
		batch->handles_out[i] = batch->ranges[i].ptr + REGION_BIAS;
	}
}

static void regions_unregister(void *domain, const struct mstx_unregister_batch *batch)
{
	for (size_t i = 0; i < batch->count; i++)
		note("release %p %u %#llx\n", domain, batch->refs[i].type, batch->refs[i].value);
}

static void permissions_assign(void *domain, const struct mstx_permissions_batch *batch)
{
	for (const struct mstx_permission *one = batch->permissions;
	     one < batch->permissions + batch->count; one++)
		note("permit %p %u %u %#llx\n", domain, one->flags, one->region.type,
		     one->region.value);
}

int InitInjectionMstx(mstx_table_getter get_table)
{
	static const union mstx_slots all = {
		{ mark, range_start, range_end, get_tool_id, domain_create, domain_destroy,
		  domain_mark, domain_range_start, domain_range_end, heap_register, heap_unregister,
		  regions_register, regions_unregister, permissions_assign }
	};
	const mstx_function *next = all.slot;
	mstx_function **table;
	unsigned int size;

	for (int module = 1; get_table(module, &table, &size) == MSTX_SUCCESS; module++)
		for (unsigned int i = 1; i < size; i++)
			*table[i] = *next++;
	return MSTX_SUCCESS;
}
