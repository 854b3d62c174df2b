/* What any accelerator's driver tells of one process. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_DEVICES 1024 /* the most that any driver can number */
#define MAX_MODULE_SHARES 512

/* Host-wide device ids by logical id; -1 where unknown. */
struct device_ids {
	int16_t host[MAX_DEVICES];
};

/* Bytes of device memory by logical id; host memory is left out. */
struct driver_usage {
	uint64_t bytes[MAX_DEVICES];
	bool listed[MAX_DEVICES];
	/* The device's size, and what all processes have on it; 0 unless the driver tells. */
	uint64_t capacity[MAX_DEVICES], used[MAX_DEVICES];
	/* The same bytes again, by the module that asked for them, if the driver tells that. */
	size_t share_count;
	struct module_share {
		int device;
		uint64_t module, bytes;
	} shares[MAX_MODULE_SHARES];
};
