/* Kernel launches, at the runtime's entry points, which every ACL launch goes through. */
#include <stdlib.h>

#include "providers/cxx.h"
#include "providers/feed.h"
#include "util/mem.h"

#define MAX_KERNEL_NAMES 262144
/* From CANN 9.2 a function handle is this word and then a pointer to the Kernel; before, the
 * Kernel.
 */
#define FUNC_HANDLE_MAGIC 0x46554E43
#define KERNEL_NAME_OFFSET 24

enum naming {
	BY_HANDLE,
	BY_STUB,
	BY_TEXT,
	BY_TILING_KEY,
};

struct handle_payload {
	struct {
		uint64_t magic, kernel;
	} wrapper;
	uint64_t kernel;
	struct cxx_string name;
};

static const struct probe_family launches = { ACTION_NONE, KEYS_ASCEND_MEMORY, SUCCESS_AT_ENTRY,
					      "KERNEL_LAUNCH", 0 };
static const struct probe_family registrations = { ACTION_NONE, KEYS_ASCEND_MEMORY, SUCCESS_IF_ZERO,
						   "KERNEL_LAUNCH", 0 };

static const char *kernel_name(struct feed *feed, const struct call *call)
{
	const char *name;

	if (call->row->variant == BY_STUB)
		return table__get(&feed->kernel_names, call->operands[OPERAND_ADDRESS]);
	if (call->row->variant != BY_HANDLE)
		return as_name(call->payload);
	name = cxx_string__name(&((const struct handle_payload *)call->payload)->name);
	if (!name)
		feed__doubt_layout(feed, "a kernel's name");
	return name;
}

/* Operands: what stands for the kernel, the block count, the stream, and the tiling key. */
static void feed_launch(struct feed *feed, const struct call *call, struct operation *op)
{
	struct attrs attrs;

	attrs.count = 0;
	attrs__text(&attrs, "call", call->row->symbol);
	attrs__address(&attrs, "stream", call->operands[OPERAND_AUX0]);
	attrs__if_known(&attrs, "block_count", (uint32_t)op->size,
			call->row->operands[OPERAND_SIZE].source != SOURCE_NONE);
	attrs__unsigned(&attrs, "kernel_index", ++books__ledger(feed->books)->launches);
	if (call->row->variant == BY_TILING_KEY) {
		attrs__address(&attrs, "handle", op->address);
		attrs__unsigned(&attrs, "tiling_key", call->operands[OPERAND_AUX1]);
	}
	op->name = kernel_name(feed, call);
	op->address = 0;
	feed__event(feed, "KERNEL_LAUNCH", op, &attrs);
}

static void feed_registration(struct feed *feed, const struct call *call, struct operation *op)
{
	if (call->kind != RECORD_SUCCEEDED)
		return;
	free(table__take(&feed->kernel_names, op->address));
	if (as_name(call->payload) && feed->kernel_names.count < MAX_KERNEL_NAMES)
		table__put(&feed->kernel_names, op->address, xstrdup(call->payload));
}

/* clang-format off */

#define HANDLE struct handle_payload
static const struct read_spec handle_reads[] = {
	COPY_BYTES(FROM_OPERAND(0), 0, HANDLE, wrapper),
	POINT(FROM_OPERAND(0), 0, HANDLE, kernel),
	POINT_IF(FROM_MEMBER(HANDLE, wrapper.magic), EQUAL, FUNC_HANDLE_MAGIC,
		 FROM_MEMBER(HANDLE, wrapper.kernel), 0, HANDLE, kernel),
	COPY_STRING(FROM_MEMBER(HANDLE, kernel), KERNEL_NAME_OFFSET, HANDLE, name),
	{ 0 },
};

#define LAUNCH(symbol, naming, read_list, ...) \
	{ #symbol, &launches, 0, RETURN_NONE, { __VA_ARGS__ }, .variant = (naming), \
	  .reads = (read_list), .feed = feed_launch }
#define NAME_AT(operand) READS(COPY_TEXT(FROM_OPERAND(operand), struct text_payload, name))
#define WITH_HANDLE(symbol, stream) LAUNCH(symbol, BY_HANDLE, handle_reads, ARG(0), ARG(1), ARG(stream))
#define WITH_STUB(symbol, stream) LAUNCH(symbol, BY_STUB, NULL, ARG(0), ARG(1), ARG(stream))
#define WITH_BINARY(symbol) LAUNCH(symbol, BY_TILING_KEY, NULL, ARG(0), ARG(2), ARG(5), ARG(1))

static const struct probe_row rows[] = {
	WITH_HANDLE(rtsLaunchKernelWithHostArgs, 2),
	WITH_HANDLE(rtsLaunchKernelWithConfig, 2),
	WITH_HANDLE(rtsLaunchKernelWithDevArgs, 2),
	WITH_HANDLE(rtsLaunchCpuKernel, 2),
	WITH_HANDLE(rtLaunchKernelByFuncHandle, 3),
	WITH_HANDLE(rtLaunchKernelByFuncHandleV2, 3),
	WITH_HANDLE(rtLaunchKernelByFuncHandleV3, 3),
	WITH_HANDLE(rtLaunchKernelWithArgsArray, 2),

	WITH_STUB(rtKernelLaunch, 5),
	WITH_STUB(rtKernelLaunchWithFlag, 4),
	WITH_STUB(rtKernelLaunchWithFlagV2, 4),
	WITH_STUB(rtVectorCoreKernelLaunch, 4),
	{ "rtFunctionRegister", &registrations, 0, RETURN_SITES, { ARG(1), ARG(2) },
	  .reads = NAME_AT(1), .feed = feed_registration },

	WITH_BINARY(rtKernelLaunchWithHandle),
	WITH_BINARY(rtKernelLaunchWithHandleV2),
	WITH_BINARY(rtVectorCoreKernelLaunchWithHandle),

	LAUNCH(rtAicpuKernelLaunchExWithArgs, BY_TEXT, NAME_AT(0), ARG(1), ARG(2), ARG(5)),
	LAUNCH(rtCpuKernelLaunchWithFlag, BY_TEXT, NAME_AT(0), ARG(1), ARG(2), ARG(5)),
	LAUNCH(rtAicpuKernelLaunchWithFlag, BY_TEXT, NAME_AT(0), IN(0, 8), ARG(1), ARG(4)),
	LAUNCH(rtKernelLaunchFwk, BY_TEXT, NAME_AT(0), ARG(0), NO_OPERAND, ARG(4)),
};

/* clang-format on */

const struct provider launch_provider = { "launch", rows, ARRAY_SIZE(rows), .on_request = true };
