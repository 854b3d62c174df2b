/* What remains of a probe's cost when it does nothing: the kernel's traps. */
#include "vmlinux.h"

#include <bpf/bpf_helpers.h>

SEC("uprobe")
int empty(void *context)
{
	return 0;
}
