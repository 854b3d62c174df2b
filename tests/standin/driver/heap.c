/*
 * Hands out addresses, with no memory behind them. Each power-of-two size class has a window of
 * its own and a last-in first-out free list, so both directions take constant time and an address
 * is reused at the first chance.
 */
#include <pthread.h>

#include "driver.h"

#define HEAP_BASE 0x100000000000ULL
#define WINDOW_SHIFT 40
#define MIN_SHIFT 12
#define MAX_SHIFT 36
#define CLASS_COUNT (MAX_SHIFT - MIN_SHIFT + 1)
#define SLOT_COUNT 65536U

struct slot {
	struct charge charge;
	enum range_kind kind;
	uint32_t next_free;
};

/* Free lists hold an index plus one, so that the zeroed state is valid. */
struct size_class {
	uint32_t first_free;
	uint32_t used;
	struct slot slots[SLOT_COUNT];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct size_class classes[CLASS_COUNT];

static unsigned int shift_for(uint64_t size)
{
	return size <= 1U << MIN_SHIFT ? MIN_SHIFT : 64 - __builtin_clzll(size - 1);
}

static bool take_slot(struct size_class *bin, unsigned int shift, uint32_t *index)
{
	if (bin->first_free) {
		*index = bin->first_free - 1;
		bin->first_free = bin->slots[*index].next_free;
		return true;
	}
	if (bin->used == SLOT_COUNT || bin->used >> (WINDOW_SHIFT - shift))
		return false;
	*index = bin->used++;
	return true;
}

static void give_slot(struct size_class *bin, uint32_t index)
{
	struct slot *slot = &bin->slots[index];

	if (slot->kind == RANGE_BLOCK)
		stats_remove(&slot->charge);
	slot->kind = RANGE_FREE;
	slot->next_free = bin->first_free;
	bin->first_free = index + 1;
}

int heap_take(enum range_kind kind, const struct charge *charge, void **address)
{
	unsigned int shift = shift_for(charge->size);
	uint64_t window = shift - MIN_SHIFT;
	uint32_t index;
	bool taken;

	if (shift > MAX_SHIFT)
		return DRV_OUT_OF_MEMORY;

	pthread_mutex_lock(&lock);
	taken = take_slot(&classes[window], shift, &index);
	if (taken) {
		classes[window].slots[index] = (struct slot){ .charge = *charge, .kind = kind };
		if (kind == RANGE_BLOCK)
			stats_add(charge);
	}
	pthread_mutex_unlock(&lock);
	if (!taken)
		return DRV_OUT_OF_MEMORY;

	*address = (void *)(HEAP_BASE + (window << WINDOW_SHIFT) + ((uint64_t)index << shift));
	return 0;
}

int heap_give(enum range_kind kind, void *address)
{
	uint64_t window = ((uintptr_t)address - HEAP_BASE) >> WINDOW_SHIFT;
	uint64_t offset = (uintptr_t)address & ((1ULL << WINDOW_SHIFT) - 1);
	int err = DRV_BAD_VALUE;
	uint64_t index;

	if (window >= CLASS_COUNT)
		return err;
	index = offset >> (window + MIN_SHIFT);
	if (index << (window + MIN_SHIFT) != offset)
		return err;

	pthread_mutex_lock(&lock);
	if (index < classes[window].used && classes[window].slots[index].kind == kind) {
		give_slot(&classes[window], index);
		err = 0;
	}
	pthread_mutex_unlock(&lock);
	return err;
}

void heap_drop_device(uint32_t device)
{
	pthread_mutex_lock(&lock);
	for (struct size_class *bin = classes; bin < classes + CLASS_COUNT; bin++) {
		for (uint32_t i = 0; i < bin->used; i++) {
			const struct slot *slot = &bin->slots[i];

			if ((slot->kind == RANGE_BLOCK || slot->kind == RANGE_IMPORTED) &&
			    slot->charge.device == device)
				give_slot(bin, i);
		}
	}
	pthread_mutex_unlock(&lock);
}

void heap_charge(const struct charge *charge)
{
	pthread_mutex_lock(&lock);
	stats_add(charge);
	pthread_mutex_unlock(&lock);
}

void heap_refund(const struct charge *charge)
{
	pthread_mutex_lock(&lock);
	stats_remove(charge);
	pthread_mutex_unlock(&lock);
}
