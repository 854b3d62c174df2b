/* What the stand-in driver exports for tests, beyond the real ABI. */
#ifndef STANDIN_HOOKS_H
#define STANDIN_HOOKS_H

#include "ascend.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Places where the callback runs. No exclusive lock is held, so it may block or never return. */
enum standin_point {
	STANDIN_DRIVER_ALLOC,  /* in halMemAllocInner, before anything is allocated */
	STANDIN_DRIVER_FREED,  /* in halMemFreeInner, once the address can be handed out again */
	STANDIN_RUNTIME_ALLOC, /* under rtMalloc, before the driver is called */
	STANDIN_RUNTIME_ALLOCATED, /* under rtMalloc, after the driver succeeded */
	STANDIN_RUNTIME_FREE,	   /* under rtFree, before the driver is called */
};

typedef void (*standin_callback)(enum standin_point point);

STANDIN_API void standin_set_callback(standin_callback callback);
STANDIN_API void standin_visit(enum standin_point point);

/* The calling thread's next `count` driver allocations fail with `code`. */
STANDIN_API void standin_fail_allocs(unsigned int count, int code);
/* The calling thread's next `count` driver frees, releases or unmaps fail as busy. */
STANDIN_API void standin_fail_frees(unsigned int count);

/* The sizes passed to the driver, summed over the blocks that it holds. */
STANDIN_API uint64_t standin_live_bytes(void);

#ifdef __cplusplus
}
#endif

#endif
