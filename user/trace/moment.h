/* A time as a user gives it. */
#pragma once

#include "trace/stream.h"

struct moment {
	bool is_set;
	bool is_relative; /* to the stream's origin; or else it is Unix time */
	uint64_t ns;
};

/* On the stream's clock. */
static inline uint64_t moment__ns(const struct moment *moment, const struct stream *stream)
{
	return moment->is_relative ? moment->ns + stream->origin_ns :
				     moment->ns - stream->epoch_offset;
}
