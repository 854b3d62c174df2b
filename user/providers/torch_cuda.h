#pragma once

#include "providers/call_reader.h"

/* Whether a driver's block with this stack, which may be NULL, is for tensors that are traced. */
bool torch_cuda__is_caller(const struct call_reader *reader, const struct stack *stack);
/* The driver has got memory back on @device, or NO_DEVICE for any. If that was the pool's, nothing
 * reports it, so the pool's reserved bytes are unknown until its next tensor.
 */
void torch_cuda__forget_reserved(struct call_reader *reader, int device);
