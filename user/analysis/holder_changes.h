/* How the holders differ between the last inspections of two traces. Pids change from run to run,
 * so a path's bytes are added up over the processes.
 */
#pragma once

#include "analysis/holders.h"

/* The table `retained`. It is empty unless both traces have an inspection. */
void holder_changes__show(const struct holders *base, const struct holders *compare,
			  struct view *view);
