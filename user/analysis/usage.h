/* Peak and live bytes, and who held them. usage__new() shows the pools; this shows the rest. */
#pragma once

#include "analysis/analysis.h"

/* The holders and the owner tree, at each pool's peak or at the moment asked for. */
void usage__show_holders(struct analysis *analysis, struct view *view);
