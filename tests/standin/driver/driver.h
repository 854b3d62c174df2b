/* Internals of the stand-in libascend_hal.so. STANDIN_GENERATION is 2 (910B, A3) or 3 (950). */
#ifndef STANDIN_DRIVER_H
#define STANDIN_DRIVER_H

#include <stdbool.h>

#include "../hooks.h"

#ifndef STANDIN_GENERATION
#define STANDIN_GENERATION 2
#endif

#define DEVICE_COUNT 8
#define HOST_DEVICE DEVICE_COUNT
#define MODULE_COUNT 77

enum range_kind {
	RANGE_FREE,
	RANGE_BLOCK,
	RANGE_RESERVED,
	RANGE_IMPORTED
};

/* Who is charged for a piece of memory. */
struct charge {
	uint64_t size;
	uint8_t device; /* HOST_DEVICE for host memory */
	uint8_t module;
	uint8_t pages;
};

/* heap.c. Only RANGE_BLOCK ranges are charged. */
int heap_take(enum range_kind kind, const struct charge *charge, void **address);
int heap_give(enum range_kind kind, void *address);
void heap_drop_device(uint32_t device);
void heap_charge(const struct charge *charge);
void heap_refund(const struct charge *charge);

/* stats.c. The caller holds the heap's lock. */
void stats_add(const struct charge *charge);
void stats_remove(const struct charge *charge);

/* hooks.c. Each returns the error to report, or 0. */
int injected_alloc_error(void);
int injected_free_error(void);

/* alloc.c */
int driver_alloc(void **ptr, uint64_t size, uint64_t flag);
int driver_free(void *ptr);

/* share.c */
void share_drop_device(uint32_t device);

/* vmm.c */
void vmm_drop_device(uint32_t device);
bool pool_contains(const void *address);

#endif
