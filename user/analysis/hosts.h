/* Over many hosts' traces: which stacks grew across the fleet, and which hosts differ from the
 * rest. */
#pragma once

#include "analysis/growth.h"
#include "analysis/view.h"

/* Returns false, and shows nothing, if all processes are of one host. */
bool hosts__show(const struct growth *growth, struct view *view);
