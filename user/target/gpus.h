/* Which of the host's GPUs a CUDA process means by its own device numbers. */
#pragma once

#include "target/device_usage.h"

/* Fills @ids with the numbers that nvidia-smi shows on the host. @root_fd is the process's root
 * directory. Returns how many devices the process can have at most, or 0 if that is not known.
 */
size_t gpus__read_device_ids(const char *proc_root, int root_fd, char *const *environment,
			     struct device_ids *ids);
/* That number for the GPU with this UUID; -1 if the driver's files do not tell. */
int gpus__host_id(const char *proc_root, const char *uuid);
