/* PyTorch's CUDA tensors. The caching allocator reports every block, whether or not a profiler is
 * on. Under backend:cudaMallocAsync or PYTORCH_NO_CUDA_MEMORY_CACHING nothing does, and only then
 * is `allocate` itself probed.
 */
#include "providers/torch_cuda.h"

#include <string.h>

#include "providers/cuda_context.h"
#include "providers/oom.h"
#include "providers/torch_allocator.h"
#include "target/environment.h"
#include "util/mem.h"

static struct keyspace torch_cuda_keys = { "torch-cuda", .is_sampled = true };
static const struct type torch_cuda_type = { .name = "TORCH_CUDA",
					     .role = ROLE_TENSORS,
					     .inside = &cuda_type };

#define ALLOCATOR "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
/* Ranks: if both see a block, the report has it. */
#define VTABLE_LAYER 0
#define REPORT_LAYER 1
#define DEVICE_TYPE_CUDA 1

struct report_payload {
	uint64_t device; /* c10::Device: the type, then the index, a byte each */
};

static const struct probe_family reports = { ACTION_ALLOC, &torch_cuda_keys, SUCCESS_AT_ENTRY,
					     &torch_cuda_type, OPERATION_POOLED };

static const struct probe_family failures = { ACTION_NONE, &torch_cuda_keys, SUCCESS_AT_ENTRY,
					      &torch_cuda_type, 0 };

static const struct probe_family allocs = { ACTION_ALLOC, &torch_cuda_keys, SUCCESS_AT_RETURN,
					    &torch_cuda_type, OPERATION_POOLED };
static const struct probe_family frees = { ACTION_FREE, &torch_cuda_keys, SUCCESS_AT_ENTRY,
					   &torch_cuda_type, OPERATION_POOLED };

static void place(struct call_reader *reader, struct operation *op, int device)
{
	op->kind.space = "device";
	op->kind.owner = op->kind.type->name;
	op->kind.device = device < 0 ? NO_DEVICE : device;
	call_reader__add_host_device(reader, &cuda_driver, &op->kind);
	/* Any thread may free a tensor, whatever its own device. */
	if ((int64_t)op->size >= 0)
		cuda_contexts__learn(reader, op);
}

/* Returns false for a report on another kind of device. */
static bool note_totals(struct call_reader *reader, const struct call *call, struct operation *op)
{
	uint64_t device = ((const struct report_payload *)call->payload)->device;
	struct account *pool;

	if ((int8_t)device != DEVICE_TYPE_CUDA)
		return false;
	place(reader, op, (int8_t)(device >> 8));
	pool = call_reader__account(reader, &op->kind);
	gauge__set(&pool->allocated, call->operands[OPERAND_AUX0]);
	gauge__set(&pool->reserved, call->operands[OPERAND_AUX1]);
	return true;
}

static void take_report(struct call_reader *reader, const struct call *call, struct operation *op)
{
	if (!op->address || !note_totals(reader, call, op))
		return;
	op->action = (int64_t)op->size < 0 ? ACTION_FREE : ACTION_ALLOC;
	matcher__succeed(reader->matcher, op);
}

static void take_failure(struct call_reader *reader, const struct call *call, struct operation *op)
{
	if (note_totals(reader, call, op))
		ooms__pool_failed(reader, op);
}

static const struct probe_row rows[] = {
	{ "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE", &reports, REPORT_LAYER,
	  RETURN_NONE, .operands = { ARG(0), ARG(1), ARG(2), ARG(3) },
	  .name = "c10::reportMemoryUsageToProfiler", .flags = ROW_SIGNED_SIZE,
	  .reads = READS(COPY_WORD(FROM_ARG(4), struct report_payload, device)),
	  .take = take_report },
};

static const struct probe_row failure_rows[] = {
	{ "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE", &failures, .mode = RETURN_NONE,
	  .operands = { NO_OPERAND, ARG(0), ARG(1), ARG(2) },
	  .name = "c10::reportOutOfMemoryToProfiler", .flags = ROW_RAISES,
	  .reads = READS(COPY_WORD(FROM_ARG(3), struct report_payload, device)),
	  .take = take_failure },
};

/* The pool empties its cache and asks again. Deleters are learnt only where there is no cache. */
static enum retry retries(const struct call_reader *reader, const struct operation *op)
{
	bool is_segment = !strcmp(op->name, "cuMemAlloc_v2") || !strcmp(op->name, "cuMemCreate");

	return is_segment && !reader->learnt.count ? RETRY_SEEN : RETRY_NONE;
}

/* Every libc10.so has the function, so it is of use only beside the CUDA driver. */
const struct provider torch_cuda_provider = {
	"torch-cuda",
	rows,
	ARRAY_SIZE(rows),
	"PyTorch's CUDA tensors, cached or not",
	.retries = retries,
	.is_busy = true,
	.needs = &cuda_provider,
	.types = TYPES(&torch_cuda_type),
};

/* Apart from the busy row, so that it stays on while that is paused. */
const struct provider torch_cuda_failures_provider = {
	"torch-cuda's failures",
	failure_rows,
	ARRAY_SIZE(failure_rows),
	.serves = (const struct provider *const[]){ &torch_cuda_provider, NULL },
};

bool torch_cuda__is_caller(const struct call_reader *reader, const struct stack *stack)
{
	if (!(reader->probed & provider_bit(&torch_cuda_provider)))
		return false;
	for (size_t i = 0; stack && i < stack->native_count; i++)
		if (stack->native[i]->module && strstr(stack->native[i]->module, "libc10_cuda"))
			return true;
	/* Without a stack to tell by, it is the likeliest caller. */
	return !stack || !stack->native_count;
}

void torch_cuda__forget_reserved(struct call_reader *reader, int device)
{
	const struct ledger *ledger = matcher__ledger(reader->matcher);

	for (size_t i = 0; i < ledger->account_count; i++) {
		struct account *pool = ledger->accounts[i];

		if (pool->kind->type == &torch_cuda_type &&
		    (device == NO_DEVICE || device == pool->kind->device))
			pool->reserved.is_known = false;
	}
}

static bool forbids_caching(char *const *environment)
{
	return strcmp(environment__get(environment, "PYTORCH_NO_CUDA_MEMORY_CACHING") ?: "0", "0");
}

/* At the first use of a GPU, asks for more probes if caching has been turned off meanwhile. */
static void note_environment(struct call_reader *reader, char *const *environment)
{
	if (!(reader->probed & provider_bit(&torch_cuda_uncached_provider)) ||
	    reader->learnt.count || reader->read_devices || !forbids_caching(environment))
		return;
	reader->learnt.wants_probes = true;
	call_reader__warn(
		reader, "it",
		"turned PyTorch's caching off while it was traced, so its first tensors show only as CUDA blocks");
}

/* Returns 0, with no problem, for an allocator that reports its blocks. */
static uint64_t find_vtable(struct locator *locator, uint64_t symbol)
{
	uint64_t vtable = torch_allocator__find(locator, symbol);
	char **environment;
	bool is_uncached;

	if (locator->problem || strstr(locator->found_instead, "CudaMallocAsyncAllocator"))
		return vtable;
	if (!strstr(locator->found_instead, "NativeCachingAllocator")) {
		locator->problem = "a pluggable allocator has replaced PyTorch's own, so tensors "
				   "show only as the driver's blocks";
		return 0;
	}
	environment = environment__read(locator->tid);
	is_uncached = forbids_caching(environment);
	environment__free(environment);
	return is_uncached ? vtable : 0;
}

static size_t locate_allocate(struct locator *locator, uint64_t symbol, uint64_t found[MAX_LOCATED])
{
	return torch_allocator__locate_allocate(locator, find_vtable(locator, symbol), found);
}

static size_t locate_deleters(struct locator *locator, uint64_t symbol, uint64_t found[MAX_LOCATED])
{
	return torch_allocator__locate_deleters(locator, find_vtable(locator, symbol), found);
}

static void take_allocate(struct call_reader *reader, const struct call *call, struct operation *op)
{
	if (!torch_allocator__decode(reader, call, DEVICE_TYPE_CUDA, op))
		return;
	place(reader, op, op->kind.device);
	matcher__succeed(reader->matcher, op);
}

/* `allocate` throws when memory runs out. */
static const struct probe_row uncached_rows[] = {
	{ ALLOCATOR, &allocs, VTABLE_LAYER, RETURN_ALL_SITES, ALLOCATE_OPERANDS,
	  .name = "CUDAAllocator::allocate", .take = take_allocate, .locate = locate_allocate },
	{ ALLOCATOR, &frees, VTABLE_LAYER, RETURN_NONE, .operands = { ARG(0) },
	  .name = "CUDAAllocator deleter", .locate = locate_deleters },
};

const struct provider torch_cuda_uncached_provider = {
	"torch-cuda allocator",
	uncached_rows,
	ARRAY_SIZE(uncached_rows),
	.is_busy = true,
	.note_environment = note_environment,
	.serves = (const struct provider *const[]){ &torch_cuda_provider, NULL },
};
