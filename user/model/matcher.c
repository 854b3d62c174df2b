/* A release counts only if it succeeds, but the allocator may hand its address to another thread
 * before it returns. So a release is bound to its target when it begins, and takes effect at its
 * return or at the reuse of the address, whichever comes first: the reuse proves the success.
 */
#include "model/matcher.h"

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

struct matcher {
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

static void allocate(struct matcher *matcher, const struct operation *op);

struct matcher *matcher__new(struct model *model, pid_t pid)
{
	struct matcher *matcher = xcalloc(1, sizeof(*matcher));

	matcher->ledger.model = model;
	matcher->ledger.pid = pid;
	return matcher;
}

struct ledger *matcher__ledger(struct matcher *matcher)
{
	return &matcher->ledger;
}

bool matcher__has_calls_under_way(const struct matcher *matcher)
{
	return matcher->release_count > 0;
}

/* Whether @held cannot wait until after @next. */
static bool must_precede(const struct operation *held, const struct operation *next)
{
	return next->tid == held->tid || next->action == ACTION_CLOSE_GROUP ||
	       (next->keyspace == held->keyspace && next->key == held->key) ||
	       next->time_ns > held->time_ns + MAX_HOLD_NS;
}

/* With NULL for @next, all of them. */
static void apply_held(struct matcher *matcher, const struct operation *next)
{
	void **held = matcher->held.count ? table__values(&matcher->held) : NULL;

	for (size_t i = 0, count = matcher->held.count; held && i < count; i++) {
		struct operation *op = held[i];

		if (next && !must_precede(op, next))
			continue;
		allocate(matcher, table__take(&matcher->held, (uint64_t)op->tid));
		free(op);
	}
	free(held);
}

void matcher__hold(struct matcher *matcher, const struct operation *op)
{
	struct operation *held = xcalloc(1, sizeof(*held));

	apply_held(matcher, op);
	*held = *op;
	table__put(&matcher->held, (uint64_t)op->tid, held);
}

struct operation *matcher__held(struct matcher *matcher, pid_t tid)
{
	return table__get(&matcher->held, (uint64_t)tid);
}

void matcher__expire_held(struct matcher *matcher, uint64_t time_ns)
{
	apply_held(matcher, &(struct operation){ .time_ns = time_ns });
}

static struct entry *mapped_entry(struct matcher *matcher, const struct mapping *mapping)
{
	struct entry *entry =
		mapping ? ledger__find(&matcher->ledger, mapping->keyspace, mapping->key) : NULL;

	return entry && entry->serial == mapping->entry_serial ? entry : NULL;
}

static struct mapping *mapping_around(struct matcher *matcher, uint64_t address)
{
	struct mapping *mapping =
		(struct mapping *)address_index__floor(&matcher->mappings, address);

	return mapping && (address == mapping->address ||
			   address - mapping->address < mapping->size) ?
		       mapping :
		       NULL;
}

/* Returns the entry that it held a reference to, if that is still there. */
static struct entry *remove_mapping(struct matcher *matcher, struct mapping *mapping)
{
	struct entry *entry = mapped_entry(matcher, mapping);

	address_index__remove(&matcher->mappings, &mapping->address);
	free(mapping);
	return entry;
}

const struct block *matcher__driver_block(struct matcher *matcher, uint64_t address)
{
	const struct entry *entry = mapped_entry(matcher, mapping_around(matcher, address));

	for (unsigned int i = 0; i < keyspace_count && !entry; i++)
		if (declared_keyspaces[i]->holds_pools)
			entry = ledger__around(&matcher->ledger, i, address);
	return entry && !entry->is_in_doubt ? &entry->block : NULL;
}

static struct release bind_release(struct matcher *matcher, const struct operation *op)
{
	const struct entry *entry = op->flags & (OPERATION_QUEUES | OPERATION_POOLED) ?
					    ledger__find(&matcher->ledger, op->keyspace, op->key) :
					    NULL;
	struct release release = { *op, matcher->ledger.last_serial, false };

	if (op->flags & OPERATION_QUEUES)
		release.done = !entry || entry->layer > op->layer;
	else if (op->flags & OPERATION_POOLED)
		release.done = entry ? entry->layer != op->layer :
				       op->flags & OPERATION_REPEATS ||
					       matcher->best_routes[op->keyspace] > op->layer;
	return release;
}

/* The first mapping from @address on that an unmap takes. Without a size it takes just one. */
static struct mapping *mapping_of(struct matcher *matcher, const struct release *release,
				  uint64_t address)
{
	const struct operation *op = &release->op;
	struct mapping *mapping = mapping_around(matcher, address);

	if (!mapping || mapping->serial > release->as_of || mapping->address != address)
		return NULL;
	return address == op->address || address - op->address < op->size ? mapping : NULL;
}

/* Whether @release would take a reference from @entry. */
static bool takes_from(struct matcher *matcher, const struct release *release,
		       const struct entry *entry)
{
	const struct operation *op = &release->op;
	const struct mapping *mapping;

	if (release->done || entry->serial > release->as_of || entry->keyspace != op->keyspace)
		return false;
	if (op->action != ACTION_UNMAP)
		return op->action == ACTION_FREE && op->key == entry->key;
	for (uint64_t at = op->address; (mapping = mapping_of(matcher, release, at));
	     at += mapping->size ?: 1)
		if (mapping->entry_serial == entry->serial)
			return true;
	return false;
}

/* The entry that a free would take a reference from; NULL for any other release. */
static struct entry *entry_of(struct matcher *matcher, const struct release *release)
{
	const struct operation *op = &release->op;
	struct entry *entry = op->action == ACTION_FREE ?
				      ledger__find(&matcher->ledger, op->keyspace, op->key) :
				      NULL;

	return entry && takes_from(matcher, release, entry) ? entry : NULL;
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
static void close_many(struct matcher *matcher, const struct release *release, bool has_succeeded)
{
	const struct operation *op = &release->op;

	for (size_t keyspace = 0; keyspace < KEYSPACE_COUNT; keyspace++) {
		struct table *table = &matcher->ledger.entries[keyspace];
		void **entries = table__values(table);

		for (size_t i = 0, count = table->count; i < count; i++) {
			struct entry *entry = entries[i];

			if (!is_closed_by(entry, op))
				continue;
			if (has_succeeded && entry->serial <= release->as_of)
				ledger__end(&matcher->ledger, entry, op);
			else
				suspect(entry, release);
		}
		free(entries);
	}
	if (has_succeeded && op->action == ACTION_CLOSE_GROUP)
		free(table__take(&matcher->group_devices, op->kind.group));
}

/* Normal for a block older than the attach. */
static void unmatched_free(struct matcher *matcher, const struct operation *op)
{
	struct attrs attrs = { 0 };

	attrs__null(&attrs, "size");
	attrs__null(&attrs, "allocation_id");
	attrs__null(&attrs, "used");
	ledger__event(&matcher->ledger, EVENT_FREE, op, &op->kind, &attrs);
}

static void drop_reference(struct matcher *matcher, struct entry *entry, const struct operation *op)
{
	if (entry && ledger__drop_reference(&matcher->ledger, entry))
		ledger__end(&matcher->ledger, entry, op);
}

static void commit(struct matcher *matcher, struct release *release)
{
	const struct operation *op = &release->op;
	struct entry *entry = entry_of(matcher, release);
	uint64_t address = op->address;
	struct mapping *mapping;

	if (release->done)
		return;
	release->done = true;
	if (op->action == ACTION_FREE) {
		if (!entry && !(op->flags & OPERATION_EMPTY))
			survival__note_old_free(&matcher->ledger.survival, op->keyspace, op->key);
		/* After a loss, this may be the free of a later block at the same address. */
		if ((!entry || entry->is_in_doubt) && !matcher->ledger.model->sample_bytes &&
		    !(op->flags & OPERATION_EMPTY))
			unmatched_free(matcher, op);
		drop_reference(matcher, entry, op);
	} else if (op->action == ACTION_UNMAP) {
		while ((mapping = mapping_of(matcher, release, address))) {
			address += mapping->size;
			drop_reference(matcher, remove_mapping(matcher, mapping), op);
		}
	} else if (op->action == ACTION_CARVE) {
		ledger__carve(&matcher->ledger, op, release->as_of);
	} else {
		close_many(matcher, release, true);
	}
}

/* @release began and will never report. */
static void abandon(struct matcher *matcher, const struct release *release)
{
	const struct operation *op = &release->op;
	const struct mapping *mapping;
	struct entry *entry;

	if (op->action == ACTION_FREE) {
		suspect(entry_of(matcher, release), release);
	} else if (op->action == ACTION_UNMAP) {
		for (uint64_t at = op->address; (mapping = mapping_of(matcher, release, at));
		     at += mapping->size ?: 1)
			suspect(mapped_entry(matcher, mapping), release);
	} else if (op->action == ACTION_CARVE) {
		for (uint64_t below = op->address + op->size;
		     (entry = ledger__last_in(&matcher->ledger, op->keyspace, op->address, below));
		     below = entry->block.address)
			suspect(entry->serial <= release->as_of ? entry : NULL, release);
	} else {
		close_many(matcher, release, false);
	}
}

static struct release *find_release(struct matcher *matcher, const struct operation *op)
{
	for (size_t i = 0; i < matcher->release_count; i++)
		if (matcher->releases[i].op.tid == op->tid &&
		    matcher->releases[i].op.chain == op->chain)
			return &matcher->releases[i];
	return NULL;
}

/* Takes the release that @op ends off the list. */
static bool take_release(struct matcher *matcher, const struct operation *op, struct release *taken)
{
	struct release *release = find_release(matcher, op);
	bool is_same;

	if (!release)
		return false;
	*taken = *release;
	*release = matcher->releases[--matcher->release_count];
	is_same = taken->op.action == op->action && taken->op.keyspace == op->keyspace;
	if (!is_same)
		abandon(matcher, taken);
	return is_same;
}

void matcher__begin(struct matcher *matcher, const struct operation *op)
{
	struct release *release = find_release(matcher, op);

	apply_held(matcher, op);
	if (!release) {
		matcher->releases =
			array_grow(matcher->releases, matcher->release_count, sizeof(*release));
		release = &matcher->releases[matcher->release_count++];
	} else if (release->op.address != op->address || release->op.action != op->action) {
		abandon(matcher, release);
	}
	*release = bind_release(matcher, op);
}

static void finish_release(struct matcher *matcher, const struct operation *op)
{
	struct release release;

	if (!op->announced)
		release = bind_release(matcher, op);
	else if (!take_release(matcher, op, &release))
		/* Its beginning was lost, and whatever has the address now may be newer. */
		release = (struct release){ .op = *op };
	commit(matcher, &release);
}

/* The allocator has handed out @op's key again: settles the releases that explain it. */
static struct entry *settle(struct matcher *matcher, const struct operation *op)
{
	struct entry *entry = ledger__find(&matcher->ledger, op->keyspace, op->key);

	for (size_t i = 0; entry && i < matcher->release_count; i++) {
		struct release *release = &matcher->releases[i];

		if (is_closed_by(entry, &release->op))
			ledger__end(&matcher->ledger, entry, &release->op);
		else if (takes_from(matcher, release, entry))
			commit(matcher, release);
		entry = ledger__find(&matcher->ledger, op->keyspace, op->key);
	}
	return entry;
}

static void end_unseen(struct matcher *matcher, struct entry *entry)
{
	if (entry->block.id && !entry->is_in_doubt)
		ledger__lose(&matcher->ledger, (struct loss){ "unseen_free", .count = 1 });
	ledger__end(&matcher->ledger, entry, NULL);
}

/* Whether @op reports a block that is in the ledger already. */
static bool is_repeat(struct matcher *matcher, struct entry *entry, const struct operation *op)
{
	if (op->flags & OPERATION_REOPENS)
		ledger__add_reference(&matcher->ledger, entry);
	if (op->flags & OPERATION_POOLED && entry->layer != op->layer)
		return true;
	return op->flags & OPERATION_REOPENS ||
	       (op->flags & OPERATION_REPEATS && entry->block.size == op->size);
}

static void allocate(struct matcher *matcher, const struct operation *op)
{
	const int *device =
		op->kind.group ? table__get(&matcher->group_devices, op->kind.group) : NULL;
	struct entry *entry = settle(matcher, op);
	uint8_t *best_route = &matcher->best_routes[op->keyspace];
	const struct block *parent = NULL;
	struct operation placed = *op;

	if (op->flags & OPERATION_POOLED) {
		if (op->layer < *best_route)
			return;
		*best_route = op->layer;
		parent = matcher__driver_block(matcher, op->address);
	}
	if (entry && is_repeat(matcher, entry, op))
		return;
	/* A pool's block is replaced without a free when the pool regrows it in place. */
	if (entry && op->flags & OPERATION_REPEATS)
		ledger__end(&matcher->ledger, entry, op);
	else if (entry)
		end_unseen(matcher, entry);
	if (device) {
		placed.kind.device = device[0];
		placed.kind.host_device = device[1];
	}
	entry = ledger__add(&matcher->ledger, &placed);
	entry->block.parent_id = parent ? parent->id : 0;
	if (!(op->flags & (OPERATION_SIZED_BY_MAP | OPERATION_EMPTY)))
		ledger__open(&matcher->ledger, entry, op);
}

/* An address can be mapped only once, so an earlier mapping there has gone. */
static void settle_mapping(struct matcher *matcher, const struct operation *op)
{
	struct mapping *mapping;
	struct entry *entry;

	for (size_t i = 0; i < matcher->release_count; i++) {
		struct release *release = &matcher->releases[i];

		if (release->op.action == ACTION_UNMAP && mapping_of(matcher, release, op->address))
			commit(matcher, release);
	}
	mapping = mapping_around(matcher, op->address);
	entry = mapping ? remove_mapping(matcher, mapping) : NULL;
	if (entry && ledger__drop_reference(&matcher->ledger, entry))
		end_unseen(matcher, entry);
}

static void map(struct matcher *matcher, const struct operation *op)
{
	struct mapping *mapping;
	struct entry *entry;

	/* No range wraps around, and a walk from mapping to mapping relies on that to end. */
	if (op->address + (op->size ?: 1) <= op->address)
		return;
	settle_mapping(matcher, op);
	entry = ledger__find(&matcher->ledger, op->keyspace, op->key);
	/* Even for a handle older than the attach, so that an unmap can be followed across it. */
	mapping = xcalloc(1, sizeof(*mapping));
	*mapping = (struct mapping){ op->address,  op->size, ++matcher->ledger.last_serial,
				     op->keyspace, op->key,  entry ? entry->serial : 0 };
	address_index__add(&matcher->mappings, &mapping->address);
	if (!entry)
		return;
	ledger__add_reference(&matcher->ledger, entry);
	if (!entry->block.id)
		ledger__open(&matcher->ledger, entry, op);
}

static void note_device(struct matcher *matcher, const struct operation *op)
{
	int *device = xcalloc(2, sizeof(*device));

	device[0] = op->kind.device;
	device[1] = op->kind.host_device;
	free(table__put(&matcher->noted_devices, (uint64_t)op->tid, device));
}

static void open_group(struct matcher *matcher, const struct operation *op)
{
	int *device = table__take(&matcher->noted_devices, (uint64_t)op->tid);

	free(device ? table__put(&matcher->group_devices, op->kind.group, device) :
		      table__take(&matcher->group_devices, op->kind.group));
}

void matcher__withdraw(struct matcher *matcher, const struct operation *op)
{
	struct release release;

	if (op->announced)
		take_release(matcher, op, &release);
}

void matcher__succeed(struct matcher *matcher, const struct operation *op)
{
	struct entry *entry;

	apply_held(matcher, op);
	if (op->flags & OPERATION_NAME_ONLY) {
		matcher__withdraw(matcher, op);
		return;
	}
	switch (op->action) {
	case ACTION_ALLOC:
		allocate(matcher, op);
		break;
	case ACTION_FREE:
	case ACTION_UNMAP:
	case ACTION_CLOSE_DEVICE:
	case ACTION_CLOSE_GROUP:
	case ACTION_CARVE:
		finish_release(matcher, op);
		break;
	case ACTION_RETAIN:
		entry = ledger__find(&matcher->ledger, op->keyspace, op->key);
		if (entry)
			ledger__add_reference(&matcher->ledger, entry);
		break;
	case ACTION_MAP:
		map(matcher, op);
		break;
	case ACTION_NOTE_DEVICE:
		note_device(matcher, op);
		break;
	case ACTION_OPEN_GROUP:
		open_group(matcher, op);
		break;
	case ACTION_SYSTEM:
		ledger__event(&matcher->ledger, EVENT_SYSTEM, op, &op->kind, &no_attrs);
		break;
	case ACTION_NONE:
		break;
	}
}

void matcher__fail(struct matcher *matcher, const struct operation *op, int code)
{
	const struct block_kind *kind = &op->kind;
	enum event_kind event = EVENT_CALL_FAILED;
	const struct entry *entry = NULL;
	struct operation about = *op;
	struct attrs attrs = { 0 };
	struct release release;

	apply_held(matcher, op);
	if (op->announced && take_release(matcher, op, &release))
		entry = entry_of(matcher, &release);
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
	ledger__event(&matcher->ledger, event, &about, kind, &attrs);
}

void matcher__lose(struct matcher *matcher, struct loss loss)
{
	if (loss.casts_doubt)
		apply_held(matcher, NULL);
	ledger__lose(&matcher->ledger, loss);
	if (!loss.casts_doubt || loss.type)
		return;
	/* Their ends may be among the lost, and must not be mistaken for later ones. */
	matcher->release_count = 0;
	matcher->gaps = UINT32_MAX;
	scopes__clear(&matcher->ledger.scopes);
}

void matcher__lose_keyspaces(struct matcher *matcher, const char *cause, uint32_t keyspaces)
{
	struct ledger *ledger = &matcher->ledger;

	apply_held(matcher, NULL);
	matcher->gaps |= keyspaces;
	for_each_in(const struct account, account, ledger->accounts, ledger->account_count)
		if (account->keyspaces & keyspaces && account->holding->sums.held.samples)
			matcher__lose(matcher,
				      (struct loss){ cause, 1, true, .type = account->kind->type });
}

uint32_t matcher__routed_above(const struct matcher *matcher, unsigned int layer)
{
	uint32_t keyspaces = 0;

	for (size_t i = 0; i < KEYSPACE_COUNT; i++)
		keyspaces |= (uint32_t)(matcher->best_routes[i] > layer) << i;
	return keyspaces;
}

uint32_t matcher__take_gaps(struct matcher *matcher, uint32_t keyspaces)
{
	keyspaces &= matcher->gaps;
	matcher->gaps &= ~keyspaces;
	return keyspaces;
}

void matcher__lose_group(struct matcher *matcher, const char *cause, uint32_t keyspaces,
			 uint64_t group)
{
	bool is_noted = false;

	for (; keyspaces; keyspaces &= keyspaces - 1) {
		struct table *table = &matcher->ledger.entries[__builtin_ctz(keyspaces)];
		void **entries = table__values(table);

		for (size_t i = 0, count = table->count; i < count; i++) {
			struct entry *entry = entries[i];
			uint64_t own = entry->block.kind->group;

			if (!own || (own != group && group != ANY_GROUP))
				continue;
			if (!is_noted)
				ledger__lose(&matcher->ledger, (struct loss){ cause, .count = 1 });
			is_noted = true;
			ledger__end(&matcher->ledger, entry, NULL);
		}
		free(entries);
	}
}

void matcher__close(struct matcher *matcher, enum block_state state)
{
	struct mapping *mapping;

	if (!matcher)
		return;
	apply_held(matcher, NULL);
	table__clear(&matcher->held, NULL);
	for (size_t i = 0; i < matcher->release_count; i++)
		abandon(matcher, &matcher->releases[i]);
	while ((mapping = (struct mapping *)address_index__floor(&matcher->mappings, UINT64_MAX)))
		remove_mapping(matcher, mapping);
	ledger__close(&matcher->ledger, state);
	table__clear(&matcher->group_devices, free);
	table__clear(&matcher->noted_devices, free);
	free(matcher->releases);
	free(matcher);
}
