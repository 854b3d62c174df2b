/* The CUDA driver API, as cuda.h declares it. */
#include "providers/cuda_array.h"
#include "providers/cuda_context.h"
#include "providers/torch_cuda.h"
#include "util/mem.h"

#define LOCATION_DEVICE 1
#define PROP_LOCATION 8 /* in CUmemAllocationProp: its type, then its id */

static const struct probe_family allocs = STATUS_FAMILY(ALLOC, cuda_memory_keys, &cuda_type, 0);
static const struct probe_family frees = STATUS_FAMILY(FREE, cuda_memory_keys, &cuda_type, 0);
static const struct probe_family host_allocs =
	STATUS_FAMILY(ALLOC, cuda_memory_keys, &host_pinned_type, 0);
static const struct probe_family host_frees =
	STATUS_FAMILY(FREE, cuda_memory_keys, &host_pinned_type, 0);
static const struct probe_family registers =
	STATUS_FAMILY(ALLOC, cuda_registered_keys, &host_registered_type, 0);
static const struct probe_family unregisters =
	STATUS_FAMILY(FREE, cuda_registered_keys, &host_registered_type, 0);
static const struct probe_family creates = STATUS_FAMILY(ALLOC, cuda_handles_keys, &cuda_type, 0);
static const struct probe_family imports =
	STATUS_FAMILY(ALLOC, cuda_handles_keys, &ipc_import_type, OPERATION_SIZED_BY_MAP);
static const struct probe_family releases = STATUS_FAMILY(FREE, cuda_handles_keys, &cuda_type, 0);
static const struct probe_family retains = STATUS_FAMILY(RETAIN, cuda_handles_keys, &cuda_type, 0);
static const struct probe_family maps = STATUS_FAMILY(MAP, cuda_handles_keys, &cuda_type, 0);
static const struct probe_family unmaps = STATUS_FAMILY(UNMAP, cuda_handles_keys, &cuda_type, 0);
static const struct probe_family arrays = STATUS_FAMILY(ALLOC, cuda_handles_keys, &cuda_type, 0);
static const struct probe_family opens =
	STATUS_FAMILY(ALLOC, cuda_registered_keys, &ipc_import_type, OPERATION_REOPENS);
static const struct probe_family closes =
	STATUS_FAMILY(FREE, cuda_registered_keys, &ipc_import_type, 0);
static const struct probe_family teardowns =
	STATUS_FAMILY(CLOSE_GROUP, cuda_memory_keys, &cuda_type, 0);
static const struct probe_family others = STATUS_FAMILY(NONE, cuda_memory_keys, &cuda_type, 0);
static const struct probe_family runtime = STATUS_FAMILY(NONE, cuda_memory_keys, &cuda_type, 0);
/* They may be frequent and seldom fail, so their returns are not worth a trap. */
static const struct probe_family switches = { ACTION_NONE, &cuda_memory_keys, SUCCESS_AT_ENTRY,
					      &cuda_type, 0 };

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
	op->kind.type = on_device ? &cuda_type : &host_pinned_type;
	op->kind.device = on_device && id < MAX_DEVICES ? (int)id : NO_DEVICE;
}

static void mapping(const __u64 *operands, struct operation *op)
{
	op->key = operands[OPERAND_AUX0];
}

/* The tensor that PyTorch is about to put in the block will tell a device that is not known. */
static void take_block(struct call_reader *reader, const struct call *call, struct operation *op)
{
	cuda_contexts__place(reader, op);
	if (call->kind == RECORD_SUCCEEDED && op->kind.device == NO_DEVICE &&
	    call->row->family == &allocs && torch_cuda__is_caller(reader, op->stack))
		matcher__hold(reader->matcher, op);
	else
		call_reader__apply(reader, call, op);
}

/* For the calls by which PyTorch's pool shrinks. */
static void take_shrink(struct call_reader *reader, const struct call *call, struct operation *op)
{
	if (call->kind == RECORD_RELEASING && op->address) {
		const struct block *block = matcher__driver_block(reader->matcher, op->address);

		if (!block || torch_cuda__is_caller(reader, block->origin->stack))
			torch_cuda__forget_reserved(reader,
						    block ? block->kind->device : NO_DEVICE);
	}
	call_reader__apply(reader, call, op);
}

struct array_payload {
	struct cuda_array array;
};

static void take_array(struct call_reader *reader, const struct call *call, struct operation *op)
{
	const struct cuda_array *array = call->payload;

	place(op, "device", "array");
	op->size = op->requested_size =
		cuda_array__size(*array, (uint32_t)call->operands[OPERAND_AUX1]);
	op->flags |= array->flags & CUDA_ARRAY_HAS_NO_MEMORY ? OPERATION_EMPTY : 0;
	op->flags |= op->size ? 0 : OPERATION_UNSIZED;
	take_block(reader, call, op);
}

/* CUDA_ARRAY_DESCRIPTOR lacks the depth and the flags. */
static const struct read_spec flat_array[] = {
	{ READ_BYTES, 0, FROM_OPERAND(OPERAND_AUX0), .size = offsetof(struct cuda_array, depth) },
	COPY_BYTES(FROM_OPERAND(OPERAND_AUX0), 16, struct array_payload, array.format),
	COPY_BYTES(FROM_OPERAND(OPERAND_AUX0), 20, struct array_payload, array.channels),
	CLEAR(struct array_payload, array.depth),
	CLEAR(struct array_payload, array.flags),
	{ 0 },
};

static const struct read_spec deep_array[] = {
	COPY_BYTES(FROM_OPERAND(OPERAND_AUX0), 0, struct array_payload, array),
	{ 0 },
};

/* clang-format off */

/* One of these calls may be built on another, and only the outer is the program's. */
#define ROW(symbol, family, ...) \
	{ #symbol, &(family), 0, RETURN_ALL_SITES, __VA_ARGS__, .flags = ROW_HIDES_INNER }
#define CU(symbol, family, meaning, ...) ROW(symbol, family, { __VA_ARGS__ }, .describe = (meaning))
#define BLOCK(symbol, family, meaning, ...) \
	ROW(symbol, family, { __VA_ARGS__ }, .describe = (meaning), .take = take_block)
#define PER_STREAM(row, symbol, ...) row(symbol, __VA_ARGS__), row(symbol##_ptsz, __VA_ARGS__)
#define ARRAY(symbol, descriptor, ...) \
	ROW(symbol, arrays, { OUT(0), NO_OPERAND, ARG(1), __VA_ARGS__ }, .reads = (descriptor), .take = take_array)
#define CONTEXT(symbol, family, what, ...) \
	ROW(symbol, family, { __VA_ARGS__ }, .variant = CONTEXT_##what, .take = cuda_contexts__take)
#define SWITCH(symbol, what, ...) \
	{ #symbol, &switches, 0, RETURN_NONE, { __VA_ARGS__ }, .variant = CONTEXT_##what, .take = cuda_contexts__take }

static const struct probe_row rows[] = {
	BLOCK(cuMemAlloc_v2, allocs, plain, OUT(0), ARG(1)),
	ROW(cuMemAllocPitch_v2, allocs, { OUT(0), ARG(2), ARG(3), OUT(1) }, .describe = pitched,
	    .sampling = SAMPLE_ALWAYS, .take = take_block),
	BLOCK(cuMemAllocManaged, allocs, managed, OUT(0), ARG(1)),
	PER_STREAM(BLOCK, cuMemAllocAsync, allocs, pooled, OUT(0), ARG(1)),
	/* The pool that it names may be any device's. */
	PER_STREAM(CU, cuMemAllocFromPoolAsync, allocs, pooled, OUT(0), ARG(1)),
	ROW(cuMemFree_v2, frees, { ARG(0) }, .take = take_shrink),
	PER_STREAM(CU, cuMemFreeAsync, frees, NULL, ARG(0)),

	BLOCK(cuMemAllocHost_v2, host_allocs, pinned, OUT(0), ARG(1)),
	BLOCK(cuMemHostAlloc, host_allocs, pinned, OUT(0), ARG(1)),
	CU(cuMemFreeHost, host_frees, NULL, ARG(0)),
	BLOCK(cuMemHostRegister_v2, registers, registered, ARG(0), ARG(1)),
	CU(cuMemHostUnregister, unregisters, NULL, ARG(0)),

	ARRAY(cuArrayCreate_v2, flat_array, NO_OPERAND),
	ARRAY(cuArray3DCreate_v2, deep_array, NO_OPERAND),
	ARRAY(cuMipmappedArrayCreate, deep_array, ARG(2)),
	CU(cuArrayDestroy, releases, NULL, ARG(0)),
	CU(cuMipmappedArrayDestroy, releases, NULL, ARG(0)),

	BLOCK(cuIpcOpenMemHandle, opens, imported, OUT(0)),
	BLOCK(cuIpcOpenMemHandle_v2, opens, imported, OUT(0)),
	CU(cuIpcCloseMemHandle, closes, NULL, ARG(0)),

	CU(cuMemCreate, creates, physical, OUT(0), ARG(1), FIELD(2, PROP_LOCATION)),
	CU(cuMemImportFromShareableHandle, imports, imported, OUT(0)),
	CU(cuMemRelease, releases, NULL, ARG(0)),
	CU(cuMemRetainAllocationHandle, retains, NULL, OUT(0)),
	CU(cuMemMap, maps, mapping, ARG(0), ARG(1), ARG(3)),
	ROW(cuMemUnmap, unmaps, { ARG(0), ARG(1) }, .take = take_shrink),

	ROW(cuMemGetInfo_v2, others, { OUT(0), OUT(1) }, .take = cuda_contexts__take_memory_info),
	SWITCH(cuCtxSetCurrent, SET, ARG(0)),
	SWITCH(cuCtxPushCurrent, PUSH, ARG(0)),
	SWITCH(cuCtxPushCurrent_v2, PUSH, ARG(0)),
	SWITCH(cuCtxPopCurrent, POP, NO_OPERAND),
	SWITCH(cuCtxPopCurrent_v2, POP, NO_OPERAND),
	CONTEXT(cuCtxCreate_v2, others, CREATE, OUT(0), ARG(2)),
	CONTEXT(cuCtxCreate_v3, others, CREATE, OUT(0), ARG(4)),
	CONTEXT(cuCtxCreate_v4, others, CREATE, OUT(0), ARG(3)),
	CONTEXT(cuCtxDestroy_v2, teardowns, DESTROY, ARG(0)),
	CONTEXT(cuDevicePrimaryCtxRetain, others, RETAIN, OUT(0), ARG(1)),
	/* The runtime binds the names without a version. */
	CONTEXT(cuDevicePrimaryCtxRelease, others, RELEASE, NO_OPERAND, ARG(0)),
	CONTEXT(cuDevicePrimaryCtxRelease_v2, others, RELEASE, NO_OPERAND, ARG(0)),
	CONTEXT(cuDevicePrimaryCtxReset, teardowns, RESET, NO_OPERAND, ARG(0)),
	CONTEXT(cuDevicePrimaryCtxReset_v2, teardowns, RESET, NO_OPERAND, ARG(0)),
};

/* After a late attach, it tells the device of the context that it has made current. */
static const struct probe_row runtime_rows[] = {
	{ "cudaSetDevice", &runtime, 0, RETURN_ALL_SITES, { NO_OPERAND, ARG(0) },
	  .variant = CONTEXT_SET_DEVICE, .take = cuda_contexts__take },
};

/* clang-format on */

const struct provider cuda_provider = {
	"cuda",
	rows,
	ARRAY_SIZE(rows),
	"the CUDA driver API",
	.driver = &cuda_driver,
	.is_accelerator = true,
	.types = TYPES(&cuda_type),
	.plumbing = PLUMBING("libcuda*"),
};

const struct provider cuda_runtime_provider = {
	"the CUDA runtime",
	runtime_rows,
	ARRAY_SIZE(runtime_rows),
	.serves = (const struct provider *const[]){ &cuda_provider, NULL },
};
