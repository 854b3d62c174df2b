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
	bool opens_at_caller; /* leaves out the frames that the user's own function has called */
};

/* All that @origin allocated, and what it has not freed. */
void pprof__add(struct pprof *pprof, const struct origin *origin);
/* The same, with other figures. */
void pprof__add_values(struct pprof *pprof, const struct origin *origin,
		       const struct profile_values *values);
/* What a path of @process held at an inspection, as a stack of one frame in the pool `retained`. */
void pprof__add_holder(struct pprof *pprof, const struct process *process, const char *path,
		       const struct pool *pool, const struct profile_values *values);
/* Frees the profile. @start_ns is Unix time. */
int pprof__write(struct pprof *pprof, uint64_t start_ns, uint64_t duration_ns, FILE *out);
