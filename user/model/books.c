/* A release counts only if it succeeds, but the allocator may hand its address to another thread
 * before it returns. So a release is bound to its target when it begins, and takes effect at its
 * return or at the reuse of the address, whichever comes first: the reuse proves the success.
 */
#include "model/books.h"

#include <stdlib.h>

#include "util/clock.h"
#include "util/mem.h"

#define MAX_HOLD_NS NS_PER_SECOND

struct mapping {
	uint64_t address, size;
	uint64_t serial;
	unsigned int keyspace;
	uint64_t key;
	uint64_t entry_serial;
};

struct release {
	struct operation op;
	uint64_t as_of; /* the last serial when it began: nothing newer can be its target */
	bool done;
};

struct books {
	struct ledger ledger;
	struct address_index mappings;	     /* owns them */
	uint8_t best_routes[KEYSPACE_COUNT]; /* the highest layer that has reported a pool block */
	struct table group_devices;	     /* values are allocated ints */
	struct table noted_devices;	     /* the same, by thread */
	struct release *releases;	     /* under way: about one for each busy thread */
	size_t release_count;
	uint32_t gaps;	   /* a bit for each keyspace */
	struct table held; /* allocations, by thread */
};

static void allocate(struct books *books, const struct operation *op);

struct books *books__new(struct model *model, pid_t pid)
{
	struct books *books = xcalloc(1, sizeof(*books));

	books->ledger.model = model;
	books->ledger.pid = pid;
	return books;
}

struct ledger *books__ledger(struct books *books)
{
	return &books->ledger;
}

bool books__has_calls_under_way(const struct books *books)
{
	return books->release_count > 0;
}

/* Whether @held cannot wait until after @next. */
static bool must_precede(const struct operation *held, const struct operation *next)
{
	return next->tid == held->tid || next->action == ACTION_CLOSE_GROUP ||
	       (next->keyspace == held->keyspace && next->key == held->key) ||
	       next->time_ns > held->time_ns + MAX_HOLD_NS;
}

/* With NULL for @next, all of them. */
static void apply_held(struct books *books, const struct operation *next)
{
	void **held = books->held.count ? table__values(&books->held) : NULL;

	for (size_t i = 0, count = books->held.count; held && i < count; i++) {
		struct operation *op = held[i];

		if (next && !must_precede(op, next))
			continue;
		allocate(books, table__take(&books->held, (uint64_t)op->tid));
		free(op);
	}
	free(held);
}

void books__hold(struct books *books, const struct operation *op)
{
	struct operation *held = xcalloc(1, sizeof(*held));

	apply_held(books, op);
	*held = *op;
	table__put(&books->held, (uint64_t)op->tid, held);
}

struct operation *books__held(struct books *books, pid_t tid)
{
	return table__get(&books->held, (uint64_t)tid);
}

void books__expire_held(struct books *books, uint64_t time_ns)
{
	apply_held(books, &(struct operation){ .time_ns = time_ns });
}

static struct entry *mapped_entry(struct books *books, const struct mapping *mapping)
{
	struct entry *entry =
		mapping ? ledger__find(&books->ledger, mapping->keyspace, mapping->key) : NULL;

	return entry && entry->serial == mapping->entry_serial ? entry : NULL;
}

static struct mapping *mapping_around(struct books *books, uint64_t address)
{
	struct mapping *mapping = (struct mapping *)address_index__floor(&books->mappings, address);

	return mapping && (address == mapping->address ||
			   address - mapping->address < mapping->size) ?
		       mapping :
		       NULL;
}

/* Returns the entry that it held a reference to, if that is still there. */
static struct entry *remove_mapping(struct books *books, struct mapping *mapping)
{
	struct entry *entry = mapped_entry(books, mapping);

	address_index__remove(&books->mappings, &mapping->address);
	free(mapping);
	return entry;
}

const struct block *books__driver_block(struct books *books, uint64_t address)
{
	const struct entry *entry = mapped_entry(books, mapping_around(books, address));

	for (unsigned int i = 0; i < keyspace_count && !entry; i++)
		if (declared_keyspaces[i]->holds_pools)
			entry = ledger__around(&books->ledger, i, address);
	return entry && !entry->is_in_doubt ? &entry->block : NULL;
}

static struct release bind_release(struct books *books, const struct operation *op)
{
	const struct entry *entry = op->flags & (OPERATION_QUEUES | OPERATION_POOLED) ?
					    ledger__find(&books->ledger, op->keyspace, op->key) :
					    NULL;
	struct release release = { *op, books->ledger.last_serial, false };

	if (op->flags & OPERATION_QUEUES)
		release.done = !entry || entry->layer > op->layer;
	else if (op->flags & OPERATION_POOLED)
		release.done = entry ? entry->layer != op->layer :
				       op->flags & OPERATION_REPEATS ||
					       books->best_routes[op->keyspace] > op->layer;
	return release;
}

/* The first mapping from @address on that an unmap takes. Without a size it takes just one. */
static struct mapping *mapping_of(struct books *books, const struct release *release,
				  uint64_t address)
{
	const struct operation *op = &release->op;
	struct mapping *mapping = mapping_around(books, address);

	if (!mapping || mapping->serial > release->as_of || mapping->address != address)
		return NULL;
	return address == op->address || address - op->address < op->size ? mapping : NULL;
}

/* Whether @release would take a reference from @entry. */
static bool takes_from(struct books *books, const struct release *release,
		       const struct entry *entry)
{
	const struct operation *op = &release->op;
	const struct mapping *mapping;

	if (release->done || entry->serial > release->as_of || entry->keyspace != op->keyspace)
		return false;
	if (op->action != ACTION_UNMAP)
		return op->action == ACTION_FREE && op->key == entry->key;
	for (uint64_t at = op->address; (mapping = mapping_of(books, release, at));
	     at += mapping->size ?: 1)
		if (mapping->entry_serial == entry->serial)
			return true;
	return false;
}

/* The entry that a free would take a reference from; NULL for any other release. */
static struct entry *entry_of(struct books *books, const struct release *release)
{
	const struct operation *op = &release->op;
	struct entry *entry = op->action == ACTION_FREE ?
				      ledger__find(&books->ledger, op->keyspace, op->key) :
				      NULL;

	return entry && takes_from(books, release, entry) ? entry : NULL;
}

static bool is_closed_by(const struct entry *entry, const struct operation *op)
{
	if (op->action == ACTION_CLOSE_GROUP)
		return entry->block.kind->group && entry->block.kind->group == op->kind.group;
	return op->action == ACTION_CLOSE_DEVICE &&
	       declared_keyspaces[entry->keyspace]->driver ==
		       declared_keyspaces[op->keyspace]->driver &&
	       entry->block.kind->device == op->kind.device;
}

/* Only the layer that counted a block can have freed it; an interrupted call above it did not. */
static void suspect(struct entry *entry, const struct release *release)
{
	if (entry && release->op.layer >= entry->layer)
		entry->may_be_freed = true;
}

/* A block that came while the close was under way may have come before it took effect, or after. */
static void close_many(struct books *books, const struct release *release, bool has_succeeded)
{
	const struct operation *op = &release->op;

	for (size_t keyspace = 0; keyspace < KEYSPACE_COUNT; keyspace++) {
		struct table *table = &books->ledger.entries[keyspace];
		void **entries = table__values(table);

		for (size_t i = 0, count = table->count; i < count; i++) {
			struct entry *entry = entries[i];

			if (!is_closed_by(entry, op))
				continue;
			if (has_succeeded && entry->serial <= release->as_of)
				ledger__end(&books->ledger, entry, op);
			else
				suspect(entry, release);
		}
		free(entries);
	}
	if (has_succeeded && op->action == ACTION_CLOSE_GROUP)
		free(table__take(&books->group_devices, op->kind.group));
}

/* Normal for a block older than the attach. */
static void unmatched_free(struct books *books, const struct operation *op)
{
	struct attrs attrs = { 0 };

	attrs__null(&attrs, "size");
	attrs__null(&attrs, "allocation_id");
	attrs__null(&attrs, "used");
	ledger__event(&books->ledger, EVENT_FREE, op, &op->kind, &attrs);
}

static void drop_reference(struct books *books, struct entry *entry, const struct operation *op)
{
	if (entry && ledger__drop_reference(&books->ledger, entry))
		ledger__end(&books->ledger, entry, op);
}

static void commit(struct books *books, struct release *release)
{
	const struct operation *op = &release->op;
	struct entry *entry = entry_of(books, release);
	uint64_t address = op->address;
	struct mapping *mapping;

	if (release->done)
		return;
	release->done = true;
	if (op->action == ACTION_FREE) {
		if (!entry && !(op->flags & OPERATION_EMPTY))
			survival__note_old_free(&books->ledger.survival, op->keyspace, op->key);
		/* After a loss, this may be the free of a later block at the same address. */
		if ((!entry || entry->is_in_doubt) && !books->ledger.model->sample_bytes &&
		    !(op->flags & OPERATION_EMPTY))
			unmatched_free(books, op);
		drop_reference(books, entry, op);
	} else if (op->action == ACTION_UNMAP) {
		while ((mapping = mapping_of(books, release, address))) {
			address += mapping->size;
			drop_reference(books, remove_mapping(books, mapping), op);
		}
	} else if (op->action == ACTION_CARVE) {
		ledger__carve(&books->ledger, op, release->as_of);
	} else {
		close_many(books, release, true);
	}
}

/* @release began and will never report. */
static void abandon(struct books *books, const struct release *release)
{
	const struct operation *op = &release->op;
	const struct mapping *mapping;
	struct entry *entry;

	if (op->action == ACTION_FREE) {
		suspect(entry_of(books, release), release);
	} else if (op->action == ACTION_UNMAP) {
		for (uint64_t at = op->address; (mapping = mapping_of(books, release, at));
		     at += mapping->size ?: 1)
			suspect(mapped_entry(books, mapping), release);
	} else if (op->action == ACTION_CARVE) {
		for (uint64_t below = op->address + op->size;
		     (entry = ledger__last_in(&books->ledger, op->keyspace, op->address, below));
		     below = entry->block.address)
			suspect(entry->serial <= release->as_of ? entry : NULL, release);
	} else {
		close_many(books, release, false);
	}
}

static struct release *find_release(struct books *books, const struct operation *op)
{
	for (size_t i = 0; i < books->release_count; i++)
		if (books->releases[i].op.tid == op->tid &&
		    books->releases[i].op.chain == op->chain)
			return &books->releases[i];
	return NULL;
}

/* Takes the release that @op ends off the list. */
static bool take_release(struct books *books, const struct operation *op, struct release *taken)
{
	struct release *release = find_release(books, op);
	bool is_same;

	if (!release)
		return false;
	*taken = *release;
	*release = books->releases[--books->release_count];
	is_same = taken->op.action == op->action && taken->op.keyspace == op->keyspace;
	if (!is_same)
		abandon(books, taken);
	return is_same;
}

void books__begin(struct books *books, const struct operation *op)
{
	struct release *release = find_release(books, op);

	apply_held(books, op);
	if (!release) {
		books->releases =
			array_grow(books->releases, books->release_count, sizeof(*release));
		release = &books->releases[books->release_count++];
	} else if (release->op.address != op->address || release->op.action != op->action) {
		abandon(books, release);
	}
	*release = bind_release(books, op);
}

static void finish_release(struct books *books, const struct operation *op)
{
	struct release release;

	if (!op->announced)
		release = bind_release(books, op);
	else if (!take_release(books, op, &release))
		/* Its beginning was lost, and whatever has the address now may be newer. */
		release = (struct release){ .op = *op };
	commit(books, &release);
}

/* The allocator has handed out @op's key again: settles the releases that explain it. */
static struct entry *settle(struct books *books, const struct operation *op)
{
	struct entry *entry = ledger__find(&books->ledger, op->keyspace, op->key);

	for (size_t i = 0; entry && i < books->release_count; i++) {
		struct release *release = &books->releases[i];

		if (is_closed_by(entry, &release->op))
			ledger__end(&books->ledger, entry, &release->op);
		else if (takes_from(books, release, entry))
			commit(books, release);
		entry = ledger__find(&books->ledger, op->keyspace, op->key);
	}
	return entry;
}

static void end_unseen(struct books *books, struct entry *entry)
{
	if (entry->block.id && !entry->is_in_doubt)
		ledger__lose(&books->ledger, (struct loss){ "unseen_free", .count = 1 });
	ledger__end(&books->ledger, entry, NULL);
}

/* Whether @op reports a block that is on the books already. */
static bool is_repeat(struct books *books, struct entry *entry, const struct operation *op)
{
	if (op->flags & OPERATION_REOPENS)
		ledger__add_reference(&books->ledger, entry);
	if (op->flags & OPERATION_POOLED && entry->layer != op->layer)
		return true;
	return op->flags & OPERATION_REOPENS ||
	       (op->flags & OPERATION_REPEATS && entry->block.size == op->size);
}

static void allocate(struct books *books, const struct operation *op)
{
	const int *device =
		op->kind.group ? table__get(&books->group_devices, op->kind.group) : NULL;
	struct entry *entry = settle(books, op);
	uint8_t *best_route = &books->best_routes[op->keyspace];
	const struct block *parent = NULL;
	struct operation placed = *op;

	if (op->flags & OPERATION_POOLED) {
		if (op->layer < *best_route)
			return;
		*best_route = op->layer;
		parent = books__driver_block(books, op->address);
	}
	if (entry && is_repeat(books, entry, op))
		return;
	/* A pool's block is replaced without a free when the pool regrows it in place. */
	if (entry && op->flags & OPERATION_REPEATS)
		ledger__end(&books->ledger, entry, op);
	else if (entry)
		end_unseen(books, entry);
	if (device) {
		placed.kind.device = device[0];
		placed.kind.host_device = device[1];
	}
	entry = ledger__add(&books->ledger, &placed);
	entry->block.parent_id = parent ? parent->id : 0;
	if (!(op->flags & (OPERATION_SIZED_BY_MAP | OPERATION_EMPTY)))
		ledger__open(&books->ledger, entry, op);
}

/* An address can be mapped only once, so an earlier mapping there has gone. */
static void settle_mapping(struct books *books, const struct operation *op)
{
	struct mapping *mapping;
	struct entry *entry;

	for (size_t i = 0; i < books->release_count; i++) {
		struct release *release = &books->releases[i];

		if (release->op.action == ACTION_UNMAP && mapping_of(books, release, op->address))
			commit(books, release);
	}
	mapping = mapping_around(books, op->address);
	entry = mapping ? remove_mapping(books, mapping) : NULL;
	if (entry && ledger__drop_reference(&books->ledger, entry))
		end_unseen(books, entry);
}

static void map(struct books *books, const struct operation *op)
{
	struct mapping *mapping;
	struct entry *entry;

	/* No range wraps around, and a walk from mapping to mapping relies on that to end. */
	if (op->address + (op->size ?: 1) <= op->address)
		return;
	settle_mapping(books, op);
	entry = ledger__find(&books->ledger, op->keyspace, op->key);
	/* Even for a handle older than the attach, so that an unmap can be followed across it. */
	mapping = xcalloc(1, sizeof(*mapping));
	*mapping = (struct mapping){ op->address,  op->size, ++books->ledger.last_serial,
				     op->keyspace, op->key,  entry ? entry->serial : 0 };
	address_index__add(&books->mappings, &mapping->address);
	if (!entry)
		return;
	ledger__add_reference(&books->ledger, entry);
	if (!entry->block.id)
		ledger__open(&books->ledger, entry, op);
}

static void note_device(struct books *books, const struct operation *op)
{
	int *device = xcalloc(2, sizeof(*device));

	device[0] = op->kind.device;
	device[1] = op->kind.host_device;
	free(table__put(&books->noted_devices, (uint64_t)op->tid, device));
}

static void open_group(struct books *books, const struct operation *op)
{
	int *device = table__take(&books->noted_devices, (uint64_t)op->tid);

	free(device ? table__put(&books->group_devices, op->kind.group, device) :
		      table__take(&books->group_devices, op->kind.group));
}

void books__withdraw(struct books *books, const struct operation *op)
{
	struct release release;

	if (op->announced)
		take_release(books, op, &release);
}

void books__succeed(struct books *books, const struct operation *op)
{
	struct entry *entry;

	apply_held(books, op);
	if (op->flags & OPERATION_NAME_ONLY) {
		books__withdraw(books, op);
		return;
	}
	switch (op->action) {
	case ACTION_ALLOC:
		allocate(books, op);
		break;
	case ACTION_FREE:
	case ACTION_UNMAP:
	case ACTION_CLOSE_DEVICE:
	case ACTION_CLOSE_GROUP:
	case ACTION_CARVE:
		finish_release(books, op);
		break;
	case ACTION_RETAIN:
		entry = ledger__find(&books->ledger, op->keyspace, op->key);
		if (entry)
			ledger__add_reference(&books->ledger, entry);
		break;
	case ACTION_MAP:
		map(books, op);
		break;
	case ACTION_NOTE_DEVICE:
		note_device(books, op);
		break;
	case ACTION_OPEN_GROUP:
		open_group(books, op);
		break;
	case ACTION_SYSTEM:
		ledger__event(&books->ledger, EVENT_SYSTEM, op, &op->kind, &no_attrs);
		break;
	case ACTION_NONE:
		break;
	}
}

void books__fail(struct books *books, const struct operation *op, int code)
{
	const struct block_kind *kind = &op->kind;
	enum event_kind event = EVENT_CALL_FAILED;
	const struct entry *entry = NULL;
	struct operation about = *op;
	struct attrs attrs = { 0 };
	struct release release;

	apply_held(books, op);
	if (op->announced && take_release(books, op, &release))
		entry = entry_of(books, &release);
	if (op->action == ACTION_ALLOC) {
		event = EVENT_MALLOC_FAILED;
		about.address = 0; /* a failed call leaves its out-pointer stale */
		attrs__if_known(&attrs, "size", op->requested_size,
				!(op->flags & OPERATION_UNSIZED));
	} else if (op->action == ACTION_FREE) {
		event = EVENT_FREE_FAILED;
		if (entry && entry->block.id && !entry->is_in_doubt) {
			kind = entry->block.kind;
			about.block = &entry->block;
			attrs__unsigned(&attrs, "size", entry->block.size);
			attrs__unsigned(&attrs, "allocation_id", entry->block.id);
		}
	}
	attrs__signed(&attrs, "code", code);
	ledger__event(&books->ledger, event, &about, kind, &attrs);
}

void books__lose(struct books *books, struct loss loss)
{
	if (loss.casts_doubt)
		apply_held(books, NULL);
	ledger__lose(&books->ledger, loss);
	if (!loss.casts_doubt || loss.type)
		return;
	/* Their ends may be among the lost, and must not be mistaken for later ones. */
	books->release_count = 0;
	books->gaps = UINT32_MAX;
	scopes__clear(&books->ledger.scopes);
}

void books__lose_keyspaces(struct books *books, const char *cause, uint32_t keyspaces)
{
	struct ledger *ledger = &books->ledger;

	apply_held(books, NULL);
	books->gaps |= keyspaces;
	for_each_in(const struct account, account, ledger->accounts, ledger->account_count)
		if (account->keyspaces & keyspaces && account->holding->sums.held.samples)
			books__lose(books,
				    (struct loss){ cause, 1, true, .type = account->kind->type });
}

uint32_t books__routed_above(const struct books *books, unsigned int layer)
{
	uint32_t keyspaces = 0;

	for (size_t i = 0; i < KEYSPACE_COUNT; i++)
		keyspaces |= (uint32_t)(books->best_routes[i] > layer) << i;
	return keyspaces;
}

uint32_t books__take_gaps(struct books *books, uint32_t keyspaces)
{
	keyspaces &= books->gaps;
	books->gaps &= ~keyspaces;
	return keyspaces;
}

void books__lose_group(struct books *books, const char *cause, uint32_t keyspaces, uint64_t group)
{
	bool is_noted = false;

	for (; keyspaces; keyspaces &= keyspaces - 1) {
		struct table *table = &books->ledger.entries[__builtin_ctz(keyspaces)];
		void **entries = table__values(table);

		for (size_t i = 0, count = table->count; i < count; i++) {
			struct entry *entry = entries[i];
			uint64_t own = entry->block.kind->group;

			if (!own || (own != group && group != ANY_GROUP))
				continue;
			if (!is_noted)
				ledger__lose(&books->ledger, (struct loss){ cause, .count = 1 });
			is_noted = true;
			ledger__end(&books->ledger, entry, NULL);
		}
		free(entries);
	}
}

void books__close(struct books *books, enum block_state state)
{
	struct mapping *mapping;

	if (!books)
		return;
	apply_held(books, NULL);
	table__clear(&books->held, NULL);
	for (size_t i = 0; i < books->release_count; i++)
		abandon(books, &books->releases[i]);
	while ((mapping = (struct mapping *)address_index__floor(&books->mappings, UINT64_MAX)))
		remove_mapping(books, mapping);
	ledger__close(&books->ledger, state);
	table__clear(&books->group_devices, free);
	table__clear(&books->noted_devices, free);
	free(books->releases);
	free(books);
}
