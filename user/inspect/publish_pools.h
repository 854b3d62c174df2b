/* Brings what an inspection found on devices into the stream. */
#pragma once

#include "inspect/inspection.h"
#include "providers/call_reader.h"

/* Both take the process's @reader, or NULL if it has no probes. */

/* A framework counts the NPUs that ASCEND_RT_VISIBLE_DEVICES leaves it, and a trace counts the
 * driver's. Renumbers the rows and pools. Call it once, before anything is published.
 */
void inspection__use_trace_devices(struct inspection *inspection, struct call_reader *reader);
/* Gives each pool's segments and then its figures, and lets later snapshots read its counters. */
void publish_pools(struct stream *stream, struct process *process, struct call_reader *reader,
		   const struct pools *pools);
