/* Sets what the driver charges a process against what was there at the attach, the caching pools
 * and the traced blocks. What is left is unexplained.
 */
#pragma once

#include "model/oom_record.h"
#include "providers/call_reader.h"

/* Writes the parts and the total for each device. @err is read_totals()'s, which filled @usage. */
void device_totals__publish(struct call_reader *reader, int err, const struct driver_usage *usage,
			    const struct pool_counters *pools);
/* Writes who has the memory of the device on which @oom happened. @usage is NULL if the process's
 * own total cannot be read now, and the last one then stands in.
 */
void device_totals__write_users(struct call_reader *reader, const struct driver_client *client,
				const struct oom *oom, const struct driver_usage *usage);
