#include "model/ledger.h"

#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

/* This address space's share of a pool_total. */
struct pool {
	struct pool_total *total;
	uint64_t used;
	const struct block_kind *kind; /* any one of its kinds, for the device and type */
};

/* A block reaches its pool through its kind, which saves a pointer in each of millions. */
struct pooled_kind {
	struct block_kind kind;
	struct pool *pool;
};

static struct pool *pool_of(const struct entry *entry)
{
	return ((const struct pooled_kind *)entry->block.kind)->pool;
}

static struct pool *find_pool(const struct ledger *ledger, const char *type, int device)
{
	for (size_t i = 0; i < ledger->pool_count; i++) {
		const struct block_kind *kind = ledger->pools[i]->kind;

		if (kind->device == device && !strcmp(kind->type, type))
			return ledger->pools[i];
	}
	return NULL;
}

static struct pool *ensure_pool(struct ledger *ledger, const struct entry *entry)
{
	struct pooled_kind *pooled = (struct pooled_kind *)entry->block.kind;
	const struct block_kind *kind = &pooled->kind;

	if (!pooled->pool)
		pooled->pool = find_pool(ledger, kind->type, kind->device);
	if (!pooled->pool) {
		pooled->pool = xcalloc(1, sizeof(*pooled->pool));
		pooled->pool->total = model__pool(ledger->model, kind->type, kind->device);
		pooled->pool->kind = kind;
		ledger->pools = array_grow(ledger->pools, ledger->pool_count, sizeof(void *));
		ledger->pools[ledger->pool_count++] = pooled->pool;
	}
	return pooled->pool;
}

static void set_used(struct ledger *ledger, struct pool *pool, uint64_t used)
{
	const struct usage_point point = { pool->kind, ledger->pid, ledger->model->time_ns, used };
	struct pool_total *total = pool->total;

	total->current_bytes += used - pool->used;
	if (total->current_bytes > total->peak_bytes)
		total->peak_bytes = total->current_bytes;
	pool->used = used;
	ledger->model->sink->usage(ledger->model->sink, &point);
}

bool ledger__is_in_doubt(const struct ledger *ledger, const struct entry *entry)
{
	return entry->doubts != ledger->doubts;
}

void ledger__event(struct ledger *ledger, const char *event, const struct operation *op,
		   const struct block_kind *kind, const struct attrs *attrs)
{
	const struct event line = {
		.event = event,
		.type = kind->type,
		.name = op->name,
		.time_ns = ledger->model->time_ns,
		.pid = ledger->pid,
		.tid = op->tid,
		.device = kind->device,
		.address = op->address,
		.attrs = attrs,
		.stack = op->stack,
	};

	model__event(ledger->model, &line);
}

static void block_event(struct ledger *ledger, const struct entry *entry,
			const struct operation *op, uint64_t used, bool opens)
{
	const struct block *block = &entry->block;
	struct operation about = *op;
	struct attrs attrs;

	attrs.count = 0;
	attrs__unsigned(&attrs, "size", block->size);
	attrs__unsigned(&attrs, "allocation_id", block->id);
	attrs__unsigned(&attrs, "used", used);
	if (opens)
		attrs__describe_block(&attrs, block);
	else if (block->kind->host_device != NO_DEVICE)
		attrs__signed(&attrs, "host_device", block->kind->host_device);
	about.address = block->address;
	about.stack = opens ? block->stack : NULL;
	ledger__event(ledger, opens ? "MALLOC" : "FREE", &about, block->kind, &attrs);
}

struct entry *ledger__add(struct ledger *ledger, const struct operation *op)
{
	struct entry *entry = xcalloc(1, sizeof(*entry));

	entry->block.address = op->address;
	entry->block.stack = op->stack;
	entry->block.kind = intern__bytes(&ledger->kinds, &op->kind, sizeof(op->kind),
					  sizeof(struct pooled_kind) - sizeof(op->kind), NULL);
	entry->serial = ++ledger->last_serial;
	entry->key = op->key;
	entry->group = op->group;
	entry->doubts = ledger->doubts - op->in_doubt;
	entry->references = 1;
	entry->keyspace = (uint8_t)op->keyspace;
	entry->layer = op->layer;
	table__put(&ledger->entries[op->keyspace], op->key, entry);
	return entry;
}

void ledger__open(struct ledger *ledger, struct entry *entry, const struct operation *op)
{
	struct pool *pool = ensure_pool(ledger, entry);
	bool counts = !ledger__is_in_doubt(ledger, entry);
	uint64_t used = pool->used + (counts ? op->size : 0);

	entry->block.id = ++ledger->model->last_block_id;
	entry->block.size = op->size;
	entry->block.requested_size = op->requested_size;
	entry->block.start_ns = ledger->model->time_ns;
	entry->block.tid = op->tid;
	pool->total->blocks++;
	block_event(ledger, entry, op, used, true);
	if (counts)
		set_used(ledger, pool, used);
}

static void write_block(struct ledger *ledger, const struct entry *entry, enum block_state state,
			uint64_t end_ns)
{
	const struct block_end end = { &entry->block, ledger->pid, state, end_ns };

	ledger->model->sink->block(ledger->model->sink, &end);
}

void ledger__end(struct ledger *ledger, struct entry *entry, const struct operation *op)
{
	table__take(&ledger->entries[entry->keyspace], entry->key);
	if (entry->block.id) {
		bool counted = !ledger__is_in_doubt(ledger, entry);
		struct pool *pool = pool_of(entry);
		uint64_t used = pool->used - entry->block.size;

		if (counted && op)
			block_event(ledger, entry, op, used, false);
		if (counted)
			set_used(ledger, pool, used);
		write_block(ledger, entry, counted && op ? BLOCK_FREED : BLOCK_UNKNOWN,
			    ledger->model->time_ns);
	}
	free(entry);
}

void ledger__doubt_all(struct ledger *ledger)
{
	ledger->doubts++;
	for (size_t i = 0; i < ledger->pool_count; i++)
		if (ledger->pools[i]->used)
			set_used(ledger, ledger->pools[i], 0);
}

uint64_t ledger__used(const struct ledger *ledger, const char *type, int device)
{
	const struct pool *pool = find_pool(ledger, type, device);

	return pool ? pool->used : 0;
}

int ledger__next_device(const struct ledger *ledger, const char *type, size_t *cursor)
{
	while (*cursor < ledger->pool_count) {
		const struct block_kind *kind = ledger->pools[(*cursor)++]->kind;

		if (kind->device != NO_DEVICE && !strcmp(kind->type, type))
			return kind->device;
	}
	return NO_DEVICE;
}

static int compare_age(const void *left, const void *right)
{
	const struct entry *a = *(struct entry *const *)left, *b = *(struct entry *const *)right;

	return (a->serial > b->serial) - (a->serial < b->serial);
}

static void close_keyspace(struct ledger *ledger, struct table *table)
{
	void **entries = table__values(table);
	size_t count = table->count;

	table__clear(table, NULL);
	qsort(entries, count, sizeof(*entries), compare_age);
	for (size_t i = 0; i < count; i++) {
		struct entry *entry = entries[i];
		bool unknown = entry->free_interrupted || ledger__is_in_doubt(ledger, entry);
		enum block_state state = unknown ? BLOCK_UNKNOWN : BLOCK_LIVE;

		if (entry->block.id) {
			model__count_leftover(ledger->model, pool_of(entry)->total, &entry->block,
					      state);
			write_block(ledger, entry, state, 0);
		}
		free(entry);
	}
	free(entries);
}

void ledger__close(struct ledger *ledger)
{
	for (size_t i = 0; i < KEYSPACE_COUNT; i++)
		close_keyspace(ledger, &ledger->entries[i]);
	for (size_t i = 0; i < ledger->pool_count; i++) {
		ledger->pools[i]->total->current_bytes -= ledger->pools[i]->used;
		free(ledger->pools[i]);
	}
	free(ledger->pools);
	intern__clear(&ledger->kinds);
}
