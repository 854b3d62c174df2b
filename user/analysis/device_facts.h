/* What may lie behind a device's total: the driver's modules, the objects that hide memory inside
 * the driver, and the other processes that were on a device when it ran out. It takes bounded
 * memory for each process, and can be asked at any moment.
 */
#pragma once

#include "analysis/view.h"

struct device_facts;

struct device_facts *device_facts__new(struct stream *stream);
void device_facts__free(struct device_facts *facts);

/* The module, such as "CANN@RUNTIME", whose unexplained bytes are most; or NULL. */
const char *device_facts__unexplained_module(const struct device_facts *facts,
					     const struct process *process, int device);
/* The tables `driver_modules`, `objects` and `oom_device_users`. */
void device_facts__show(const struct device_facts *facts, struct view *view);
