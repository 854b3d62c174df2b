/* What a saved trace and a running agent both put in a profile, so that the two can be merged. */
#pragma once

#include <stdio.h>

#include "export/profile.h"
#include "trace/stream.h"
#include "util/table.h"

/* A profile, and its locations by frame. Fill in the first, and end with pprof__write(). */
struct pprof {
	struct profile *profile;
	struct table locations;
	bool skips_allocators; /* so that their caller is on top */
};

/* All that @origin allocated, and what it has not freed. */
void pprof__add(struct pprof *pprof, const struct origin *origin);
/* Frees the profile. @start_ns is Unix time. */
int pprof__write(struct pprof *pprof, uint64_t start_ns, uint64_t duration_ns, FILE *out);
