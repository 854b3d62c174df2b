/* What the user wants of a saved trace. */
#pragma once

#include "trace/moment.h"

/* All zeroes keeps everything. Device, type and size select blocks and the events about them; marks
 * and other events without a device stay. The result is as if tracing had run from `from` to `to`.
 */
struct filter {
	pid_t *pids;
	int *devices;
	char **types;
	size_t pid_count, device_count, type_count;
	uint64_t min_size, max_size; /* max_size 0 for no limit */
	struct moment from, to;
};

bool filter__has_pid(const struct filter *filter, pid_t pid);
bool filter__has_device(const struct filter *filter, int device);
bool filter__has_pool(const struct filter *filter, const struct type *type, int device);
bool filter__has_size(const struct filter *filter, uint64_t size);

/* What it keeps, such as "device 0; from 5 s", or "" if that is everything. The caller frees it. */
char *filter__describe(const struct filter *filter, const struct stream *stream);
