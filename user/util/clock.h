/* Clocks, in nanoseconds. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define NS_PER_MS 1000000ULL
#define NS_PER_SECOND 1000000000ULL

static inline uint64_t clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

/* The clock that BPF stamps records with. Only the writers turn it into wall time. */
static inline uint64_t now_ns(void)
{
	return clock_ns(CLOCK_MONOTONIC);
}

/* True once in each interval, and never if that is 0. */
static inline bool interval_is_due(uint64_t *last_ns, uint64_t interval_ns, uint64_t now)
{
	if (!interval_ns || now - *last_ns < interval_ns)
		return false;
	*last_ns = now;
	return true;
}
