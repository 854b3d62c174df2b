/* What this kernel and this process's privileges allow. Features are tried, never inferred from a
 * version, because distributions backport them.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct kernel_features {
	bool privileged;
	bool own_proc;	    /* /proc is that of this PID namespace */
	bool shifted_clock; /* by a time namespace */
	int bpf_error;	    /* from making the simplest of maps */
	bool ring_buffer;
	bool btf;
	int uprobe_pmu; /* its perf event type, or -1 */
	bool multi_uprobe;
	uint32_t pid_namespace; /* its inode number; 0 for the initial one */
};

void kernel__probe(struct kernel_features *features);
/* The first thing that rules tracing out, with its remedy, or NULL. @btf_path may be NULL. */
const char *kernel__obstacle(const struct kernel_features *features, const char *btf_path);
