/* torch_npu's pools in an unmodified process. No exported function lies on their paths, so this
 * takes the hidden one that both pools report to where a symbol or a debug file shows it, and
 * otherwise finds `allocate` in the exported allocator object's vtable.
 */
#include "providers/torch_npu.h"

#include <string.h>

#include "providers/torch_allocator.h"
#include "util/mem.h"

static struct keyspace torch_npu_keys = { "torch-npu", .is_sampled = true, .holds_operands = true };
const struct type pta_type = { .name = "PTA", .role = ROLE_TENSORS, .inside = &hal_type };
static const struct type pta_workspace_type = { .name = "PTA_WORKSPACE",
						.role = ROLE_WORKSPACE,
						.inside = &hal_type };

/* Ranks among the routes; mstx lies between them. */
#define VTABLE_LAYER 1
#define REPORT_LAYER 3

/* c10_npu::NPUCachingAllocator::allocator, which every release exports. */
#define ALLOCATOR "_ZN7c10_npu19NPUCachingAllocator9allocatorE"
#define ALLOCATOR_TYPE "N7c10_npu19NPUCachingAllocator19NpuCachingAllocatorE"
#define DEVICE_TYPE_NPU 20

/* torch_npu::profiler::MemoryUsage. Up to 7.0.0 its four small fields were the device type and
 * index, the data type and the allocator type; since then a component precedes the data type.
 */
struct memory_usage {
	int8_t device_type, device;
	uint8_t third, fourth;
	uint32_t padding;
	uint64_t ptr;
	int64_t size; /* negative for a free */
	int64_t allocated, reserved;
};

struct report_payload {
	struct memory_usage usage;
};

#define COMPONENT_WORKSPACE 1
#define DATA_BLOCK_FREE 2

static const struct probe_family reports = { ACTION_ALLOC, &torch_npu_keys, SUCCESS_AT_ENTRY,
					     &pta_type, OPERATION_POOLED };
static const struct probe_family allocs = { ACTION_ALLOC, &torch_npu_keys, SUCCESS_AT_RETURN,
					    &pta_type, OPERATION_POOLED };
static const struct probe_family frees = { ACTION_FREE, &torch_npu_keys, SUCCESS_AT_ENTRY,
					   &pta_type, OPERATION_POOLED };

/* The layouts need not be told apart. The size's sign gives the direction; a block's return to
 * the cache, which repeats a free, is the one 2 in either byte; and a 1 in the third byte of an
 * allocation can only be the component.
 */
static void take_report(struct call_reader *reader, const struct call *call, struct operation *op)
{
	const struct memory_usage *usage = call->payload;
	const struct entry *entry =
		ledger__find(matcher__ledger(reader->matcher), op->keyspace, usage->ptr);
	bool is_free = usage->size < 0, is_workspace = usage->third == COMPONENT_WORKSPACE;
	struct account *pool;

	if (call->code || usage->device_type != DEVICE_TYPE_NPU || !usage->ptr)
		return;
	/* Sampling sends only the first of a block's two frees, whichever that is. */
	if ((usage->third == DATA_BLOCK_FREE || usage->fourth == DATA_BLOCK_FREE) &&
	    !(is_free && op->sample_bytes))
		return;
	if (is_free)
		is_workspace = entry ? entry->block.kind->type != &pta_type :
				       is_workspace && usage->fourth;
	op->kind = ascend__pool_kind(reader, is_workspace ? &pta_workspace_type : &pta_type,
				     usage->device, usage->ptr);
	pool = call_reader__account(reader, &op->kind);
	gauge__set(&pool->allocated, (uint64_t)usage->allocated);
	gauge__set(&pool->reserved, (uint64_t)usage->reserved);
	op->action = is_free ? ACTION_FREE : ACTION_ALLOC;
	op->flags |= is_workspace ? OPERATION_REPEATS : 0;
	op->key = op->address = usage->ptr;
	op->size = op->requested_size = is_free ? 0 : (uint64_t)usage->size;
	matcher__succeed(reader->matcher, op);
}

static const struct probe_row report_rows[] = {
	{ "_ZN9torch_npu8profiler29reportMemoryDataToNpuProfilerERKNS0_11MemoryUsageE", &reports,
	  REPORT_LAYER, RETURN_NONE,
	  .operands = { IN(0, offsetof(struct memory_usage, ptr)),
			IN(0, offsetof(struct memory_usage, size)), ARG(0) },
	  .name = "reportMemoryDataToNpuProfiler", .flags = ROW_SIGNED_SIZE,
	  .reads = READS(COPY_BYTES(FROM_OPERAND(OPERAND_AUX0), 0, struct report_payload, usage)),
	  .take = take_report },
};

/* The pool empties its cache and asks again. */
static enum retry retries(const struct call_reader *reader, const struct operation *op)
{
	(void)reader;
	if (!strcmp(op->name, "aclrtMallocAlign32") || !strcmp(op->name, "aclrtMallocPhysical"))
		return RETRY_SEEN;
	return RETRY_NONE;
}

const struct provider torch_npu_report_provider = {
	"torch-npu",
	report_rows,
	ARRAY_SIZE(report_rows),
	"torch_npu's pools",
	.is_accelerator = true,
	.is_busy = true,
	.route = "torch-npu-report",
	.debug_files_of = ALLOCATOR,
	.retries = retries,
	/* Workspace blocks lie beside the caching pool's. */
	.domains = DOMAINS({ "ptaCaching", &pta_type, &torch_npu_keys, true, 0 },
			   { "msleaks", &pta_type, &torch_npu_keys, true, 0 },
			   { "ptaWorkspace", &pta_workspace_type, &torch_npu_keys, true, 0 }),
	.types = TYPES(&pta_type, &pta_workspace_type),
	.plumbing = PLUMBING("libtorch_npu*"),
};

static uint64_t find_vtable(struct locator *locator, uint64_t symbol)
{
	uint64_t vtable = torch_allocator__find(locator, symbol);

	if (!locator->problem && strcmp(locator->found_instead, ALLOCATOR_TYPE) != 0)
		locator->problem = "its allocator is not of the type NpuCachingAllocator";
	return locator->problem ? 0 : vtable;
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
	if (!torch_allocator__decode(reader, call, DEVICE_TYPE_NPU, op))
		return;
	op->kind = ascend__pool_kind(reader, &pta_type, op->kind.device, op->address);
	matcher__succeed(reader->matcher, op);
}

/* `allocate` throws when memory runs out. */
static const struct probe_row vtable_rows[] = {
	{ ALLOCATOR, &allocs, VTABLE_LAYER, RETURN_ALL_SITES, ALLOCATE_OPERANDS,
	  .name = "NpuCachingAllocator::allocate", .take = take_allocate,
	  .locate = locate_allocate },
	{ ALLOCATOR, &frees, VTABLE_LAYER, RETURN_NONE, .operands = { ARG(0) },
	  .name = "NpuCachingAllocator deleter", .locate = locate_deleters },
};

const struct provider torch_npu_vtable_provider = {
	"torch-npu",
	vtable_rows,
	ARRAY_SIZE(vtable_rows),
	.retries = retries,
	.is_accelerator = true,
	.is_busy = true,
	.route = "torch-npu-vtable",
	.advice_taken = "libascend_kernel_hook.so",
	.better_route = &torch_npu_report_provider,
	.advice =
		"sizes are as requested, with no workspaces; torch_npu's debug file "
		"(--debug-dir), or a restart with libascend_kernel_hook.so in LD_PRELOAD, would add them",
};
