#include "providers/pool_counters.h"

#include "target/proc.h"

static size_t index_of(const struct pool_counters *counters, const struct account *account)
{
	size_t i = 0;

	while (i < counters->count && counters->items[i].account != account)
		i++;
	return i;
}

void pool_counters__add(struct pool_counters *counters, struct account *account,
			uint64_t allocated_at, uint64_t reserved_at)
{
	size_t i = index_of(counters, account);

	if (i == MAX_POOL_COUNTERS)
		return;
	counters->count += i == counters->count;
	counters->items[i] =
		(struct pool_counter){ account, allocated_at, .reserved_at = reserved_at };
}

struct pool_counters pool_counters__read(const struct pool_counters *counters, pid_t tid)
{
	struct pool_counters now = *counters;

	for (struct pool_counter *each = now.items; each < now.items + now.count; each++)
		each->is_read =
			proc__read_resident_word(tid, each->allocated_at, &each->allocated) &&
			proc__read_resident_word(tid, each->reserved_at, &each->reserved) &&
			each->allocated <= each->reserved;
	return now;
}

void pool_counters__gauges(const struct pool_counters *counters, const struct account *account,
			   struct gauge *allocated, struct gauge *reserved)
{
	const struct pool_counter *counter = &counters->items[index_of(counters, account)];

	*allocated = account->allocated;
	*reserved = account->reserved;
	if (counter == counters->items + counters->count || !counter->is_read)
		return;
	allocated->peak = allocated->peak > account->peak ? allocated->peak : account->peak;
	gauge__set(allocated, counter->allocated);
	gauge__set(reserved, counter->reserved);
	counter->account->allocated.peak = allocated->peak;
	counter->account->reserved.peak = reserved->peak;
}
