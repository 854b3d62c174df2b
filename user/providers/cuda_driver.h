/* The CUDA driver's memory, its numbering of devices and its totals. */
#pragma once

#include "providers/call_reader.h"

extern const struct driver cuda_driver;
extern const struct type cuda_type;
extern struct keyspace cuda_memory_keys, cuda_handles_keys, cuda_registered_keys;
