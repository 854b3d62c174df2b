/* A keyspace is one allocator's set of keys. One address can name different things at once: host
 * memory and its registration, say. Providers declare them, and the model knows them by number.
 */
#pragma once

#include <stdbool.h>

#define KEYSPACE_COUNT 24 /* that there is room for */

struct keyspace {
	const char *name; /* of the allocator, in the summary and the metrics */
	/* Not for blocks that are shared, cut up or reported in batches: they are seldom busy. */
	bool is_sampled;
	bool holds_pools;	     /* a pool's blocks may lie in its blocks */
	bool holds_operands;	     /* an operator's tensors may */
	const struct driver *driver; /* which numbers its blocks' devices, and ends them with one */
	const int *no_memory_codes;  /* the results that mean so, ended by 0; may be NULL */
	unsigned int number;	     /* set by keyspace__declare() */
};

/* By number. The first is that of calls which name no block. */
extern const struct keyspace *declared_keyspaces[KEYSPACE_COUNT];
extern unsigned int keyspace_count;

/* Numbers it, unless it has been. Returns its bit in a set of keyspaces. */
unsigned int keyspace__declare(struct keyspace *keyspace);

static inline const char *keyspace__name(unsigned int number)
{
	return declared_keyspaces[number]->name;
}
