/* Each caching allocator's own figures, as last inspected. They cover blocks of any age. */
#pragma once

#include "analysis/analysis.h"

struct analysis *caching_pools__new(struct stream *stream, const struct question *question);
