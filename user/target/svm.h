/* The Ascend driver's own books, in <root>/svm, and its device numbering, in <root>/uda. */
#pragma once

#include <sys/types.h>

#include "target/device_usage.h"

/* @tid is a live thread in the tracer's PID namespace. Fills @ids also when it fails. -ENOENT may
 * not last: the driver numbers a container's devices when its first process uses one.
 */
int uda__read_device_ids(const char *proc_root, pid_t tid, struct device_ids *ids);

/* Reads either driver generation. @host_pid is the id in the initial PID namespace. Returns
 * -ENOENT if the driver has no books on the process, -ENODATA if it hides them from this reader
 * or names a device that @ids lacks, and -EBADMSG rather than a total that might be partial.
 */
int svm__read_usage(const char *proc_root, pid_t host_pid, const struct device_ids *ids,
		    struct driver_usage *usage);
/* The processes that the driver has books on, by host pid, in a list that the caller frees. */
pid_t *svm__list_processes(const char *proc_root, size_t *count);
