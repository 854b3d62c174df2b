#include "model/ledger.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "util/mem.h"

/* A block reaches its pool through its kind, which saves a pointer in each of millions. */
struct known_kind {
	struct block_kind kind;
	struct account *account;
};

struct account *entry__account(const struct entry *entry)
{
	return ((const struct known_kind *)entry->block.kind)->account;
}

static struct account *find_account(const struct ledger *ledger, const struct type *type,
				    int device)
{
	for_each_in(struct account, account, ledger->accounts, ledger->account_count)
		if (account->holding->pool->type == type &&
		    account->holding->pool->device == device)
			return account;
	return NULL;
}

static void visit_blocks(void *source, void (*visit)(void *, const struct block *), void *context)
{
	const struct ledger *ledger = source;

	for (size_t i = 0; i < KEYSPACE_COUNT; i++) {
		const struct entry *entry;
		size_t cursor = 0;

		while ((entry = table__next(&ledger->entries[i], &cursor)))
			if (entry->block.id && !entry->is_in_doubt)
				visit(context, &entry->block);
	}
}

struct process *ledger__process(struct ledger *ledger)
{
	if (!ledger->process) {
		ledger->process = model__process(ledger->model, ledger->pid);
		ledger->process->visit_blocks = visit_blocks;
		ledger->process->source = ledger;
	}
	return ledger->process;
}

static const struct block_kind *intern_kind(struct ledger *ledger, const struct block_kind *wanted)
{
	struct known_kind *known = intern__bytes(&ledger->kinds, wanted, sizeof(*wanted),
						 sizeof(*known) - sizeof(*wanted), NULL);
	const struct block_kind *kind = &known->kind;
	int device;

	if (known->account)
		return kind;
	device = memory_device(kind->device, kind->type, kind->space);
	known->account = find_account(ledger, kind->type, device);
	if (!known->account) {
		known->account = xcalloc(1, sizeof(*known->account));
		known->account->kind = kind;
		known->account->holding = stream__holding(
			&ledger->model->stream, ledger__process(ledger), kind->type, device);
		ledger->accounts =
			array_grow(ledger->accounts, ledger->account_count, sizeof(void *));
		ledger->accounts[ledger->account_count++] = known->account;
	}
	return kind;
}

struct account *ledger__account(struct ledger *ledger, const struct block_kind *kind)
{
	return ((const struct known_kind *)intern_kind(ledger, kind))->account;
}

void gauge__set(struct gauge *gauge, uint64_t value)
{
	gauge->is_known = value <= MAX_BYTES;
	gauge->now = value;
	if (gauge->is_known && value > gauge->peak)
		gauge->peak = value;
}

void ledger__event(struct ledger *ledger, enum event_kind event, const struct operation *op,
		   const struct block_kind *kind, const struct attrs *attrs)
{
	struct stream *stream = &ledger->model->stream;
	struct event line = {
		.kind = event,
		.type = kind->type,
		.name = op->name,
		.process = ledger__process(ledger),
		.tid = op->tid,
		.device = kind->device,
		.address = op->address,
		.attrs = attrs__list(attrs),
		.stack = op->stack,
		.block = op->block,
	};

	line.device = event__device(&stream->catalog, &line);
	stream__event(stream, &line, true);
}

static uint64_t used_by(const struct account *account)
{
	return account->holding->sums.held.bytes;
}

static void describe_change(struct attrs *attrs, const struct entry *entry, uint64_t used,
			    bool opens)
{
	const struct block *block = &entry->block;

	attrs->count = 0;
	attrs__unsigned(attrs, "size", block->size);
	attrs__unsigned(attrs, "allocation_id", block->id);
	attrs__unsigned(attrs, "used", used);
	if (entry__account(entry)->reserved.is_known)
		attrs__unsigned(attrs, "total", entry__account(entry)->reserved.now);
	if (opens)
		block__describe(block, attrs);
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
	about.block = block;
	about.address = block->address;
	about.stack = opens ? block->origin->stack : NULL;
	ledger__event(ledger, opens ? EVENT_MALLOC : EVENT_FREE, &about, block->kind, &attrs);
}

struct entry *ledger__add(struct ledger *ledger, const struct operation *op)
{
	struct entry *entry = slab__alloc(&ledger->slab, sizeof(*entry));
	struct block_kind kind = op->kind;

	kind.sample_bytes = op->sample_bytes;
	entry->block.address = op->address;
	entry->block.kind = intern_kind(ledger, &kind);
	entry->block.origin = stream__origin(&ledger->model->stream, ledger->process,
					     entry__account(entry)->holding, op->stack, NULL);
	entry->serial = ++ledger->last_serial;
	survival__note_allocation(&ledger->survival, op->keyspace, op->key,
				  ledger->model->stream.now_ns);
	survival__keep_current(&ledger->survival, &ledger->model->stream);
	entry->key = op->key;
	entry->is_in_doubt = op->in_doubt;
	entry->keyspace = op->keyspace;
	entry->layer = op->layer;
	entry__account(entry)->keyspaces |= 1U << op->keyspace;
	table__put(&ledger->entries[op->keyspace], op->key, entry);
	if (ledger->doubted & 1U << op->keyspace && !op->in_doubt)
		table__put(&ledger->sure_entries[op->keyspace], op->key, entry);
	if (ledger->indexed & 1U << op->keyspace)
		address_index__add(&ledger->indexes[op->keyspace], &entry->block.address);
	return entry;
}

static void unlist_entry(struct ledger *ledger, const struct entry *entry)
{
	table__take(&ledger->entries[entry->keyspace], entry->key);
	if (ledger->doubted & 1U << entry->keyspace)
		table__take(&ledger->sure_entries[entry->keyspace], entry->key);
	if (ledger->indexed & 1U << entry->keyspace)
		address_index__remove(&ledger->indexes[entry->keyspace], &entry->block.address);
}

static void free_entry(struct ledger *ledger, struct entry *entry)
{
	free(table__take(&ledger->extra_references, entry->serial));
	label__release(entry->block.label);
	slab__free(&ledger->slab, entry, sizeof(*entry));
}

static void describe_start(struct ledger *ledger, struct block *block, const struct operation *op)
{
	struct stream *stream = &ledger->model->stream;
	char owner[MAX_OWNER_SIZE];

	block->size = op->size;
	block->requested_size = op->requested_size;
	block->tid = op->tid;
	block->kernel_index = ledger->launches;
	block->step = MIN(ledger->process->step, MAX_STEP);
	block->label = scopes__hold_label(&ledger->scopes, op->tid);
	if (stream->keeps_history)
		block->origin = stream__origin(stream, ledger->process, block->origin->holding,
					       block->origin->stack, block__owner(block, owner));
}

void ledger__open(struct ledger *ledger, struct entry *entry, const struct operation *op)
{
	struct account *account = entry__account(entry);
	struct amount *allocated = &ledger->allocated[entry->keyspace];
	struct block *block = &entry->block;
	uint64_t used = used_by(account);

	if (size_sum(account->holding->pool->sums.held.bytes, op->size) > MAX_BYTES) {
		ledger__lose(ledger,
			     (struct loss){ "impossible_size", 1, .type = account->kind->type });
		unlist_entry(ledger, entry);
		free_entry(ledger, entry);
		return;
	}
	describe_start(ledger, block, op);
	block->began_in_doubt = entry->is_in_doubt;
	used += entry->is_in_doubt ? 0 : block__bytes(block);
	allocated->blocks++;
	allocated->bytes = size_sum(allocated->bytes, op->size);
	account->peak = used > account->peak ? used : account->peak;

	account->is_framework |= !!(op->flags & OPERATION_POOLED);
	stream__open_block(&ledger->model->stream, block);
	block_event(ledger, entry, op, used, true);
	if (entry->is_in_doubt)
		stream__end_block(&ledger->model->stream, block, BLOCK_UNKNOWN);
}

/* Frees @entry, which is no longer listed. */
static void close_entry(struct ledger *ledger, struct entry *entry, enum block_state state,
			uint64_t end_ns)
{
	struct stream *stream = &ledger->model->stream;

	if (entry->block.id && !entry->is_in_doubt)
		stream__end_block(stream, &entry->block, state);
	if (entry->block.id)
		stream__close_block(stream, &entry->block,
				    entry->is_in_doubt ? BLOCK_UNKNOWN : state, end_ns);
	free_entry(ledger, entry);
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
	if (op && entry->block.id && !entry->is_in_doubt)
		block_event(ledger, entry, op,
			    used_by(entry__account(entry)) - block__bytes(&entry->block), false);
	if (entry->is_in_doubt)
		survival__forget(&ledger->survival, entry->keyspace, entry->key);
	else if (op && entry->block.id)
		survival__note_life(&ledger->survival, &entry->block, entry->keyspace,
				    ledger->model->stream.now_ns);
	unlist_entry(ledger, entry);
	close_entry(ledger, entry, op ? BLOCK_FREED : BLOCK_UNKNOWN, ledger->model->stream.now_ns);
}

/* Its entries that are not in doubt, and perhaps others. */
static const struct table *sure_table(const struct ledger *ledger, unsigned int keyspace)
{
	return ledger->doubted & 1U << keyspace ? &ledger->sure_entries[keyspace] :
						  &ledger->entries[keyspace];
}

static void add_survivors(struct ledger *ledger, unsigned int keyspace, const struct type *type)
{
	const struct entry *entry;
	size_t cursor = 0;

	while ((entry = table__next(sure_table(ledger, keyspace), &cursor)))
		if (entry->block.id && !entry->is_in_doubt && !entry->may_be_freed &&
		    (!type || entry->block.kind->type == type))
			survival__add(&ledger->survival, &entry->block, keyspace, entry->key);
}

static void doubt_keyspace(struct ledger *ledger, unsigned int keyspace, const struct type *type)
{
	struct table *sure = &ledger->sure_entries[keyspace];
	const struct table *table = sure_table(ledger, keyspace);
	void **entries = table__values(table);
	size_t count = table->count;

	ledger->doubted |= 1U << keyspace;
	table__clear(sure, NULL);
	for_each_in(struct entry, entry, entries, count) {
		if (entry->is_in_doubt)
			continue;
		entry->is_in_doubt = !type || entry->block.kind->type == type;
		if (!entry->is_in_doubt)
			table__put(sure, entry->key, entry);
		else if (entry->block.id)
			stream__end_block(&ledger->model->stream, &entry->block, BLOCK_UNKNOWN);
	}
	free(entries);
}

void ledger__lose(struct ledger *ledger, struct loss loss)
{
	uint32_t keyspaces = loss.type ? 0 : UINT32_MAX;

	for_each_in(const struct account, account, ledger->accounts, ledger->account_count)
		keyspaces |= account->kind->type == loss.type ? account->keyspaces : 0;
	/* The estimates come first, so that their sum with the open blocks never dips. */
	for (uint32_t left = loss.casts_doubt ? keyspaces : 0; left; left &= left - 1)
		if ((size_t)__builtin_ctz(left) < ARRAY_SIZE(ledger->entries))
			add_survivors(ledger, (unsigned int)__builtin_ctz(left), loss.type);
	survival__publish(&ledger->survival, &ledger->model->stream);
	stream__loss(&ledger->model->stream, ledger__process(ledger), loss);
	for (size_t i = 0; loss.casts_doubt && i < KEYSPACE_COUNT; i++)
		if (keyspaces & 1U << i && ledger->entries[i].count)
			doubt_keyspace(ledger, i, loss.type);
}

/* The entry with the greatest address up to @address. */
static struct entry *find_floor(struct ledger *ledger, unsigned int keyspace, uint64_t address)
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
	op.stack = whole->block.origin->stack;
	op.in_doubt = whole->is_in_doubt;
	part = ledger__add(ledger, &op);
	part->serial = whole->serial;
	part->may_be_freed = whole->may_be_freed;
	ledger__open(ledger, part, &op);
}

struct entry *ledger__last_in(struct ledger *ledger, unsigned int keyspace, uint64_t start,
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

uint64_t ledger__used(const struct ledger *ledger, const struct type *type, int device)
{
	const struct account *account = find_account(ledger, type, device);

	return account ? used_by(account) : 0;
}

uint64_t holding__surviving_bytes(const struct holding *holding, const struct process *process)
{
	const struct ledger *ledger = process->source;

	return process->visit_blocks ? survival__bytes(&ledger->survival, holding) : 0;
}

static int compare_age(const void *left, const void *right)
{
	const struct entry *a = *(struct entry *const *)left, *b = *(struct entry *const *)right;

	if (a->serial != b->serial)
		return a->serial > b->serial ? 1 : -1;
	return (a->block.id > b->block.id) - (a->block.id < b->block.id);
}

struct restating {
	struct listener *writer;
	uint64_t time_ns;
	struct table used; /* so far, by holding */
};

static void restate(void *context, const struct block *block)
{
	struct restating *restating = context;
	const struct origin *origin = block->origin;
	uint64_t *used = table__make(&restating->used, (uintptr_t)origin->holding, sizeof(*used));
	struct event event = { EVENT_MALLOC,
			       .type = origin->pool->type,
			       .name = RESTATED,
			       .time_ns = restating->time_ns,
			       .process = origin->process,
			       .tid = block->tid,
			       .device = origin->pool->device,
			       .address = block->address,
			       .stack = origin->stack };
	struct attrs attrs;

	*used += block__bytes(block);
	describe_change(&attrs, (const struct entry *)block, *used, true);
	event.attrs = attrs__list(&attrs);
	restating->writer->event(restating->writer, &event);
}

void ledger__restate(const struct ledger *ledger, struct listener *writer)
{
	struct restating restating = { writer, .time_ns = ledger->model->stream.now_ns };

	visit_blocks((void *)ledger, restate, &restating);
	survival__restate(&ledger->survival, &ledger->model->stream, writer);
	table__clear(&restating.used, free);
}

void ledger__close_keyspace(struct ledger *ledger, unsigned int keyspace, enum block_state state)
{
	struct table *table = &ledger->entries[keyspace];
	size_t count = table->count;
	void **entries = table__take_all(table);

	address_index__clear(&ledger->indexes[keyspace]);
	table__clear(&ledger->sure_entries[keyspace], NULL);
	ledger->doubted &= ~(1U << keyspace);
	qsort(entries, count, sizeof(*entries), compare_age);
	for_each_in(struct entry, entry, entries, count)
		close_entry(ledger, entry, entry->may_be_freed ? BLOCK_UNKNOWN : state, 0);
	free(entries);
}

void ledger__close(struct ledger *ledger, enum block_state state)
{
	survival__publish(&ledger->survival, &ledger->model->stream);
	survival__clear(&ledger->survival);
	for (int i = 0; i < KEYSPACE_COUNT; i++)
		ledger__close_keyspace(ledger, i, state);
	slab__trim(&ledger->slab);
	table__clear(&ledger->extra_references, NULL);
	scopes__clear(&ledger->scopes);
	if (ledger->process)
		ledger->process->visit_blocks = NULL;
	for_each_in(struct account, account, ledger->accounts, ledger->account_count)
		free(account);
	free(ledger->accounts);
	intern__clear(&ledger->kinds);
}
