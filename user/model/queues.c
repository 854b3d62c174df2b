#include "model/queues.h"

#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

#define MAX_LATENCIES 1024

static bool precedes(struct stage_key a, struct stage_key b)
{
	if (a.stage != b.stage)
		return a.stage < b.stage;
	return a.device != b.device ? a.device < b.device : a.queue < b.queue;
}

static struct latency *latency_of(struct queues *queues, struct stage_key key)
{
	size_t at = 0;

	while (at < queues->count && precedes(queues->latencies[at]->key, key))
		at++;
	if (at < queues->count && !precedes(key, queues->latencies[at]->key))
		return queues->latencies[at];
	if (queues->count == MAX_LATENCIES)
		return NULL;
	queues->latencies = array_grow(queues->latencies, queues->count, sizeof(void *));
	memmove(&queues->latencies[at + 1], &queues->latencies[at],
		(queues->count++ - at) * sizeof(void *));
	queues->latencies[at] = xcalloc(1, sizeof(struct latency));
	queues->latencies[at]->key = key;
	return queues->latencies[at];
}

bool queues__add(struct queues *queues, struct stage_key key, const char *name,
		 uint64_t duration_ns)
{
	struct latency *latency = latency_of(queues, key);
	unsigned int shift =
		63 - LATENCY_STEP_BITS - __builtin_clzll(duration_ns | 1 << LATENCY_STEP_BITS);

	if (!latency)
		return false;
	latency->name = name;
	if (!latency->count++ || duration_ns < latency->min_ns)
		latency->min_ns = duration_ns;
	if (duration_ns > latency->max_ns)
		latency->max_ns = duration_ns;
	latency->sum_ns += duration_ns;
	latency->buckets[(shift << LATENCY_STEP_BITS) + (duration_ns >> shift)]++;
	return true;
}

uint64_t latency__percentile(const struct latency *latency, unsigned int percent)
{
	uint64_t rank = (latency->count * percent + 99) / 100, seen = 0, middle;
	unsigned int bucket = 0, shift;

	if (rank == latency->count)
		return latency->max_ns;
	while ((seen += latency->buckets[bucket]) < rank)
		bucket++;
	shift = bucket >> LATENCY_STEP_BITS ? (bucket >> LATENCY_STEP_BITS) - 1 : 0;
	middle = ((uint64_t)(bucket - (shift << LATENCY_STEP_BITS)) << shift) + (1ULL << shift) / 2;
	if (middle < latency->min_ns)
		return latency->min_ns;
	return middle < latency->max_ns ? middle : latency->max_ns;
}

void queues__clear(struct queues *queues)
{
	for (size_t i = 0; i < queues->count; i++)
		free(queues->latencies[i]);
	free(queues->latencies);
	*queues = (struct queues){ 0 };
}
