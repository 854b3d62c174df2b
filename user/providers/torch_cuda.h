#pragma once

#include "providers/feed.h"

/* Whether a driver's block with this stack, which may be NULL, is for tensors that are traced. */
bool torch_cuda__is_caller(const struct feed *feed, const struct stack *stack);
/* The driver has got memory back on @device, or NO_DEVICE for any. If that was the pool's, nothing
 * reports it, so the pool's reserved bytes are unknown until its next tensor.
 */
void torch_cuda__forget_reserved(struct feed *feed, int device);
