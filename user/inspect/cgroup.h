/* The memory cgroup of a process, of version 1 or 2. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

struct cgroup;

struct cgroup_use {
	uint64_t limit; /* the lowest on the way to the root; 0 if there is none */
	uint64_t used;	/* under that limit, without the page cache that the kernel can drop */
};

/* NULL if it has none, or if no mount shows it. @proc is where procfs is. It stays readable after
 * the process has ended.
 */
struct cgroup *cgroup__open(const char *proc, pid_t tid);
void cgroup__close(struct cgroup *cgroup);

/* All zeroes for NULL. */
struct cgroup_use cgroup__use(const struct cgroup *cgroup);
/* How many of its processes the kernel has killed for want of memory, its own or the host's. */
int cgroup__oom_kills(const struct cgroup *cgroup, uint64_t *count);
/* The same for all the processes of one cgroup. */
uint64_t cgroup__id(const struct cgroup *cgroup);
