/* What the stand-ins of this directory export for tests and benchmarks, beyond the real ABIs. */
#pragma once

#include "../ascend.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A function handle: as CANN 9.2 wraps it, or as the Kernel itself before that. */
STANDIN_API void *standin_kernel(const char *name, int is_wrapped);
STANDIN_API int rtsLaunchKernelWithHostArgs(void *function, uint32_t blocks, void *stream,
					    void *config, void *args, uint32_t args_size,
					    void *placeholders, uint32_t placeholder_count);

enum standin_aclnn_flag {
	STANDIN_CACHE_HIT = 1,
	STANDIN_THROW = 2,
	STANDIN_NO_COMMAND = 4, /* as on the queue's thread under TASK_QUEUE_ENABLE=2 */
};

/* Runs an operator by RunOpApi @version, on a float16 [2,3] view 8 elements into each storage. */
STANDIN_API void standin_aclnn(const char *name, int version, void *input, void *output, int flags);
/* Runs a legacy operator, whose set-up runs another named Cast. */
STANDIN_API void standin_aclop(const char *name);

/* In the next two, tensor i is a float16 [i+1,4] of 8(i+1) bytes, at base + 512i. */

/* The last tensor is the output. More than 64 inputs go on the heap. The workspace is @base. */
STANDIN_API void standin_atb(const char *name, uint64_t base, size_t inputs, uint64_t rank);

/* The last two tensors are the output and a workspace. The stream is 7, the user's device 1. */
STANDIN_API void standin_adump(const char *name, uint32_t task, uint64_t base, size_t tensors,
			       int is_aging, int version);

STANDIN_API int halMbufAlloc(uint64_t size, void **mbuf);
STANDIN_API int halMbufFree(void *mbuf);
STANDIN_API void standin_profile(int point, int stage, int device, uint32_t queue);

#ifdef __cplusplus
}
#endif
