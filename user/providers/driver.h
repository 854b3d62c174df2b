/* What a provider declares of an accelerator's driver, beside the calls that it probes. */
#pragma once

#include "providers/provider.h"
#include "target/device_usage.h"

/* The process that a driver is asked about. */
struct driver_client {
	const char *proc_root;
	pid_t tid; /* a live thread, in the tracer's PID namespace */
	pid_t pid;
	pid_t host_pid; /* in the initial one; not for read_numbers() */
};

struct device_share {
	pid_t pid; /* as the driver knows it */
	uint64_t bytes;
};

struct driver {
	const struct type *type; /* of the blocks that it hands out on a device */
	/* Reads how the process numbers its devices. @environment is NULL once it has gone. */
	void (*read_numbers)(struct call_reader *reader, const struct driver_client *client,
			     char *const *environment);
	/* Reads what it charges the process for each device. Returns -ENOENT if it has no books
	 * on the process, and -ENOSYS, -ENODATA or -EBADMSG if they cannot be read.
	 */
	int (*read_totals)(struct call_reader *reader, const struct driver_client *client,
			   struct driver_usage *usage);
	const char *totals_advice; /* what to do if that fails */
	/* The other processes on @device, in a list that the caller frees. */
	struct device_share *(*list_others)(struct call_reader *reader,
					    const struct driver_client *client, int device,
					    size_t *count);
	/* What its total includes for one of its blocks. */
	uint64_t (*charge)(const struct block *block);
	/* Where it keeps its books by module: the owner of one's blocks, and that of pools. */
	const char *(*owner_of)(uint64_t module);
	uint64_t pool_module;
};

/* The types of memory that drivers have in common. */
extern const struct type host_pinned_type, host_registered_type, ipc_import_type;
