/* Turns mstx's calls into marks, ranges, steps, and the blocks and totals of pools. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "providers/ascend_driver.h"
#include "providers/aten_mark.h"
#include "providers/mstx.h"
#include "util/mem.h"

/* Each is a pool, and takes a byte of its blocks' keys. Any more share the pool of no domain. */
#define MAX_CUSTOM_DOMAINS 255
#define DOMAIN_KEY_SHIFT 56
#define MAX_PLAUSIBLE_BATCH UINT32_MAX

struct heap {
	struct account *pool;
	const struct type *type;
	uint64_t address, size;
};

struct mstx_state {
	struct pool_domain custom[MAX_CUSTOM_DOMAINS];
	size_t custom_count;
	struct table hints; /* each thread's latest mstxDomainCreateA name */
	struct table heaps;
	bool has_seen_usdt;
};

static void clear(void *argument)
{
	struct mstx_state *state = argument;

	table__clear(&state->hints, free);
	table__clear(&state->heaps, free);
}

static struct mstx_state *state_of(struct call_reader *reader)
{
	static const struct provider_state kind = { sizeof(struct mstx_state), .clear = clear };

	return call_reader__state(reader, &kind);
}

static const struct pool_domain *declared_domain(const char *name)
{
	for_each_provider(provider)
		for (const struct pool_domain *at = provider->domains; at && at->name; at++)
			if (!strcmp(name, at->name))
				return at;
	return NULL;
}

/* Returns the call's domain, "" for none; or NULL if the other route has taken over. */
static const char *domain_name(struct call_reader *reader, const struct call *call, pid_t tid)
{
	state_of(reader)->has_seen_usdt |= call->row->variant == MSTX_USDT;
	if (call->row->variant == MSTX_USDT)
		return call->payload;
	if (state_of(reader)->has_seen_usdt)
		return NULL;
	if (call->row->variant == MSTX_STOCK)
		return "";
	return table__get(&state_of(reader)->hints, (uint64_t)tid) ?: "";
}

static const struct pool_domain *add_domain(struct call_reader *reader, const char *name)
{
	struct catalog *catalog = &matcher__ledger(reader->matcher)->model->stream.catalog;
	struct mstx_state *state = state_of(reader);
	char type[sizeof("mstx:") + MSTX_DOMAIN_SIZE];
	const struct pool_domain *unnamed = declared_domain("");
	struct pool_domain *domain;

	if (state->custom_count == MAX_CUSTOM_DOMAINS)
		return unnamed;
	/* With the name of a declared type, it would be added to that type's total. */
	snprintf(type, sizeof(type), "%s%s", catalog__declared_type(catalog, name) ? "mstx:" : "",
		 name);
	domain = &state->custom[state->custom_count++];
	*domain = (struct pool_domain){ catalog__text(catalog, name), catalog__type(catalog, type),
					unnamed->keyspace, false,
					(uint64_t)state->custom_count << DOMAIN_KEY_SHIFT };
	return domain;
}

static const struct pool_domain *find_domain(struct call_reader *reader, const struct call *call,
					     pid_t tid)
{
	const char *name = domain_name(reader, call, tid);
	const struct pool_domain *declared = name ? declared_domain(name) : NULL;

	if (!name || declared)
		return declared;
	for (size_t i = 0; i < state_of(reader)->custom_count; i++)
		if (!strcmp(name, state_of(reader)->custom[i].name))
			return &state_of(reader)->custom[i];
	return add_domain(reader, name);
}

void mstx_domain_create(struct call_reader *reader, const struct call *call, struct operation *op)
{
	if (domain_name(reader, call, op->tid))
		free(table__put(&state_of(reader)->hints, (uint64_t)op->tid,
				xstrdup(call->payload)));
}

struct marker {
	const struct type *type;
	const char *domain, *text;
	uint64_t stream;
	const __u64 *range_id; /* NULL for a mark */
	uint32_t step;
};

static void write_marker(struct call_reader *reader, struct operation *op,
			 const struct marker *marker)
{
	struct attrs attrs;

	attrs.count = 0;
	if (*marker->domain)
		attrs__text(&attrs, "domain", marker->domain);
	else
		attrs__null(&attrs, "domain");
	attrs__address(&attrs, "stream", marker->stream);
	if (marker->range_id)
		attrs__unsigned(&attrs, "range_id", *marker->range_id);
	if (marker->step)
		attrs__unsigned(&attrs, "step", marker->step);
	op->kind.type = marker->type;
	op->name = marker->text;
	op->address = 0;
	call_reader__event(reader, EVENT_MSTX, op, &attrs);
}

void mstx_mark(struct call_reader *reader, const struct call *call, struct operation *op)
{
	const struct mstx_text_payload *payload = call->payload;
	const struct marker marker = { TYPE(MARK), domain_name(reader, call, op->tid),
				       payload->text, .stream = call->operands[2] };

	if (marker.domain && !aten_mark__take(reader, payload->text, op))
		write_marker(reader, op, &marker);
}

void mstx_range_start(struct call_reader *reader, const struct call *call, struct operation *op)
{
	const struct mstx_text_payload *payload = call->payload;
	struct marker marker = { TYPE(RANGE_START),  domain_name(reader, call, op->tid),
				 payload->text,	     call->operands[2],
				 &call->operands[3], 0 };

	if (!marker.domain)
		return;
	marker.step = scopes__start(
		&matcher__ledger(reader->matcher)->scopes, op->tid, *marker.range_id, marker.text,
		(uint32_t)ledger__process(matcher__ledger(reader->matcher))->step);
	write_marker(reader, op, &marker);
}

void mstx_range_end(struct call_reader *reader, const struct call *call, struct operation *op)
{
	char text[sizeof("Range end from id 18446744073709551615")];
	struct marker marker = { TYPE(RANGE_END), domain_name(reader, call, op->tid), text,
				 .range_id = &call->operands[1] };

	if (!marker.domain)
		return;
	snprintf(text, sizeof(text), RANGE_END_PREFIX "%" PRIu64, (uint64_t)*marker.range_id);
	marker.step =
		scopes__end(&matcher__ledger(reader->matcher)->scopes, op->tid, *marker.range_id);
	write_marker(reader, op, &marker);
}

static void lose_heaps(struct account *pool)
{
	pool->has_stale_heaps = true;
	pool->reserved.is_known = false;
}

static void sum_heaps(struct account *pool, uint64_t gone, uint64_t added)
{
	uint64_t sum = size_sum(pool->reserved.now - gone, added);

	if (pool->has_stale_heaps || sum > MAX_BYTES)
		lose_heaps(pool);
	else
		gauge__set(&pool->reserved, sum);
}

void mstx_heap_register(struct call_reader *reader, const struct call *call, struct operation *op)
{
	const struct pool_domain *domain = find_domain(reader, call, op->tid);
	struct mstx_range range = { (__u32)call->operands[1], 0, call->operands[2],
				    call->operands[3] };
	struct block_kind kind;
	struct heap *heap;
	struct account *pool;

	if (!domain || call->code)
		return;
	if (call->row->variant != MSTX_USDT)
		range = ((const struct mstx_heap_payload *)call->payload)->range;
	kind = ascend__pool_kind(reader, domain->type, (int)range.device, range.ptr);
	pool = call_reader__account(reader, &kind);
	if (domain->heap_is_gauge) {
		gauge__set(&pool->reserved, range.size);
		return;
	}
	heap = xcalloc(1, sizeof(*heap));
	*heap = (struct heap){ pool, domain->type, range.ptr, range.size };
	heap = table__put(&state_of(reader)->heaps, range.ptr ^ domain->key_bits, heap);
	if (heap)
		sum_heaps(heap->pool, heap->size, 0);
	free(heap);
	sum_heaps(pool, 0, range.size);
}

/* The stock library hands out no handles, so which heap is meant is known only if there is one. */
static struct heap *take_only_heap(struct table *heaps, const struct pool_domain *domain)
{
	struct heap *heap, *found = NULL;
	size_t cursor = 0, count = 0;

	while ((heap = table__next(heaps, &cursor))) {
		if (heap->type != domain->type)
			continue;
		if (found) {
			lose_heaps(found->pool);
			lose_heaps(heap->pool);
		}
		found = heap;
		count++;
	}
	return count == 1 ? table__take(heaps, found->address ^ domain->key_bits) : NULL;
}

static void lose_elements(struct call_reader *reader, const struct pool_domain *domain,
			  const char *cause, uint64_t count, bool were_frees)
{
	if (count)
		matcher__lose(reader->matcher,
			      (struct loss){ cause, count, were_frees, .type = domain->type });
}

/* A heap takes its regions with it. Of one older than the attach, only the start is known. */
void mstx_heap_unregister(struct call_reader *reader, const struct call *call, struct operation *op)
{
	const struct pool_domain *domain = find_domain(reader, call, op->tid);
	struct ledger *ledger = matcher__ledger(reader->matcher);
	bool is_named = call->row->variant == MSTX_USDT, is_in_doubt = false;
	struct table *entries;
	struct heap *heap;
	void **all;

	if (!domain || domain->heap_is_gauge)
		return;
	heap = is_named ?
		       table__take(&state_of(reader)->heaps, call->operands[1] ^ domain->key_bits) :
		       take_only_heap(&state_of(reader)->heaps, domain);
	if (heap)
		sum_heaps(heap->pool, heap->size, 0);
	entries = &ledger->entries[domain->keyspace->number];
	all = table__values(entries);
	for (size_t i = 0, count = entries->count; i < count; i++) {
		struct entry *entry = all[i];

		if (entry->block.kind->type != domain->type)
			continue;
		if (heap && entry->block.address - heap->address < heap->size)
			ledger__end(ledger, entry, op);
		else if (!heap && (!is_named || entry->block.address >= call->operands[1]))
			is_in_doubt |= !entry->is_in_doubt;
	}
	lose_elements(reader, domain, "mstx_unknown_heap", is_in_doubt, true);
	free(all);
	free(heap);
}

/* Returns the domain of a batch and how many of its elements were read; NULL if it is of no use. */
static const struct pool_domain *open_batch(struct call_reader *reader, const struct call *call,
					    pid_t tid, size_t *count)
{
	const struct pool_domain *domain = find_domain(reader, call, tid);
	const struct mstx_batch_payload *payload = call->payload;

	*count = payload->batch.count < MSTX_PROBE_BATCH ? payload->batch.count : MSTX_PROBE_BATCH;
	if (domain && (call->code || payload->batch.count > MAX_PLAUSIBLE_BATCH)) {
		matcher__lose(reader->matcher,
			      (struct loss){ "unreadable_argument", 1, .casts_doubt = true });
		return NULL;
	}
	return domain;
}

static void aim(struct operation *op, const struct pool_domain *domain, uint64_t address)
{
	op->keyspace = domain->keyspace->number;
	op->key = address ^ domain->key_bits;
	op->address = address;
	op->kind.type = domain->type;
}

void mstx_regions_register(struct call_reader *reader, const struct call *call,
			   struct operation *op)
{
	const struct mstx_batch_payload *payload = call->payload;
	size_t count;
	const struct pool_domain *domain = open_batch(reader, call, op->tid, &count);

	if (!domain)
		return;
	for (const struct mstx_range *range = payload->ranges; range < payload->ranges + count;
	     range++) {
		op->kind = ascend__pool_kind(reader, domain->type, (int)range->device, range->ptr);
		op->size = op->requested_size = range->size;
		aim(op, domain, range->ptr);
		if (range->ptr)
			matcher__succeed(reader->matcher, op);
	}
	lose_elements(reader, domain, "mstx_batch_too_long", payload->batch.count - count, false);
}

void mstx_regions_unregister(struct call_reader *reader, const struct call *call,
			     struct operation *op)
{
	const struct mstx_batch_payload *payload = call->payload;
	size_t count, by_handle = 0;
	const struct pool_domain *domain = open_batch(reader, call, op->tid, &count);

	if (!domain)
		return;
	for (const struct mstx_region_ref *ref = payload->refs; ref < payload->refs + count;
	     ref++) {
		aim(op, domain, ref->value);
		if (ref->type != MSTX_REF_POINTER)
			by_handle++;
		else if (ref->value)
			matcher__succeed(reader->matcher, op);
	}
	lose_elements(reader, domain, "mstx_handle", by_handle, true);
	lose_elements(reader, domain, "mstx_batch_too_long", payload->batch.count - count, true);
}

void mstx_permissions_assign(struct call_reader *reader, const struct call *call,
			     struct operation *op)
{
	const struct mstx_batch_payload *payload = call->payload;
	size_t count, by_handle = 0;
	const struct pool_domain *domain = open_batch(reader, call, op->tid, &count);

	if (!domain)
		return;
	for (size_t i = 0; i < count; i++) {
		const struct mstx_permission *change = &payload->permissions[i];
		struct entry *entry =
			ledger__find(matcher__ledger(reader->matcher), domain->keyspace->number,
				     change->region.value ^ domain->key_bits);

		if (change->region.type != MSTX_REF_POINTER)
			by_handle++;
		else if (entry)
			entry->block.permissions =
				PERMISSIONS_KNOWN | (change->flags & (PERMISSIONS_KNOWN - 1));
	}
	lose_elements(reader, domain, "mstx_handle", by_handle, false);
	lose_elements(reader, domain, "mstx_batch_too_long", payload->batch.count - count, false);
}
