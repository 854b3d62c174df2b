/* Reading the files of procfs and cgroupfs, whose size is not known beforehand. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Returns the content as a string that the caller frees, or -EFBIG beyond 16 MiB. */
int proc_file__read(const char *path, char **text);
/* The same for /proc/@tid/@name, with -ESRCH if the thread is gone. */
int proc_file__read_task(pid_t tid, const char *name, char **text);

/* The number on the line of @text that starts with @key and a blank or a colon. */
bool proc_file__find_number(const char *text, const char *key, uint64_t *number);

/* The negative errno for a failed call on a path under /proc/TID. */
int proc_file__task_error(int error_number);
/* The id that names an entry of /proc or of a task directory, or 0 for any other entry. */
pid_t proc_file__parse_id(const char *name);

struct task_stat {
	pid_t parent;
	unsigned int flags;
	unsigned long long virtual_size;
	unsigned long long stack_start; /* differs from one program to the next */
};

int proc_file__read_stat(pid_t pid, pid_t tid, struct task_stat *stat);
