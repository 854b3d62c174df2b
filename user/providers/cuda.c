/* The CUDA driver API, as cuda.h declares it. Only cuMemCreate names a device; for the rest it is
 * the thread's context, which cannot be seen.
 */
#include "providers/feed.h"
#include "util/mem.h"

#define LOCATION_DEVICE 1
#define PROP_LOCATION 8 /* in CUmemAllocationProp: its type, then its id */
#define KEYSPACES (1U << KEYS_CUDA_MEMORY | 1U << KEYS_CUDA_REGISTERED)

static const struct probe_family allocs = STATUS_FAMILY(ALLOC, CUDA_MEMORY, "CUDA", 0);
static const struct probe_family frees = STATUS_FAMILY(FREE, CUDA_MEMORY, "CUDA", 0);
static const struct probe_family host_allocs = STATUS_FAMILY(ALLOC, CUDA_MEMORY, "HOST_PINNED", 0);
static const struct probe_family host_frees = STATUS_FAMILY(FREE, CUDA_MEMORY, "HOST_PINNED", 0);
static const struct probe_family registers =
	STATUS_FAMILY(ALLOC, CUDA_REGISTERED, "HOST_REGISTERED", 0);
static const struct probe_family unregisters =
	STATUS_FAMILY(FREE, CUDA_REGISTERED, "HOST_REGISTERED", 0);
static const struct probe_family creates = STATUS_FAMILY(ALLOC, CUDA_HANDLES, "CUDA", 0);
static const struct probe_family imports =
	STATUS_FAMILY(ALLOC, CUDA_HANDLES, "IPC_IMPORT", OPERATION_SIZED_BY_MAP);
static const struct probe_family releases = STATUS_FAMILY(FREE, CUDA_HANDLES, "CUDA", 0);
static const struct probe_family retains = STATUS_FAMILY(RETAIN, CUDA_HANDLES, "CUDA", 0);
static const struct probe_family maps = STATUS_FAMILY(MAP, CUDA_HANDLES, "CUDA", 0);
static const struct probe_family unmaps = STATUS_FAMILY(UNMAP, CUDA_HANDLES, "CUDA", 0);
static const struct probe_family others = STATUS_FAMILY(NONE, CUDA_MEMORY, "CUDA", 0);

static void place(struct operation *op, const char *space, const char *alloc_type)
{
	op->kind.space = space;
	op->kind.alloc_type = alloc_type;
}

/* clang-format off */
#define PLACEMENT(name, space, alloc_type) \
	static void name(const __u64 *operands, struct operation *op) \
	{ \
		(void)operands; \
		place(op, space, alloc_type); \
	}
PLACEMENT(plain, "device", "alloc")
PLACEMENT(managed, "uvm", "alloc")
PLACEMENT(pooled, "device", "pool")
PLACEMENT(pinned, "host", "alloc")
PLACEMENT(registered, "host", "register")
PLACEMENT(imported, "device", "import")
/* clang-format on */

static void pitched(const __u64 *operands, struct operation *op)
{
	plain(operands, op);
	op->requested_size = size_product(operands[OPERAND_SIZE], operands[OPERAND_AUX0]);
	op->size = size_product(operands[OPERAND_AUX1], operands[OPERAND_AUX0]);
}

static void physical(const __u64 *operands, struct operation *op)
{
	bool on_device = (uint32_t)operands[OPERAND_AUX0] == LOCATION_DEVICE;
	uint64_t id = operands[OPERAND_AUX0] >> 32;

	place(op, on_device ? "device" : "host", "create");
	op->kind.type = on_device ? "CUDA" : "HOST_PINNED";
	op->kind.device = on_device && id < MAX_DEVICES ? (int)id : NO_DEVICE;
}

static void mapping(const __u64 *operands, struct operation *op)
{
	op->key = operands[OPERAND_AUX0];
}

static void feed_memory_info(struct feed *feed, const struct call *call, struct operation *op)
{
	(void)op;
	if (call->kind == RECORD_SUCCEEDED)
		feed__note_device_memory(feed, NO_DEVICE, call->operands[1], call->operands[0]);
}

/* It frees its context's blocks, and which those are is not known. */
static void feed_teardown(struct feed *feed, const struct call *call, struct operation *op)
{
	(void)op;
	if (call->kind == RECORD_SUCCEEDED)
		books__lose_keyspaces(feed->books, "context_destroyed", KEYSPACES);
}

/* clang-format off */

/* Profilers run their callbacks inside these calls, so they get no uretprobe. One of them may be
 * built on another, and only the outer is the program's.
 */
#define ROW(symbol, family, ...) \
	{ #symbol, &(family), 0, RETURN_ALL_SITES, __VA_ARGS__, .flags = ROW_HIDES_INNER }
#define CU(symbol, family, meaning, ...) ROW(symbol, family, { __VA_ARGS__ }, .describe = (meaning))
#define CU_STREAM(symbol, ...) CU(symbol, __VA_ARGS__), CU(symbol##_ptsz, __VA_ARGS__)

static const struct probe_row rows[] = {
	CU(cuMemAlloc_v2, allocs, plain, OUT(0), ARG(1)),
	ROW(cuMemAllocPitch_v2, allocs, { OUT(0), ARG(2), ARG(3), OUT(1) }, .describe = pitched,
	    .sampling = SAMPLE_ALWAYS),
	CU(cuMemAllocManaged, allocs, managed, OUT(0), ARG(1)),
	CU_STREAM(cuMemAllocAsync, allocs, pooled, OUT(0), ARG(1)),
	CU_STREAM(cuMemAllocFromPoolAsync, allocs, pooled, OUT(0), ARG(1)),
	CU(cuMemFree_v2, frees, NULL, ARG(0)),
	CU_STREAM(cuMemFreeAsync, frees, NULL, ARG(0)),

	CU(cuMemAllocHost_v2, host_allocs, pinned, OUT(0), ARG(1)),
	CU(cuMemHostAlloc, host_allocs, pinned, OUT(0), ARG(1)),
	CU(cuMemFreeHost, host_frees, NULL, ARG(0)),
	CU(cuMemHostRegister_v2, registers, registered, ARG(0), ARG(1)),
	CU(cuMemHostUnregister, unregisters, NULL, ARG(0)),

	CU(cuMemCreate, creates, physical, OUT(0), ARG(1), FIELD(2, PROP_LOCATION)),
	CU(cuMemImportFromShareableHandle, imports, imported, OUT(0)),
	CU(cuMemRelease, releases, NULL, ARG(0)),
	CU(cuMemRetainAllocationHandle, retains, NULL, OUT(0)),
	CU(cuMemMap, maps, mapping, ARG(0), ARG(1), ARG(3)),
	CU(cuMemUnmap, unmaps, NULL, ARG(0), ARG(1)),

	ROW(cuMemGetInfo_v2, others, { OUT(0), OUT(1) }, .feed = feed_memory_info),
	ROW(cuCtxDestroy_v2, others, .feed = feed_teardown),
	ROW(cuDevicePrimaryCtxReset_v2, others, .feed = feed_teardown),
};

/* clang-format on */

const struct provider cuda_provider = { "cuda", rows, ARRAY_SIZE(rows),
					KEYSPACES | 1U << KEYS_CUDA_HANDLES,
					.is_accelerator = true };
