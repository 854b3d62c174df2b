/* What may lie behind a device's total: the driver's modules, the objects that hide memory inside
 * the driver, and the other processes that were on a device when it ran out. It takes bounded
 * memory for each process, and can be asked at any moment.
 */
#pragma once

#include "analysis/view.h"

/* The graphs, streams or events that one stack has made while it was traced. */
struct kept_objects {
	const char *kind;	   /* "graph", "stream" or "event" */
	const struct stack *stack; /* may be NULL */
	uint64_t made, live;	   /* `live` have surely not been destroyed */
	uint64_t unknown;	   /* their destruction may have gone unseen */
	uint64_t first_ns;	   /* of its first reading */
	uint64_t peak, peak_ns;	   /* the most that were live, and when that last rose */
	uint64_t rises;		   /* the readings, a second or more apart, in which it rose */
};

/* A process on the device that ran out of memory. */
struct device_user {
	int device;
	uint64_t time_ns, pid, bytes;
	const char *comm, *container_id; /* may be NULL */
	bool is_own;			 /* it is the one whose request failed */
};

struct device_facts;

struct device_facts *device_facts__new(struct stream *stream);
void device_facts__free(struct device_facts *facts);

/* The answers last until the stream's next call. */

/* Of the stacks of @process, the one whose live objects rose in the most readings; or NULL. */
const struct kept_objects *device_facts__rising_objects(const struct device_facts *facts,
							const struct process *process);
/* The module, such as "CANN@RUNTIME", whose unexplained bytes are most; or NULL. */
const char *device_facts__unexplained_module(const struct device_facts *facts,
					     const struct process *process, int device);
/* From the last time that @process ran out of device memory: itself, then the others by size. */
const struct device_user *device_facts__oom_users(const struct device_facts *facts,
						  const struct process *process, size_t *count);
/* The tables `driver_modules`, `objects` and `oom_device_users`. */
void device_facts__show(const struct device_facts *facts, struct view *view);
