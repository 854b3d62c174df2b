#pragma once

#include "providers/feed.h"

extern const struct provider torch_cuda_uncached_provider;

/* Whether PyTorch made the driver call @op, and so will report a tensor in its block. */
bool torch_cuda__will_report(const struct feed *feed, const struct operation *op);
/* Asks for the probes that tensors need if caching has been turned off since the last look. */
void torch_cuda__note_environment(struct feed *feed, char *const *environment);
