/* One address space's blocks and running totals, and the lines that their changes produce. It
 * does as it is told; matcher.h decides what a call means.
 */
#pragma once

#include "model/model.h"
#include "model/operation.h"
#include "model/scopes.h"
#include "model/survival.h"
#include "util/address_index.h"
#include "util/slab.h"

/* There is one for each live block, so this and a table slot are the tracer's memory. */
struct entry {
	struct block block; /* `id` is 0 until the block opens */
	uint64_t key;
	uint64_t serial : 53; /* its age, which tells it from earlier entries under the same key */
	uint64_t keyspace : 5;
	uint64_t layer : 4;
	uint64_t is_in_doubt : 1; /* the stream has ended it already */
	/* A release may have taken it. It still counts, and a later one still settles it. */
	uint64_t may_be_freed : 1;
};
_Static_assert(sizeof(struct entry) == 104, "docs/performance.md states the bytes for each block");

/* A figure that the allocator itself gives, and its highest value so far. */
struct gauge {
	bool is_known;
	uint64_t now, peak;
};

/* This address space's share of a pool. */
struct account {
	struct holding *holding;
	const struct block_kind *kind; /* any one of its kinds, for the device and type */
	uint64_t peak;
	uint32_t keyspaces;   /* a bit for each that its blocks have come from */
	bool is_framework;    /* it hands out pieces of what it has reserved */
	bool has_stale_heaps; /* which of its heaps went is not known, nor so their sum */
	struct gauge allocated, reserved;
};

struct ledger {
	struct model *model;
	pid_t pid;
	struct process *process; /* NULL until ledger__process() */
	struct slab slab;
	struct table entries[KEYSPACE_COUNT];
	/* The entries that are not in doubt, so that each of many losses need not walk the rest. A
	 * keyspace gets this table at its first loss, and a bit in `doubted`.
	 */
	struct table sure_entries[KEYSPACE_COUNT];
	uint32_t doubted;
	struct table extra_references; /* counts by serial: few entries have more than one */
	struct address_index indexes[KEYSPACE_COUNT];
	uint32_t indexed; /* a bit for each keyspace: most are never searched by address */
	struct intern kinds;
	struct account **accounts;
	size_t account_count;
	struct scopes scopes;
	struct survival survival;
	struct amount allocated[KEYSPACE_COUNT]; /* all that have been opened, by their own sizes */
	uint64_t last_serial;
	uint64_t launches;
};

static inline struct entry *ledger__find(const struct ledger *ledger, unsigned int keyspace,
					 uint64_t key)
{
	return table__get(&ledger->entries[keyspace], key);
}

struct process *ledger__process(struct ledger *ledger);
/* The key must be free. */
struct entry *ledger__add(struct ledger *ledger, const struct operation *op);
/* Counts the block from now, and writes its MALLOC event. For an impossible size it writes a loss
 * instead, and frees @entry.
 */
void ledger__open(struct ledger *ledger, struct entry *entry, const struct operation *op);
/* Ends and frees @entry: by the call @op, or, if that is NULL, by one that nobody saw. */
void ledger__end(struct ledger *ledger, struct entry *entry, const struct operation *op);
/* A new entry has one reference. Dropping returns true for the last, and leaves the entry there. */
void ledger__add_reference(struct ledger *ledger, const struct entry *entry);
bool ledger__drop_reference(struct ledger *ledger, const struct entry *entry);

/* Writes a loss of this process. If it casts doubt, the blocks that it concerns leave the totals.
 */
void ledger__lose(struct ledger *ledger, struct loss loss);
/* Frees op's range from the blocks up to the serial @as_of. What is left of one is a new block of
 * the same age, so that a release that is under way still takes it.
 */
void ledger__carve(struct ledger *ledger, const struct operation *op, uint64_t as_of);
/* The last entry that overlaps the range, or NULL. Keys must be addresses in this keyspace. */
struct entry *ledger__last_in(struct ledger *ledger, unsigned int keyspace, uint64_t start,
			      uint64_t end);

static inline struct entry *ledger__around(struct ledger *ledger, unsigned int keyspace,
					   uint64_t address)
{
	return ledger__last_in(ledger, keyspace, address, address + 1);
}

struct account *entry__account(const struct entry *entry);
struct account *ledger__account(struct ledger *ledger, const struct block_kind *kind);
/* An impossible @value makes it unknown. */
void gauge__set(struct gauge *gauge, uint64_t value);
/* Writes an event about @op, on the device and of the type that @kind gives. */
void ledger__event(struct ledger *ledger, enum event_kind event, const struct operation *op,
		   const struct block_kind *kind, const struct attrs *attrs);

uint64_t ledger__used(const struct ledger *ledger, const struct type *type, int device);
/* What @holding, of a process that is being traced, is estimated to hold beside its open blocks. */
uint64_t holding__surviving_bytes(const struct holding *holding, const struct process *process);
/* Gives @writer a MALLOC event named RESTATED, at the present time, for each live block. */
void ledger__restate(const struct ledger *ledger, struct listener *writer);
/* Writes out its blocks, oldest first, and forgets them. They must be in doubt, or the last. */
void ledger__close_keyspace(struct ledger *ledger, unsigned int keyspace, enum block_state state);
/* Ends the blocks that are left in @state, oldest first, and frees everything. */
void ledger__close(struct ledger *ledger, enum block_state state);
