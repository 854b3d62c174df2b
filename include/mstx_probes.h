/*
 * The USDT probes of libmemscope-mstx.so.
 *
 * Each probe has a semaphore, and is the first instruction of a function of its own. Its arguments
 * are 64-bit values in the first registers of the calling convention, so a tracer can treat it as
 * a function entry.
 *
 * `domain` points at the domain's name, and is NULL for the default domain. `message` may be NULL.
 * Both were read just before the probe fired, so their pages are present. An array holds 1 to
 * MSTX_PROBE_BATCH elements, in a buffer that is readable for MSTX_PROBE_BATCH; a longer batch
 * fires several times. Every reference in an array is by pointer.
 */
#pragma once

#ifndef __bpf__
#include <linux/types.h>
#endif

#define MSTX_PROBE_PROVIDER "mstx"
#define MSTX_PROBE_BATCH 32

/* X(name, number of arguments) */
#define MSTX_PROBES(X)                                                         \
	X(mark, 3)		 /* domain, message, stream */                 \
	X(range_start, 4)	 /* domain, message, stream, id */             \
	X(range_end, 2)		 /* domain, id */                              \
	X(heap_register, 4)	 /* domain, device, ptr, size */               \
	X(heap_unregister, 2)	 /* domain, ptr */                             \
	X(regions_register, 3)	 /* domain, struct mstx_range[], count */      \
	X(regions_unregister, 3) /* domain, struct mstx_region_ref[], count */ \
	X(permissions_assign, 3) /* domain, struct mstx_permission[], count */ \
	X(domain_create, 1)	 /* domain */                                  \
	X(domain_destroy, 1)	 /* domain */                                  \
	X(get_tool_id, 1)	 /* id */

/* mstxMemVirtualRangeDesc_t */
struct mstx_range {
	__u32 device;
	__u32 padding;
	__u64 ptr;
	__u64 size;
};

enum mstx_ref_type {
	MSTX_REF_POINTER,
	MSTX_REF_HANDLE,
};

/* mstxMemRegionRef_t */
struct mstx_region_ref {
	__u32 type;
	__u32 padding;
	__u64 value;
};

enum mstx_permission_flag {
	MSTX_PERMISSION_READ = 1,
	MSTX_PERMISSION_WRITE = 2,
	MSTX_PERMISSION_SHARED = 4,
};

/* mstxMemPermissionsAssignRegionsDesc_t */
struct mstx_permission {
	__u32 flags;
	__u32 padding;
	struct mstx_region_ref region;
};
