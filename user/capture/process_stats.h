/* What a capture has counted for one process. */
#pragma once

#include "model/model.h"

struct process_stats {
	pid_t pid;
	struct amount allocated[KEYSPACE_COUNT]; /* exact, also when sampling */
	/* With max_overhead: the time since it was first probed, the part of it with every probe
	 * on, and what the probes are estimated to have cost it.
	 */
	uint64_t traced_ns, covered_ns, overhead_ns;
};
