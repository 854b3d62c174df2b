/* One address space's blocks and running totals, and the lines that their changes produce. It
 * does as it is told; books.h decides what a call means.
 */
#pragma once

#include "model/model.h"
#include "model/operation.h"

struct entry {
	struct block block; /* `id` is 0 until the block opens */
	uint64_t serial;    /* tells it from earlier entries under the same key */
	uint64_t key;
	uint64_t group;
	uint32_t doubts; /* it is in doubt unless this equals the ledger's count */
	uint32_t references;
	uint8_t keyspace;
	uint8_t layer;
	bool free_interrupted; /* a free began and never reported; a later one still settles it */
};

struct ledger {
	struct model *model;
	pid_t pid;
	struct table entries[KEYSPACE_COUNT];
	struct intern kinds;
	struct pool **pools;
	size_t pool_count;
	uint64_t last_serial;
	uint32_t doubts;
};

static inline struct entry *ledger__find(const struct ledger *ledger, enum keyspace keyspace,
					 uint64_t key)
{
	return table__get(&ledger->entries[keyspace], key);
}

/* The key must be free. */
struct entry *ledger__add(struct ledger *ledger, const struct operation *op);
/* Counts the block from now, and writes its MALLOC event. */
void ledger__open(struct ledger *ledger, struct entry *entry, const struct operation *op);
/* Ends and frees @entry: by the call @op, or, if that is NULL, by one that nobody saw. */
void ledger__end(struct ledger *ledger, struct entry *entry, const struct operation *op);
bool ledger__is_in_doubt(const struct ledger *ledger, const struct entry *entry);
/* Takes every block out of the totals, since any of them may have been freed unseen. */
void ledger__doubt_all(struct ledger *ledger);
/* Writes an event about @op, on the device and of the type that @kind gives. */
void ledger__event(struct ledger *ledger, const char *event, const struct operation *op,
		   const struct block_kind *kind, const struct attrs *attrs);

uint64_t ledger__used(const struct ledger *ledger, const char *type, int device);
/* Iterates over the devices that have had blocks of @type, from *cursor = 0 until NO_DEVICE. */
int ledger__next_device(const struct ledger *ledger, const char *type, size_t *cursor);
/* Writes out the blocks that are left, oldest first, and frees everything. */
void ledger__close(struct ledger *ledger);
