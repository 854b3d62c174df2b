#include "model/keyspace.h"

#include <assert.h>

const struct keyspace *declared_keyspaces[KEYSPACE_COUNT] = { &(const struct keyspace){
	.name = "other" } };
unsigned int keyspace_count = 1;

unsigned int keyspace__declare(struct keyspace *keyspace)
{
	if (!keyspace->number) {
		assert(keyspace_count < KEYSPACE_COUNT);
		keyspace->number = keyspace_count++;
		declared_keyspaces[keyspace->number] = keyspace;
	}
	return 1U << keyspace->number;
}
