/* What a provider declares of an accelerator's driver, beside the calls that it probes. */
#pragma once

#include "providers/provider.h"
#include "target/svm.h"

/* The process that a driver is asked about. */
struct driver_client {
	const char *proc_root;
	pid_t tid;	/* a live thread, in the tracer's PID namespace */
	pid_t host_pid; /* in the initial one; only for read_totals() */
};

struct driver {
	const struct type *type; /* of the blocks that it hands out on a device */
	/* Reads how the process numbers its devices. @environment is NULL once it has gone. */
	void (*read_numbers)(struct feed *feed, const struct driver_client *client,
			     char *const *environment);
	/* Reads what it charges the process for each device. Fails as svm__read_usage() does. */
	int (*read_totals)(struct feed *feed, const struct driver_client *client,
			   struct driver_usage *usage);
};

/* The types of memory that drivers have in common. */
extern const struct type host_pinned_type, host_registered_type, ipc_import_type;
