/* What a capture is asked to do. */
#pragma once

#include "capture/programs.h"
#include "providers/registry.h"

struct capture_options {
	struct program_options programs;
	struct provider_choice providers;
	double max_overhead;   /* as a share of one core, for each process; 0 for no limit */
	const char *proc_root; /* where the drivers' own files are */
	const char *const *debug_dirs;
};
