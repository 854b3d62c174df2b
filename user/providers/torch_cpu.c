/* PyTorch's CPU tensors. */
#include "providers/libc.h"
#include "providers/list.h"
#include "util/mem.h"

static struct keyspace torch_cpu_keys = { "torch-cpu", .is_sampled = true };
static const struct type torch_cpu_type = {
	.name = "TORCH_CPU", .role = ROLE_TENSORS, .is_on_host = true, .inside = &libc_type
};

static const struct probe_family allocs = { ACTION_ALLOC, &torch_cpu_keys, SUCCESS_IF_NONNULL,
					    &torch_cpu_type, 0 };
static const struct probe_family frees = { ACTION_FREE, &torch_cpu_keys, SUCCESS_AT_ENTRY,
					   &torch_cpu_type, 0 };

static void on_host(const __u64 *operands, struct operation *op)
{
	(void)operands;
	op->kind.space = "host";
}

static const struct probe_row rows[] = {
	/* It throws when memory runs out. */
	{ "_ZN3c109alloc_cpuEm", &allocs, .mode = RETURN_SITES, .operands = { RESULT, ARG(0) },
	  .describe = on_host, .name = "c10::alloc_cpu" },
	{ "_ZN3c108free_cpuEPv", &frees, .mode = RETURN_NONE, .operands = { ARG(0) },
	  .name = "c10::free_cpu" },
};

const struct provider torch_cpu_provider = {
	"torch-cpu",
	rows,
	ARRAY_SIZE(rows),
	"PyTorch's CPU tensors",
	.is_busy = true,
	.types = TYPES(&torch_cpu_type),
	.plumbing = PLUMBING("libc10*"),
};
