/* What the operands of Ascend calls mean. Each names the auxiliary operands that it reads. */
#pragma once

#include "providers/ascend_driver.h"

/* The driver's calls, which name logical devices. */
void ascend_by_flag(const __u64 *operands, struct operation *op);    /* halMemAlloc's flag */
void ascend_physical(const __u64 *operands, struct operation *op);   /* drv_mem_prop's two words */
void ascend_registered(const __u64 *operands, struct operation *op); /* device */
void ascend_imported(const __u64 *operands, struct operation *op);   /* device */
void ascend_imported_handle(const __u64 *operands, struct operation *op); /* device */
void ascend_device(const __u64 *operands, struct operation *op);	  /* device */
void ascend_closed_device(const __u64 *operands, struct operation *op);	  /* device, close type */
void ascend_mapping(const __u64 *operands, struct operation *op);	  /* handle */

/* Calls above the driver. Their device is the thread's context, which cannot be seen. */
void ascend_runtime_device(const __u64 *operands, struct operation *op);  /* module, or none */
void ascend_runtime_host(const __u64 *operands, struct operation *op);	  /* module, or none */
void ascend_runtime_managed(const __u64 *operands, struct operation *op); /* module, or none */
void ascend_runtime_dvpp(const __u64 *operands, struct operation *op);	  /* module */
void ascend_runtime_physical(const __u64 *operands, struct operation *op);
void ascend_runtime_registered(const __u64 *operands, struct operation *op);
void ascend_runtime_imported_handle(const __u64 *operands, struct operation *op);
void ascend_pool_block(const __u64 *operands, struct operation *op); /* pool */
void ascend_pool(const __u64 *operands, struct operation *op);
/* For a call whose operands cannot identify a block: it only names chains and reports failures. */
void ascend_name_only(const __u64 *operands, struct operation *op);

/* The start of the driver's MemInfo. */
struct ascend_memory_info {
	struct {
		uint64_t total, free, huge_total, huge_free;
	} sizes;
};

/* Operands: device, memory type. */
void ascend_take_memory_info(struct call_reader *reader, const struct call *call,
			     struct operation *op);
