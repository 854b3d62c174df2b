/* Kernel launches, at the runtime's entry points, which every ACL launch goes through. */
#include <stdlib.h>

#include "providers/cxx.h"
#include "providers/call_reader.h"
#include "util/mem.h"

#define MAX_KERNEL_NAMES 262144
/* From CANN 9.2 a function handle is this word and then a pointer to the Kernel; before, the
 * Kernel.
 */
#define FUNC_HANDLE_MAGIC 0x46554E43
#define KERNEL_NAME_OFFSET 24

enum naming {
	UNNAMED,
	BY_HANDLE,
	BY_HANDLE_OR_SYMBOL, /* a host function may stand for the kernel, and gives no name */
	BY_SIMT,	     /* the same, with a grid in place of the block count */
	BY_STUB,
	BY_TEXT,
	BY_OPERATOR, /* rtKernelLaunchEx jumps here, with an empty name */
	BY_TILING_KEY,
};

struct handle_payload {
	uint64_t simt_stream;
	struct {
		uint64_t magic, kernel;
	} wrapper;
	uint64_t kernel;
	struct cxx_string name;
};

static const struct probe_family launches = { ACTION_NONE, NULL, SUCCESS_AT_ENTRY,
					      TYPE(KERNEL_LAUNCH), 0 };
static const struct probe_family registrations = { ACTION_NONE, NULL, SUCCESS_IF_ZERO,
						   TYPE(KERNEL_LAUNCH), 0 };

static const char *kernel_name(struct call_reader *reader, const struct call *call)
{
	const char *name;

	switch (call->row->variant) {
	case BY_HANDLE:
	case BY_HANDLE_OR_SYMBOL:
	case BY_SIMT:
		name = cxx_string__name(&((const struct handle_payload *)call->payload)->name);
		if (!name && call->row->variant == BY_HANDLE)
			call_reader__doubt_layout(reader, "a kernel's name");
		return name;
	case BY_STUB:
		return table__get(&reader->kernel_names, call->operands[OPERAND_ADDRESS]);
	default:
		return as_name(call->payload);
	}
}

/* Operands: what stands for the kernel, the block count, the stream, and the tiling key. A grid's
 * x and y share the place of the block count, and its z has that of the tiling key.
 */
static void take_launch(struct call_reader *reader, const struct call *call, struct operation *op)
{
	bool is_forwarded = call->row->variant == BY_OPERATOR && !*(const char *)call->payload;
	uint64_t stream = call->operands[OPERAND_AUX0];
	uint32_t blocks = (uint32_t)op->size;
	struct attrs attrs;

	if (call->row->variant == BY_SIMT) {
		stream = ((const struct handle_payload *)call->payload)->simt_stream;
		blocks *= (uint32_t)(op->size >> 32) * (uint32_t)call->operands[OPERAND_AUX1];
	}
	attrs.count = 0;
	attrs__text(&attrs, "call", is_forwarded ? "rtKernelLaunchEx" : call->row->symbol);
	attrs__address(&attrs, "stream", stream);
	attrs__if_known(&attrs, "block_count", blocks,
			call->row->operands[OPERAND_SIZE].source != SOURCE_NONE);
	attrs__unsigned(&attrs, "kernel_index", ++matcher__ledger(reader->matcher)->launches);
	if (call->row->variant == BY_TILING_KEY) {
		attrs__address(&attrs, "handle", op->address);
		attrs__unsigned(&attrs, "tiling_key", call->operands[OPERAND_AUX1]);
	}
	op->name = kernel_name(reader, call);
	op->address = 0;
	call_reader__event(reader, EVENT_KERNEL_LAUNCH, op, &attrs);
}

static void take_registration(struct call_reader *reader, const struct call *call,
			      struct operation *op)
{
	if (call->kind != RECORD_SUCCEEDED)
		return;
	free(table__take(&reader->kernel_names, op->address));
	if (as_name(call->payload) && reader->kernel_names.count < MAX_KERNEL_NAMES)
		table__put(&reader->kernel_names, op->address, xstrdup(call->payload));
}

/* clang-format off */

#define HANDLE struct handle_payload
#define HANDLE_READS \
	COPY_BYTES(FROM_OPERAND(0), 0, HANDLE, wrapper), \
	POINT(FROM_OPERAND(0), 0, HANDLE, kernel), \
	POINT_IF(FROM_MEMBER(HANDLE, wrapper.magic), EQUAL, FUNC_HANDLE_MAGIC, \
		 FROM_MEMBER(HANDLE, wrapper.kernel), 0, HANDLE, kernel), \
	COPY_STRING(FROM_MEMBER(HANDLE, kernel), KERNEL_NAME_OFFSET, HANDLE, name)
/* The grid and the block take two registers each, so the stream is the seventh word. */
#ifdef __aarch64__
#define SIMT_STREAM COPY_WORD(SOURCE_X6, HANDLE, simt_stream)
#else
#define SIMT_STREAM COPY_BYTES(SOURCE_STACK_ARGS, 0, HANDLE, simt_stream)
#endif
static const struct read_spec handle_reads[] = { HANDLE_READS, { 0 } };
static const struct read_spec simt_reads[] = { SIMT_STREAM, HANDLE_READS, { 0 } };

#define LAUNCH(symbol, naming, read_list, ...) \
	{ #symbol, &launches, 0, RETURN_NONE, { __VA_ARGS__ }, .variant = (naming), \
	  .reads = (read_list), .take = take_launch }
#define NAME_AT(operand) READS(COPY_TEXT(FROM_OPERAND(operand), struct text_payload, name))
#define WITH_HANDLE(symbol, stream) LAUNCH(symbol, BY_HANDLE, handle_reads, ARG(0), ARG(1), ARG(stream))
#define WITH_GRID(symbol) LAUNCH(symbol, BY_SIMT, simt_reads, ARG(0), ARG(1), NO_OPERAND, ARG(2))
#define WITH_STUB(symbol, stream) LAUNCH(symbol, BY_STUB, NULL, ARG(0), ARG(1), ARG(stream))
#define WITH_BINARY(symbol) LAUNCH(symbol, BY_TILING_KEY, NULL, ARG(0), ARG(2), ARG(5), ARG(1))
#define WITH_TASKS(symbol) LAUNCH(symbol, UNNAMED, NULL, NO_OPERAND, NO_OPERAND, ARG(1))

static const struct probe_row rows[] = {
	WITH_HANDLE(rtsLaunchKernelWithHostArgs, 2),
	WITH_HANDLE(rtsLaunchKernelWithConfig, 2),
	WITH_HANDLE(rtsLaunchKernelWithDevArgs, 2),
	WITH_HANDLE(rtsLaunchCpuKernel, 2),
	WITH_HANDLE(rtLaunchKernelByFuncHandle, 3),
	WITH_HANDLE(rtLaunchKernelByFuncHandleV2, 3),
	WITH_HANDLE(rtLaunchKernelByFuncHandleV3, 3),
	LAUNCH(rtLaunchKernelExByFuncHandle, BY_HANDLE, handle_reads, ARG(0), NO_OPERAND, ARG(3)),
	LAUNCH(rtLaunchKernelWithArgsArray, BY_HANDLE_OR_SYMBOL, handle_reads, ARG(0), ARG(1), ARG(2)),
	WITH_GRID(rtLaunchSIMTKernelWithArgsArray),
	WITH_GRID(rtLaunchSIMTKernelWithHostArgs),

	WITH_STUB(rtKernelLaunch, 5),
	WITH_STUB(rtKernelLaunchWithFlag, 4),
	WITH_STUB(rtKernelLaunchWithFlagV2, 4),
	WITH_STUB(rtVectorCoreKernelLaunch, 4),
	{ "rtFunctionRegister", &registrations, 0, RETURN_SITES, { ARG(1), ARG(2) },
	  .reads = NAME_AT(1), .take = take_registration },

	WITH_BINARY(rtKernelLaunchWithHandle),
	WITH_BINARY(rtKernelLaunchWithHandleV2),
	WITH_BINARY(rtVectorCoreKernelLaunchWithHandle),

	LAUNCH(rtAicpuKernelLaunchExWithArgs, BY_TEXT, NAME_AT(0), ARG(1), ARG(2), ARG(5)),
	LAUNCH(rtCpuKernelLaunchWithFlag, BY_TEXT, NAME_AT(0), ARG(1), ARG(2), ARG(5)),
	LAUNCH(rtAicpuKernelLaunchWithFlag, BY_TEXT, NAME_AT(0), IN(0, 8), ARG(1), ARG(4)),
	LAUNCH(rtKernelLaunchFwk, BY_OPERATOR, NAME_AT(0), ARG(0), NO_OPERAND, ARG(4)),

	WITH_TASKS(rtFftsPlusTaskLaunch),
	WITH_TASKS(rtFftsPlusTaskLaunchWithFlag),
	WITH_TASKS(rtFusionLaunch),
	WITH_TASKS(rtCCULaunch),
	WITH_TASKS(rtMultipleTaskInfoLaunch),
};

/* clang-format on */

const struct provider launch_provider = { "launch", rows, ARRAY_SIZE(rows), "kernel launches",
					  .on_request = true };
