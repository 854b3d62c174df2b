/* What a saved trace and a running agent both put in a profile, so that the two can be merged. */
#pragma once

#include "formats/export/profile.h"
#include "formats/reader.h"
#include "util/table.h"

struct pprof_sample {
	const struct saved_site *site;
	const struct saved_process *process;
	double blocks, live_blocks;
	uint64_t bytes, live_bytes;
};

/* @known starts empty, and keeps the profile's locations by frame id. Clear it with free(). */
void pprof__add_sample(struct profile *profile, struct table *known,
		       const struct pprof_sample *sample);
