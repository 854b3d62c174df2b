/* What a capture is asked to do. */
#pragma once

#include "capture/programs.h"
#include "providers/registry.h"

#define DEFAULT_OVERHEAD 0.05

struct capture_options {
	struct program_options programs;
	struct provider_choice providers;
	double max_overhead; /* as a share of the time that each process runs; 0 for no limit */
	bool spares_exact_providers; /* the limit is only for those that are marked as busy */
	const char *proc_root;	     /* where the drivers' own files are */
	const char *const *debug_dirs;
};
