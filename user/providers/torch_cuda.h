#pragma once

#include "providers/feed.h"

extern const struct provider torch_cuda_uncached_provider;

/* Whether a driver's block with this stack, which may be NULL, is for tensors that are traced. */
bool torch_cuda__is_caller(const struct feed *feed, const struct stack *stack);
/* Whether the pool empties its cache and asks again when the driver refuses. */
bool torch_cuda__retries(const struct feed *feed);
/* The driver has got memory back on @device, or NO_DEVICE for any. If that was the pool's, nothing
 * reports it, so the pool's reserved bytes are unknown until its next tensor.
 */
void torch_cuda__forget_reserved(struct feed *feed, int device);
/* At the first use of a GPU, asks for more probes if caching has been turned off since the attach.
 */
void torch_cuda__note_environment(struct feed *feed, char *const *environment);
