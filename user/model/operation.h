/* A probed call in the model's terms. Providers make these; the matcher acts on them. */
#pragma once

#include "model/keyspace.h"
#include "trace/stream.h"
#include "util/sizes.h"

enum action {
	ACTION_NONE,
	ACTION_ALLOC,
	ACTION_FREE, /* drops one reference; most blocks have just the one */
	ACTION_RETAIN,
	ACTION_MAP, /* `address` takes a reference to the block `key` */
	ACTION_UNMAP,
	ACTION_CLOSE_DEVICE, /* ends all blocks of kind.device */
	ACTION_NOTE_DEVICE,  /* the thread's next group is on kind.device */
	ACTION_OPEN_GROUP,   /* a pool whose blocks say nothing of their device */
	ACTION_CLOSE_GROUP,
	ACTION_SYSTEM,
	ACTION_CARVE, /* frees a range of addresses, whichever blocks it cuts through */
};

enum operation_flag {
	/* ALLOC: the block opens at its first mapping, which tells its size. */
	OPERATION_SIZED_BY_MAP = 1 << 0,
	/* ALLOC: getting a key that is already held takes another reference. */
	OPERATION_REOPENS = 1 << 1,
	/* FREE: only queues the free of a block that a lower layer counts. */
	OPERATION_QUEUES = 1 << 2,
	/* Its operands identify no block, so only its failure is of use. */
	OPERATION_NAME_ONLY = 1 << 3,
	/* The block is a piece of a pool, and may lie in a driver's block. Several routes can
	 * report it: the first to do so keeps it, and `layer` ranks them.
	 */
	OPERATION_POOLED = 1 << 4,
	/* It may be reported again: an ALLOC while it is live, a FREE once it is not. */
	OPERATION_REPEATS = 1 << 5,
	/* A handle or a view with no memory of its own. Neither its ALLOC nor its FREE is written.
	 */
	OPERATION_EMPTY = 1 << 6,
	/* ALLOC: its size is not known, which a failure says with null. */
	OPERATION_UNSIZED = 1 << 7,
};

struct operation {
	enum action action;
	unsigned int keyspace;
	uint8_t flags;
	uint8_t layer;	/* larger is further down */
	uint8_t chain;	/* with `tid`, pairs a release's beginning and end */
	bool announced; /* matcher__begin() was called, unless that record was lost */
	bool in_doubt;	/* a loss that is already in the ledger may have taken this block's free */
	pid_t tid;
	uint64_t time_ns;
	const char *name;
	uint64_t key;
	uint64_t address;
	uint64_t size;
	uint64_t requested_size;
	uint64_t sample_bytes; /* for the block's kind */
	struct block_kind kind;
	const struct stack *stack;
	const struct block *block; /* for an event: the open block that it is about, or NULL */
};
