/*
 * libmemscope-mstx.so: an mstx injection library that turns each call into a USDT probe.
 *
 * It is meant to stay in a server for good, so with no tracer and no peer a call takes no lock and
 * allocates nothing, a new domain's name apart. The handle of a heap or a region is its address.
 */
#include <stdatomic.h>

#include "batch.h"
#include "peer.h"
#include "probes.h"

/* Python's mstx module cuts range ids to 32 bits. This bit tells our ids from a peer's. */
#define OWN_RANGE (UINT64_C(1) << 31)
/* ATB takes a NULL heap to mean that no tool is present, so a heap at address 0 gets this. */
#define HEAP_AT_ZERO UINT64_MAX

/* Keeps a buffer for the probes out of the untraced path's frame. */
#define TRACED_ONLY __attribute__((noinline, cold))

static uint64_t new_range_id(void)
{
	static atomic_uint last;
	uint64_t id;

	do
		id = (atomic_fetch_add_explicit(&last, 1, memory_order_relaxed) + 1) % OWN_RANGE;
	while (!id);
	return id;
}

/* A peer's id is passed on as it is. It gives 0 while it is not recording. */
static uint64_t id_from_peer(uint64_t id)
{
	return id ? id : new_range_id() | OWN_RANGE;
}

static uint64_t id_for_peer(uint64_t id)
{
	return id / OWN_RANGE == 1 ? 0 : id;
}

static void mark(const char *message, void *stream)
{
	PROBE(mark, 0, probe_text(message), (uintptr_t)stream);
	if (PEER.mark)
		PEER.mark(message, stream);
}

static uint64_t range_start(const char *message, void *stream)
{
	uint64_t id =
		PEER.range_start ? id_from_peer(PEER.range_start(message, stream)) : new_range_id();

	PROBE(range_start, 0, probe_text(message), (uintptr_t)stream, id);
	return id;
}

static void range_end(uint64_t id)
{
	PROBE(range_end, 0, id);
	if (PEER.range_end)
		PEER.range_end(id_for_peer(id));
}

/* No tool id is assigned to us, and a borrowed one would switch on another tool's conventions. */
static void get_tool_id(uint64_t *id)
{
	if (!id)
		return;
	*id = 0;
	if (PEER.get_tool_id)
		PEER.get_tool_id(id);
	PROBE(get_tool_id, *id);
}

static void *domain_create(const char *name)
{
	struct domain *domain = domain__create(name);

	if (!domain)
		return NULL;
	PROBE(domain_create, probe_text(domain->name));
	if (PEER.domain_create)
		domain->peer_handle = PEER.domain_create(name);
	return domain;
}

static void domain_destroy(void *handle)
{
	struct domain *domain = domain__from_handle(handle);

	if (!domain)
		return;
	PROBE(domain_destroy, probe_text(domain->name));
	if (PEER.domain_destroy)
		PEER.domain_destroy(domain->peer_handle);
}

static void domain_mark(void *handle, const char *message, void *stream)
{
	struct domain *domain = domain__from_handle(handle);

	if (!domain)
		return;
	PROBE(mark, probe_text(domain->name), probe_text(message), (uintptr_t)stream);
	if (PEER.domain_mark)
		PEER.domain_mark(domain->peer_handle, message, stream);
}

static uint64_t domain_range_start(void *handle, const char *message, void *stream)
{
	struct domain *domain = domain__from_handle(handle);
	uint64_t id;

	if (!domain)
		return 0;
	if (PEER.domain_range_start)
		id = id_from_peer(PEER.domain_range_start(domain->peer_handle, message, stream));
	else
		id = new_range_id() | (PEER.range_start ? OWN_RANGE : 0);
	PROBE(range_start, probe_text(domain->name), probe_text(message), (uintptr_t)stream, id);
	return id;
}

static void domain_range_end(void *handle, uint64_t id)
{
	struct domain *domain = domain__from_handle(handle);

	if (!domain)
		return;
	PROBE(range_end, probe_text(domain->name), id);
	if (PEER.domain_range_end)
		PEER.domain_range_end(domain->peer_handle, id_for_peer(id));
}

static uint64_t heap_register(void *handle, const struct mstx_heap_desc *desc)
{
	struct domain *domain = domain__from_handle(handle);
	const struct mstx_range *range = desc ? desc->range : NULL;
	uint64_t heap;

	if (!domain || !range)
		return 0;
	heap = range->ptr ? range->ptr : HEAP_AT_ZERO;
	PROBE(heap_register, probe_text(domain->name), range->device, range->ptr, range->size);
	if (PEER.heap_register)
		peer__heap_register(domain, desc, heap);
	return heap;
}

static void heap_unregister(void *handle, uint64_t heap)
{
	struct domain *domain = domain__from_handle(handle);

	if (!domain || !heap)
		return;
	PROBE(heap_unregister, probe_text(domain->name), heap == HEAP_AT_ZERO ? 0 : heap);
	if (PEER.heap_unregister)
		peer__heap_unregister(domain, heap);
}

TRACED_ONLY static void fire_register(const char *domain, const struct mstx_register_batch *batch)
{
	struct mstx_range ranges[MSTX_PROBE_BATCH] = { 0 };

	for (size_t done = 0, count; (count = next_chunk(batch->count, done)); done += count) {
		for (size_t i = 0; i < count; i++)
			ranges[i] = batch->ranges[done + i];
		mstx_probe_regions_register(probe_text(domain), (uintptr_t)ranges, count);
	}
}

static void regions_register(void *handle, const struct mstx_register_batch *batch)
{
	struct domain *domain = domain__from_handle(handle);

	if (!domain || !batch || !batch->ranges)
		return;
	if (PROBE_ENABLED(regions_register))
		fire_register(domain->name, batch);
	if (PEER.regions_register)
		peer__regions_register(domain, batch);
	if (!domain->ignores_handles && batch->handles_out)
		for (size_t i = 0; i < batch->count; i++)
			batch->handles_out[i] = batch->ranges[i].ptr;
}

TRACED_ONLY static void fire_unregister(const char *domain,
					const struct mstx_unregister_batch *batch)
{
	struct mstx_region_ref refs[MSTX_PROBE_BATCH] = { 0 };

	for (size_t done = 0, count; (count = next_chunk(batch->count, done)); done += count) {
		for (size_t i = 0; i < count; i++)
			refs[i].value = batch->refs[done + i].value;
		mstx_probe_regions_unregister(probe_text(domain), (uintptr_t)refs, count);
	}
}

static void regions_unregister(void *handle, const struct mstx_unregister_batch *batch)
{
	struct domain *domain = domain__from_handle(handle);

	if (!domain || !batch || !batch->refs)
		return;
	if (PROBE_ENABLED(regions_unregister))
		fire_unregister(domain->name, batch);
	if (PEER.regions_unregister)
		peer__regions_unregister(domain, batch);
}

TRACED_ONLY static void fire_permissions(const char *domain,
					 const struct mstx_permissions_batch *batch)
{
	struct mstx_permission permissions[MSTX_PROBE_BATCH] = { 0 };

	for (size_t done = 0, count; (count = next_chunk(batch->count, done)); done += count) {
		for (size_t i = 0; i < count; i++) {
			permissions[i].flags = batch->permissions[done + i].flags;
			permissions[i].region.value = batch->permissions[done + i].region.value;
		}
		mstx_probe_permissions_assign(probe_text(domain), (uintptr_t)permissions, count);
	}
}

static void permissions_assign(void *handle, const struct mstx_permissions_batch *batch)
{
	struct domain *domain = domain__from_handle(handle);

	if (!domain || !batch || !batch->permissions)
		return;
	if (PROBE_ENABLED(permissions_assign))
		fire_permissions(domain->name, batch);
	if (PEER.permissions_assign)
		peer__permissions_assign(domain, batch);
}

static const union mstx_slots ours = { .api = {
					       .mark = mark,
					       .range_start = range_start,
					       .range_end = range_end,
					       .get_tool_id = get_tool_id,
					       .domain_create = domain_create,
					       .domain_destroy = domain_destroy,
					       .domain_mark = domain_mark,
					       .domain_range_start = domain_range_start,
					       .domain_range_end = domain_range_end,
					       .heap_register = heap_register,
					       .heap_unregister = heap_unregister,
					       .regions_register = regions_register,
					       .regions_unregister = regions_unregister,
					       .permissions_assign = permissions_assign,
				       } };

/* Each copy of mstx in the process calls this once. Older ones have fewer modules and slots. */
int InitInjectionMstx(mstx_table_getter get_table)
{
	if (!get_table)
		return MSTX_FAIL;
	if (peer__is_search(get_table))
		return peer__step_aside(get_table);
	peer__connect();

	for (int module = 1; module <= MSTX_MODULES; module++) {
		mstx_function **table = NULL;
		unsigned int size = 0;

		if (get_table(module, &table, &size) != MSTX_SUCCESS || !table)
			continue;
		for (unsigned int i = 1; i < size && i < mstx_table_size(module); i++)
			if (table[i])
				*table[i] = ours.slot[mstx_first_slot(module) + i - 1];
	}
	return MSTX_SUCCESS;
}
