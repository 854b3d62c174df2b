/* The processes that -p and --cgroup name, and the paths that other options name. */
#pragma once

#include "cli/options.h"

/* Logs one line if any of them is missing. */
int selection__check(const struct options *options);
/* Logs one line if a process of -p is not ours to read. */
int selection__check_readable(const struct options *options);
/* Lists the processes, parents first, and with their descendants unless --no-children. */
void selection__list(const struct options *options, pid_t **pids, size_t *count);
