#include "inspect/address_set.h"

#include <stdlib.h>

#include "util/mem.h"

#define SPAN 4096
#define WORD_OF(address) ((address) % SPAN / 512)
#define BIT_OF(address) (UINT64_C(1) << ((address) / 8 % 64))

bool address_set__has(const struct address_set *set, uint64_t address)
{
	const uint64_t *bits = table__get(&set->pages, address / SPAN);

	return bits && (bits[WORD_OF(address)] & BIT_OF(address));
}

bool address_set__add(struct address_set *set, uint64_t address)
{
	uint64_t *bits = table__get(&set->pages, address / SPAN);

	if (!bits) {
		bits = xcalloc(SPAN / 512, sizeof(*bits));
		table__put(&set->pages, address / SPAN, bits);
	}
	if (bits[WORD_OF(address)] & BIT_OF(address))
		return false;
	bits[WORD_OF(address)] |= BIT_OF(address);
	return true;
}

void address_set__remove(struct address_set *set, uint64_t address)
{
	uint64_t *bits = table__get(&set->pages, address / SPAN);

	if (bits)
		bits[WORD_OF(address)] &= ~BIT_OF(address);
}

void address_set__clear(struct address_set *set)
{
	table__clear(&set->pages, free);
}
