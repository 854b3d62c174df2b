/* Sets the traced bytes against the driver's own books and the process's RSS. */
#pragma once

#include "capture/tracee.h"

/* Reads the figures now, and writes them when the ring has been read up to now. */
void snapshot__take(struct tracee *tracee, const char *name);
/* Call it often. When they are due, it queues the readings of the devices' totals. */
void snapshot__tick(struct tracee *tracee, uint64_t now);
/* Writes one at once, as part of the record of the failure that has just been read. */
void snapshot__write_oom(struct call_reader *reader, const struct oom *oom);
/* Reads the host-wide device ids, if the tracee has a driver. */
void snapshot__read_device_ids(struct tracee *tracee);
