/* Rebuilds processes, steps and blocks from records, filters them, and calls the listeners. */
#pragma once

#include "formats/read/catalog.h"
#include "formats/read/record.h"

enum replay_outcome {
	REPLAY_TAKEN,
	REPLAY_PAST_END,  /* of the time filter */
	REPLAY_OVERFLOWED /* the listeners' sums are now wrong */
};

struct replay;

/* @filter and @totals must outlive it. */
struct replay *replay__new(struct catalog *catalog, const struct filter *filter,
			   struct read_totals *totals);
void replay__free(struct replay *replay);
void replay__listen(struct replay *replay, struct listener *listener);
/* Once totals->origin_ns is known. */
void replay__begin(struct replay *replay);
/* @run must outlive @replay. */
enum replay_outcome replay__record(struct replay *replay, const struct saved_run *run,
				   const struct record *record);
/* Some of @run is missing at this point, so none of its blocks is sure to be live. */
void replay__gap(struct replay *replay, const struct saved_run *run);
void replay__end_run(struct replay *replay, const struct saved_run *run);
