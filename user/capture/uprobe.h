/* The system calls that make a link. Each returns a descriptor or a negative errno. They are not
 * libbpf's, so that every kind of link is a bare descriptor that any thread can close.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* BPF_TRACE_UPROBE_MULTI, which Debian 12's headers predate. Programs must be loaded with it. */
#define MULTI_UPROBE_ATTACH_TYPE 48

struct uprobes {
	int program_fd;
	pid_t tid;
	const char *path;
	const uint64_t *offsets;    /* in the file */
	const uint64_t *semaphores; /* the file offset of each USDT probe's, or 0 */
	size_t count;
};

bool uprobe__multi_works(void);
int uprobe__open_all(const struct uprobes *uprobes);
/* As a perf event of type @pmu. */
int uprobe__open_one(const struct uprobes *uprobes, size_t index, int pmu);
/* Runs a program each time that @tid, or a thread that it starts, has used this much CPU time. */
int uprobe__open_timer(int program_fd, pid_t tid, uint64_t period_ns);
