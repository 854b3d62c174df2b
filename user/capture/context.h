/* What the parts of a capture share. */
#pragma once

#include "capture/capture.h"
#include "capture/links.h"
#include "capture/timeline.h"
#include "providers/plan.h"

struct space;

struct context {
	struct capture_options options;
	struct kernel_features kernel;
	struct programs programs;
	struct model *model;
	struct module_set *modules;
	struct planner *planner;
	struct link_closer *closer;
	struct timeline timeline;
	struct space *spaces[MAX_SPACES];
	uint32_t last_space_id;
};
