/* Rebuilds processes and blocks from items, filters them, and tells a stream. */
#pragma once

#include "trace/read/filter.h"
#include "trace/read/item.h"

enum replay_outcome {
	REPLAY_TAKEN,
	REPLAY_PAST_END,  /* of the time filter */
	REPLAY_OVERFLOWED /* the stream's sums are now wrong */
};

struct replay;

/* Once stream->origin_ns is known. @stream and @filter must outlive it. */
struct replay *replay__new(struct stream *stream, const struct filter *filter);
void replay__free(struct replay *replay);
/* @run must outlive the stream. */
enum replay_outcome replay__item(struct replay *replay, const struct run *run,
				 const struct item *item);
/* Some of @run is missing at this point, so none of its blocks is sure to be live. */
void replay__gap(struct replay *replay, const struct run *run);
void replay__end_run(struct replay *replay, const struct run *run);
