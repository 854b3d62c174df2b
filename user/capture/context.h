/* What the parts of a capture share. */
#pragma once

#include "capture/links.h"
#include "capture/options.h"
#include "capture/timeline.h"
#include "capture/trap_costs.h"
#include "model/model.h"
#include "providers/plan.h"

struct context {
	struct capture_options options;
	struct kernel_features kernel;
	struct programs programs;
	struct model *model;
	struct module_set *modules;
	struct planner *planner;
	struct linker *linker;
	struct timeline timeline;
	struct stack_reader *stack_reader;
	struct native_growth *native_growth; /* NULL unless it may add providers */
	struct trap_costs trap_costs;	     /* all 0 unless there is an overhead budget */
	struct tracee *tracees[MAX_TRACEES];
	struct intern warned_pythons; /* by path */
	int window_timer;	      /* wakes the loop when a window's credit is due to run out */
	uint32_t last_tracee_id;
};
