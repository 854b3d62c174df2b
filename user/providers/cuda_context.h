/* Most CUDA calls act on the thread's current context, and name no device. This follows each
 * thread's context, and learns the devices of contexts that are older than the attach.
 */
#pragma once

#include "providers/cuda_driver.h"

/* A row's variant. Its operands are the context, then the device; either may be missing. */
enum context_call {
	CONTEXT_SET,
	CONTEXT_PUSH,
	CONTEXT_POP,
	CONTEXT_CREATE,
	CONTEXT_DESTROY,
	CONTEXT_RETAIN,
	CONTEXT_RELEASE,
	CONTEXT_RESET,
	CONTEXT_SET_DEVICE,
};

void cuda_contexts__take(struct call_reader *reader, const struct call *call, struct operation *op);
/* Takes the operands free, then total. */
void cuda_contexts__take_memory_info(struct call_reader *reader, const struct call *call,
				     struct operation *op);
/* Gives an allocation the thread's device, if that is known, and its context as the group. */
void cuda_contexts__place(struct call_reader *reader, struct operation *op);
/* @op is PyTorch's, which allocates on the thread's current device. */
void cuda_contexts__learn(struct call_reader *reader, const struct operation *op);
