/* A caching allocator's own counts of its bytes. Probes see them late or never: nothing reports
 * that the cache was emptied, and the vtable route has no totals. Once an inspection has found
 * where they are, each snapshot reads them.
 */
#pragma once

#include "model/ledger.h"

#define MAX_POOL_COUNTERS 32

/* All zeroes is empty. */
struct pool_counters {
	size_t count;
	struct pool_counter {
		struct account *account;
		uint64_t allocated_at, reserved_at; /* in the process */
		bool is_read;
		uint64_t allocated, reserved;
	} items[MAX_POOL_COUNTERS];
};

void pool_counters__add(struct pool_counters *counters, struct account *account,
			uint64_t allocated_at, uint64_t reserved_at);
/* Returns a copy, with the values that they have now. */
struct pool_counters pool_counters__read(const struct pool_counters *counters, pid_t tid);
/* Gives the gauges of @account, with the values in @counters if it has any. They raise its peaks,
 * but are not kept, since they would soon be stale.
 */
void pool_counters__gauges(const struct pool_counters *counters, const struct account *account,
			   struct gauge *allocated, struct gauge *reserved);
