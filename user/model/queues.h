/* How long each stage of each queue takes, over all processes. All zeroes is an empty set. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NO_QUEUE UINT32_MAX

struct stage_key {
	uint32_t stage;
	int device;
	uint32_t queue;
};

/* Each power of two is cut into this many buckets, whose middles are within 1% of their values. */
#define LATENCY_STEP_BITS 6
#define LATENCY_BUCKETS ((64 - LATENCY_STEP_BITS + 1) << LATENCY_STEP_BITS)

struct latency {
	struct stage_key key;
	const char *name; /* of the stage */
	uint64_t count, sum_ns, min_ns, max_ns;
	uint64_t buckets[LATENCY_BUCKETS];
};

struct queues {
	struct latency **latencies; /* by stage, device and queue */
	size_t count;
};

/* Returns false if there are too many keys to take a new one. */
bool queues__add(struct queues *queues, struct stage_key key, const char *name,
		 uint64_t duration_ns);
void queues__clear(struct queues *queues);
/* By nearest rank. */
uint64_t latency__percentile(const struct latency *latency, unsigned int percent);
