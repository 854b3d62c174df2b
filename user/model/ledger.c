#include "model/ledger.h"

#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

/* A block reaches its pool through its kind, which saves a pointer in each of millions. */
struct pooled_kind {
	struct block_kind kind;
	struct pool *pool;
};

struct pool *entry__pool(const struct entry *entry)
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

static const struct block_kind *intern_kind(struct ledger *ledger, const struct block_kind *wanted)
{
	struct pooled_kind *pooled = intern__bytes(&ledger->kinds, wanted, sizeof(*wanted),
						   sizeof(*pooled) - sizeof(*wanted), NULL);
	const struct block_kind *kind = &pooled->kind;

	if (!pooled->pool)
		pooled->pool = find_pool(ledger, kind->type, kind->device);
	if (!pooled->pool) {
		pooled->pool = xcalloc(1, sizeof(*pooled->pool));
		pooled->pool->kind = kind;
		ledger->pools = array_grow(ledger->pools, ledger->pool_count, sizeof(void *));
		ledger->pools[ledger->pool_count++] = pooled->pool;
	}
	return kind;
}

struct pool *ledger__pool(struct ledger *ledger, const struct block_kind *kind)
{
	return ((const struct pooled_kind *)intern_kind(ledger, kind))->pool;
}

void gauge__set(struct gauge *gauge, uint64_t value)
{
	gauge->is_known = value <= MAX_BYTES;
	gauge->now = value;
	if (gauge->is_known && value > gauge->peak)
		gauge->peak = value;
}

static void set_used(struct ledger *ledger, struct pool *pool, uint64_t used,
		     const struct block *block)
{
	const struct usage_point point = { pool->kind, ledger->pid, ledger->model->time_ns, used,
					   block };
	struct pool_total *total = pool->total;

	total->current_bytes += used - pool->used;
	if (total->current_bytes > total->peak_bytes)
		total->peak_bytes = total->current_bytes;
	pool->used = used;
	if (used > pool->peak)
		pool->peak = used;
	ledger->model->sink->usage(ledger->model->sink, &point);
}

bool entry__is_in_doubt(const struct entry *entry)
{
	return entry->began_in_doubt || entry->serial <= entry__pool(entry)->doubted_serial;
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

void ledger__note_loss(struct ledger *ledger, const char *cause, const char *type)
{
	const struct loss loss = { cause, 1, ledger->model->time_ns, ledger->pid, false, type };

	model__loss(ledger->model, &loss);
}

static void describe_change(struct attrs *attrs, const struct entry *entry, uint64_t used,
			    bool opens)
{
	const struct block *block = &entry->block;

	attrs->count = 0;
	attrs__unsigned(attrs, "size", block->size);
	attrs__unsigned(attrs, "allocation_id", block->id);
	attrs__unsigned(attrs, "used", used);
	if (entry__pool(entry)->reserved.is_known)
		attrs__unsigned(attrs, "total", entry__pool(entry)->reserved.now);
	if (opens)
		attrs__describe_block(attrs, block);
	else if (block->kind->host_device != NO_DEVICE)
		attrs__signed(attrs, "host_device", block->kind->host_device);
}

static void block_event(struct ledger *ledger, const struct entry *entry,
			const struct operation *op, uint64_t used, bool opens)
{
	const struct block *block = &entry->block;
	struct operation about = *op;
	struct attrs attrs;

	describe_change(&attrs, entry, used, opens);
	about.address = block->address;
	about.stack = opens ? block->stack : NULL;
	ledger__event(ledger, opens ? "MALLOC" : "FREE", &about, block->kind, &attrs);
}

struct entry *ledger__add(struct ledger *ledger, const struct operation *op)
{
	struct entry *entry = slab__alloc(&ledger->slab, sizeof(*entry));
	struct block_kind kind = op->kind;

	kind.sample_bytes = op->sample_bytes;
	entry->block.address = op->address;
	entry->block.stack = op->stack;
	entry->block.kind = intern_kind(ledger, &kind);
	entry->serial = ++ledger->last_serial;
	entry->key = op->key;
	entry->began_in_doubt = op->in_doubt;
	entry->keyspace = op->keyspace;
	entry->layer = op->layer;
	table__put(&ledger->entries[op->keyspace], op->key, entry);
	if (ledger->indexed & 1U << op->keyspace)
		address_index__add(&ledger->indexes[op->keyspace], &entry->block.address);
	return entry;
}

static void unlist_entry(struct ledger *ledger, const struct entry *entry)
{
	table__take(&ledger->entries[entry->keyspace], entry->key);
	if (ledger->indexed & 1U << entry->keyspace)
		address_index__remove(&ledger->indexes[entry->keyspace], &entry->block.address);
}

static void free_entry(struct ledger *ledger, struct entry *entry)
{
	free(table__take(&ledger->extra_references, entry->serial));
	label__release(entry->block.label);
	slab__free(&ledger->slab, entry, sizeof(*entry));
}

void ledger__open(struct ledger *ledger, struct entry *entry, const struct operation *op)
{
	struct pool *pool = entry__pool(entry);
	bool counts = !entry__is_in_doubt(entry);
	struct amount *allocated = &ledger->allocated[entry->keyspace];
	uint64_t used;

	if (size_sum(pool->total ? pool->total->current_bytes : 0, op->size) > MAX_BYTES) {
		ledger__note_loss(ledger, "impossible_size", pool->kind->type);
		unlist_entry(ledger, entry);
		free_entry(ledger, entry);
		return;
	}
	entry->block.id = ++ledger->model->last_block_id;
	entry->block.size = op->size;
	entry->block.requested_size = op->requested_size;
	entry->block.start_ns = ledger->model->time_ns;
	entry->block.tid = op->tid;
	entry->block.kernel_index = ledger->launches;
	entry->block.step = ledger->scopes.step;
	entry->block.label = scopes__hold_label(&ledger->scopes, op->tid);
	if (!pool->total)
		pool->total = model__pool(ledger->model, pool->kind->type, pool->kind->device);
	used = pool->used + (counts ? block__weight(&entry->block) : 0);
	allocated->blocks++;
	allocated->bytes = size_sum(allocated->bytes, op->size);
	pool->total->blocks++;
	pool->counted_blocks += counts;
	pool->keyspaces |= 1U << entry->keyspace;
	pool->is_framework |= !!(op->flags & OPERATION_POOLED);
	block_event(ledger, entry, op, used, true);
	if (counts)
		set_used(ledger, pool, used, &entry->block);
}

static void write_block(struct ledger *ledger, const struct entry *entry, enum block_state state,
			uint64_t end_ns)
{
	const struct block_end end = { &entry->block, ledger->pid, state, end_ns };

	ledger->model->sink->block(ledger->model->sink, &end);
}

void ledger__add_reference(struct ledger *ledger, const struct entry *entry)
{
	uint64_t *extra = table__get(&ledger->extra_references, entry->serial);

	if (!extra) {
		extra = xcalloc(1, sizeof(*extra));
		table__put(&ledger->extra_references, entry->serial, extra);
	}
	++*extra;
}

bool ledger__drop_reference(struct ledger *ledger, const struct entry *entry)
{
	uint64_t *extra = table__get(&ledger->extra_references, entry->serial);

	if (!extra)
		return true;
	if (!--*extra)
		free(table__take(&ledger->extra_references, entry->serial));
	return false;
}

void ledger__end(struct ledger *ledger, struct entry *entry, const struct operation *op)
{
	unlist_entry(ledger, entry);
	if (entry->block.id) {
		bool counted = !entry__is_in_doubt(entry);
		struct pool *pool = entry__pool(entry);
		uint64_t used = pool->used - block__weight(&entry->block);

		pool->counted_blocks -= counted;
		if (counted && op)
			block_event(ledger, entry, op, used, false);
		if (counted)
			set_used(ledger, pool, used, &entry->block);
		write_block(ledger, entry, counted && op ? BLOCK_FREED : BLOCK_UNKNOWN,
			    ledger->model->time_ns);
	}
	free_entry(ledger, entry);
}

void ledger__doubt(struct ledger *ledger, const char *type)
{
	for (size_t i = 0; i < ledger->pool_count; i++) {
		struct pool *pool = ledger->pools[i];

		if (type && strcmp(pool->kind->type, type) != 0)
			continue;
		pool->doubted_serial = ledger->last_serial;
		pool->counted_blocks = 0;
		if (pool->used)
			set_used(ledger, pool, 0, NULL);
	}
}

/* The entry with the greatest address up to @address. */
static struct entry *find_floor(struct ledger *ledger, enum keyspace keyspace, uint64_t address)
{
	struct address_index *index = &ledger->indexes[keyspace];
	const struct entry *entry;
	size_t cursor = 0;

	_Static_assert(offsetof(struct entry, block.address) == 0, "the index points at the entry");
	while (!(ledger->indexed & 1U << keyspace) &&
	       (entry = table__next(&ledger->entries[keyspace], &cursor)))
		address_index__add(index, &entry->block.address);
	ledger->indexed |= 1U << keyspace;
	return (struct entry *)address_index__floor(index, address);
}

/* Opens the part of @whole from @start to @end as a block of its own. */
static void keep_part(struct ledger *ledger, const struct entry *whole, struct operation op,
		      uint64_t start, uint64_t end)
{
	struct entry *part;

	if (start >= end)
		return;
	op.key = op.address = start;
	op.size = op.requested_size = end - start;
	op.kind = *whole->block.kind;
	op.stack = whole->block.stack;
	op.in_doubt = whole->began_in_doubt;
	part = ledger__add(ledger, &op);
	part->serial = whole->serial;
	part->may_be_freed = whole->may_be_freed;
	ledger__open(ledger, part, &op);
}

struct entry *ledger__last_in(struct ledger *ledger, enum keyspace keyspace, uint64_t start,
			      uint64_t end)
{
	struct entry *entry = start < end ? find_floor(ledger, keyspace, end - 1) : NULL;

	return entry && size_sum(entry->block.address, entry->block.size) > start ? entry : NULL;
}

void ledger__carve(struct ledger *ledger, const struct operation *op, uint64_t as_of)
{
	uint64_t end = op->address + op->size, below = end;
	struct entry *entry;

	while ((entry = ledger__last_in(ledger, op->keyspace, op->address, below))) {
		const struct entry whole = *entry;

		below = whole.block.address;
		if (whole.serial > as_of)
			continue;
		ledger__end(ledger, entry, op);
		keep_part(ledger, &whole, *op, whole.block.address, op->address);
		keep_part(ledger, &whole, *op, end, whole.block.address + whole.block.size);
	}
}

uint64_t ledger__used(const struct ledger *ledger, const char *type, int device)
{
	const struct pool *pool = find_pool(ledger, type, device);

	return pool ? pool->used : 0;
}

static int compare_age(const void *left, const void *right)
{
	const struct entry *a = *(struct entry *const *)left, *b = *(struct entry *const *)right;

	if (a->serial != b->serial)
		return a->serial > b->serial ? 1 : -1;
	return (a->block.id > b->block.id) - (a->block.id < b->block.id);
}

void ledger__restate(const struct ledger *ledger, struct sink *sink)
{
	uint64_t *used = xcalloc(ledger->pool_count, sizeof(*used));

	for (size_t i = 0; i < KEYSPACE_COUNT; i++) {
		const struct entry *entry;
		size_t cursor = 0;

		while ((entry = table__next(&ledger->entries[i], &cursor))) {
			const struct block *block = &entry->block;
			size_t pool = 0;
			struct attrs attrs;
			const struct event event = { "MALLOC",
						     block->kind->type,
						     RESTATED,
						     ledger->model->time_ns,
						     ledger->pid,
						     block->tid,
						     block->kind->device,
						     block->address,
						     &attrs,
						     block->stack };

			if (!block->id || entry__is_in_doubt(entry))
				continue;
			while (ledger->pools[pool] != entry__pool(entry))
				pool++;
			used[pool] += block__weight(block);
			describe_change(&attrs, entry, used[pool], true);
			sink->event(sink, &event);
		}
	}
	free(used);
}

void ledger__close_keyspace(struct ledger *ledger, enum keyspace keyspace)
{
	struct table *table = &ledger->entries[keyspace];
	size_t count = table->count;
	void **entries = table__take_all(table);

	address_index__clear(&ledger->indexes[keyspace]);
	qsort(entries, count, sizeof(*entries), compare_age);
	for (size_t i = 0; i < count; i++) {
		struct entry *entry = entries[i];
		bool unknown = entry->may_be_freed || entry__is_in_doubt(entry);
		enum block_state state = unknown ? BLOCK_UNKNOWN : BLOCK_LIVE;

		if (entry->block.id) {
			model__count_leftover(ledger->model, entry__pool(entry)->total,
					      &entry->block, state);
			write_block(ledger, entry, state, 0);
		}
		free_entry(ledger, entry);
	}
	free(entries);
}

void ledger__close(struct ledger *ledger)
{
	for (int i = 0; i < KEYSPACE_COUNT; i++)
		ledger__close_keyspace(ledger, i);
	slab__trim(&ledger->slab);
	table__clear(&ledger->extra_references, NULL);
	scopes__clear(&ledger->scopes);
	for (size_t i = 0; i < ledger->pool_count; i++) {
		if (ledger->pools[i]->total)
			ledger->pools[i]->total->current_bytes -= ledger->pools[i]->used;
		free(ledger->pools[i]);
	}
	free(ledger->pools);
	intern__clear(&ledger->kinds);
}
