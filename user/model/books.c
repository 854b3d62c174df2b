/* A release counts only if it succeeds, but the allocator may hand its address to another thread
 * before it returns. So a release is bound to its target when it begins, and takes effect at its
 * return or at the reuse of the address, whichever comes first: the reuse proves the success.
 */
#include "model/books.h"

#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

struct mapping {
	uint64_t serial;
	uint64_t key;
	uint64_t entry_serial;
};

struct release {
	struct operation op;
	uint64_t target; /* the serial of the entry or mapping; 0 if there was none */
	bool done;
};

struct books {
	struct ledger ledger;
	struct table mappings;
	struct table group_devices; /* values are allocated ints */
	struct table noted_devices; /* the same, by thread */
	struct release *releases;   /* under way: about one for each busy thread */
	size_t release_count;
};

struct books *books__new(struct model *model, pid_t pid)
{
	struct books *books = xcalloc(1, sizeof(*books));

	books->ledger.model = model;
	books->ledger.pid = pid;
	return books;
}

const struct ledger *books__ledger(const struct books *books)
{
	return &books->ledger;
}

bool books__has_blocks(const struct books *books)
{
	for (size_t i = 0; i < KEYSPACE_COUNT; i++)
		if (books->ledger.entries[i].count)
			return true;
	return false;
}

bool books__has_calls_under_way(const struct books *books)
{
	return books->release_count > 0;
}

static struct entry *find_serial(struct books *books, enum keyspace keyspace, uint64_t key,
				 uint64_t serial)
{
	struct entry *entry = ledger__find(&books->ledger, keyspace, key);

	return entry && entry->serial == serial ? entry : NULL;
}

static struct release bind_release(struct books *books, const struct operation *op)
{
	struct release release = { .op = *op };
	const struct mapping *mapping;
	const struct entry *entry;

	if (op->action == ACTION_UNMAP) {
		mapping = table__get(&books->mappings, op->address);
		release.target = mapping ? mapping->serial : 0;
	} else if (op->action == ACTION_FREE) {
		entry = ledger__find(&books->ledger, op->keyspace, op->key);
		release.target = entry ? entry->serial : 0;
		release.done = entry && op->flags & OPERATION_QUEUES && entry->layer > op->layer;
	}
	return release;
}

static struct mapping *mapping_of(struct books *books, const struct release *release)
{
	struct mapping *mapping = table__get(&books->mappings, release->op.address);

	return mapping && mapping->serial == release->target ? mapping : NULL;
}

/* The one entry that a free or an unmap would take a reference from. */
static struct entry *entry_of(struct books *books, const struct release *release)
{
	const struct operation *op = &release->op;
	const struct mapping *mapping;

	if (release->done)
		return NULL;
	if (op->action == ACTION_FREE)
		return find_serial(books, op->keyspace, op->key, release->target);
	mapping = op->action == ACTION_UNMAP ? mapping_of(books, release) : NULL;
	return mapping ? find_serial(books, op->keyspace, mapping->key, mapping->entry_serial) :
			 NULL;
}

static bool is_closed_by(const struct entry *entry, const struct operation *op)
{
	if (op->action == ACTION_CLOSE_GROUP)
		return entry->group && entry->group == op->group;
	return op->action == ACTION_CLOSE_DEVICE && entry->block.kind->device == op->kind.device;
}

static void close_many(struct books *books, const struct operation *op)
{
	for (size_t keyspace = 0; keyspace < KEYSPACE_COUNT; keyspace++) {
		struct table *table = &books->ledger.entries[keyspace];
		void **entries = table__values(table);

		for (size_t i = 0, count = table->count; i < count; i++)
			if (is_closed_by(entries[i], op))
				ledger__end(&books->ledger, entries[i], op);
		free(entries);
	}
	if (op->action == ACTION_CLOSE_GROUP)
		free(table__take(&books->group_devices, op->group));
}

/* Normal for a block older than the attach. */
static void unmatched_free(struct books *books, const struct operation *op)
{
	struct attrs attrs = { 0 };

	attrs__null(&attrs, "size");
	attrs__null(&attrs, "allocation_id");
	attrs__null(&attrs, "used");
	ledger__event(&books->ledger, "FREE", op, &op->kind, &attrs);
}

static void commit(struct books *books, struct release *release)
{
	const struct operation *op = &release->op;
	struct entry *entry = entry_of(books, release);

	if (release->done)
		return;
	release->done = true;
	if (op->action == ACTION_CLOSE_DEVICE || op->action == ACTION_CLOSE_GROUP) {
		close_many(books, op);
		return;
	}
	if (op->action == ACTION_UNMAP && mapping_of(books, release))
		free(table__take(&books->mappings, op->address));
	/* After a loss, this may be the free of a later block at the same address. */
	if (op->action == ACTION_FREE && !(op->flags & OPERATION_QUEUES && !entry) &&
	    (!entry || ledger__is_in_doubt(&books->ledger, entry)))
		unmatched_free(books, op);
	if (entry && !--entry->references)
		ledger__end(&books->ledger, entry, op);
}

/* Only the layer that counted a block can have freed it; an interrupted call above it did not. */
static void abandon(struct books *books, const struct release *release)
{
	struct entry *entry = entry_of(books, release);

	if (entry && release->op.layer >= entry->layer)
		entry->free_interrupted = true;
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
		else if (entry_of(books, release) == entry)
			commit(books, release);
		entry = ledger__find(&books->ledger, op->keyspace, op->key);
	}
	return entry;
}

static void end_unseen(struct books *books, struct entry *entry)
{
	const struct loss loss = { "unseen_free", 1, books->ledger.model->time_ns,
				   books->ledger.pid, false };

	if (!ledger__is_in_doubt(&books->ledger, entry))
		model__loss(books->ledger.model, &loss);
	ledger__end(&books->ledger, entry, NULL);
}

static void allocate(struct books *books, const struct operation *op)
{
	const int *device = op->group ? table__get(&books->group_devices, op->group) : NULL;
	struct entry *entry = settle(books, op);
	struct operation placed = *op;

	if (entry && op->flags & OPERATION_REOPENS) {
		entry->references++;
		return;
	}
	if (entry)
		end_unseen(books, entry);
	if (device) {
		placed.kind.device = device[0];
		placed.kind.host_device = device[1];
	}
	entry = ledger__add(&books->ledger, &placed);
	if (!(op->flags & OPERATION_SIZED_BY_MAP))
		ledger__open(&books->ledger, entry, op);
}

/* An address can be mapped only once, so an earlier mapping there has gone. */
static void settle_mapping(struct books *books, const struct operation *op)
{
	struct mapping *mapping;
	struct entry *entry;

	for (size_t i = 0; i < books->release_count; i++) {
		struct release *release = &books->releases[i];

		if (release->op.action == ACTION_UNMAP && release->op.address == op->address)
			commit(books, release);
	}
	mapping = table__take(&books->mappings, op->address);
	if (!mapping)
		return;
	entry = find_serial(books, op->keyspace, mapping->key, mapping->entry_serial);
	if (entry && !--entry->references)
		end_unseen(books, entry);
	free(mapping);
}

static void map(struct books *books, const struct operation *op)
{
	struct mapping *mapping;
	struct entry *entry;

	settle_mapping(books, op);
	entry = ledger__find(&books->ledger, op->keyspace, op->key);
	if (!entry)
		return;
	entry->references++;
	mapping = xcalloc(1, sizeof(*mapping));
	*mapping = (struct mapping){ ++books->ledger.last_serial, op->key, entry->serial };
	table__put(&books->mappings, op->address, mapping);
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

	free(device ? table__put(&books->group_devices, op->group, device) :
		      table__take(&books->group_devices, op->group));
}

void books__succeed(struct books *books, const struct operation *op)
{
	static const struct attrs no_attrs;
	struct release release;
	struct entry *entry;

	if (op->flags & OPERATION_NAME_ONLY) {
		if (op->announced)
			take_release(books, op, &release);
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
		finish_release(books, op);
		break;
	case ACTION_RETAIN:
		entry = ledger__find(&books->ledger, op->keyspace, op->key);
		if (entry)
			entry->references++;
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
		ledger__event(&books->ledger, "SYSTEM", op, &op->kind, &no_attrs);
		break;
	case ACTION_NONE:
		break;
	}
}

void books__fail(struct books *books, const struct operation *op, int code)
{
	const struct block_kind *kind = &op->kind;
	const char *event = "CALL_FAILED";
	const struct entry *entry = NULL;
	struct operation about = *op;
	struct attrs attrs = { 0 };
	struct release release;

	if (op->announced && take_release(books, op, &release))
		entry = entry_of(books, &release);
	if (op->action == ACTION_ALLOC) {
		event = "MALLOC_FAILED";
		about.address = 0; /* a failed call leaves its out-pointer stale */
		attrs__unsigned(&attrs, "size", op->requested_size);
	} else if (op->action == ACTION_FREE) {
		event = "FREE_FAILED";
		if (entry && entry->block.id && !ledger__is_in_doubt(&books->ledger, entry)) {
			kind = entry->block.kind;
			attrs__unsigned(&attrs, "size", entry->block.size);
			attrs__unsigned(&attrs, "allocation_id", entry->block.id);
		}
	}
	attrs__signed(&attrs, "code", code);
	ledger__event(&books->ledger, event, &about, kind, &attrs);
}

void books__lose(struct books *books, const struct loss *loss)
{
	model__loss(books->ledger.model, loss);
	if (!loss->casts_doubt)
		return;
	/* Their ends may be among the lost, and must not be mistaken for later ones. */
	books->release_count = 0;
	ledger__doubt_all(&books->ledger);
}

void books__close(struct books *books)
{
	if (!books)
		return;
	for (size_t i = 0; i < books->release_count; i++)
		abandon(books, &books->releases[i]);
	ledger__close(&books->ledger);
	table__clear(&books->mappings, free);
	table__clear(&books->group_devices, free);
	table__clear(&books->noted_devices, free);
	free(books->releases);
	free(books);
}
