/* How a process numbers its devices, and what its driver charges it for each. */
#pragma once

#include "providers/feed.h"

/* Reads the numbering into @feed. What a process that has gone no longer shows stays as it was. */
void devices__read_numbers(struct feed *feed, const char *proc_root, pid_t tid);
/* Whether the process has a driver that keeps books on it. */
bool devices__have_books(const struct feed *feed);
/* As svm__read_usage(). */
int devices__read_usage(struct feed *feed, const char *proc_root, pid_t tid, pid_t host_pid,
			struct driver_usage *usage);
/* The type of the blocks that the driver hands out on a device. */
const char *devices__memory_type(const struct feed *feed);
