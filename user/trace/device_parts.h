/* The parts of a process's total on a device, beside PART_UNEXPLAINED. Where the driver keeps its
 * books by module, there is a reading of each part for each module.
 */
#pragma once

#include "trace/parts.h"

#define PART_BASELINE "there at the attach"
#define PART_POOLS "added to caching pools"
#define PART_TRACED "other traced blocks"

/* The topic of the warning that probes see no allocation while a total grows. */
#define SILENT_PROBES "silent probes"

/* The type of the OOM_DETAIL event that tells of one process on the device that ran out. */
#define OOM_DEVICE_USER "OOM_DEVICE_USER"
