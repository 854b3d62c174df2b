/* PyTorch's CUDA caching allocator, which reports every block whether or not a profiler is on. */
#include "providers/oom.h"
#include "util/mem.h"

#define DEVICE_TYPE_CUDA 1

struct report_payload {
	uint64_t device; /* c10::Device: the type, then the index, a byte each */
};

static const struct probe_family reports = { ACTION_ALLOC, KEYS_TORCH_CUDA, SUCCESS_AT_ENTRY,
					     "TORCH_CUDA", OPERATION_POOLED };

static const struct probe_family failures = { ACTION_NONE, KEYS_TORCH_CUDA, SUCCESS_AT_ENTRY,
					      "TORCH_CUDA", 0 };

/* Returns false for a report on another kind of device. */
static bool note_totals(struct feed *feed, const struct call *call, struct operation *op)
{
	uint64_t device = ((const struct report_payload *)call->payload)->device;
	int8_t index = (int8_t)(device >> 8);
	struct pool *pool;

	if ((int8_t)device != DEVICE_TYPE_CUDA)
		return false;
	op->kind.space = "device";
	op->kind.owner = op->kind.type;
	op->kind.device = index < 0 ? NO_DEVICE : index;
	pool = feed__pool(feed, &op->kind);
	gauge__set(&pool->allocated, call->operands[OPERAND_AUX0]);
	gauge__set(&pool->reserved, call->operands[OPERAND_AUX1]);
	return true;
}

static void feed_report(struct feed *feed, const struct call *call, struct operation *op)
{
	if (!op->address || !note_totals(feed, call, op))
		return;
	op->action = (int64_t)op->size < 0 ? ACTION_FREE : ACTION_ALLOC;
	books__succeed(feed->books, op);
}

static void feed_failure(struct feed *feed, const struct call *call, struct operation *op)
{
	if (note_totals(feed, call, op))
		ooms__pool_failed(feed, op);
}

static const struct probe_row rows[] = {
	{ "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE", &reports, .mode = RETURN_NONE,
	  .operands = { ARG(0), ARG(1), ARG(2), ARG(3) },
	  .name = "c10::reportMemoryUsageToProfiler", .flags = ROW_SIGNED_SIZE,
	  .reads = READS(COPY_WORD(FROM_ARG(4), struct report_payload, device)),
	  .feed = feed_report },
	{ "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE", &failures, .mode = RETURN_NONE,
	  .operands = { NO_OPERAND, ARG(0), ARG(1), ARG(2) },
	  .name = "c10::reportOutOfMemoryToProfiler", .flags = ROW_RAISES,
	  .reads = READS(COPY_WORD(FROM_ARG(3), struct report_payload, device)),
	  .feed = feed_failure },
};

/* Every libc10.so has the function, so it is of use only beside the CUDA driver. */
const struct provider torch_cuda_provider = { "torch-cuda", rows, ARRAY_SIZE(rows),
					      1U << KEYS_TORCH_CUDA, .needs = &cuda_provider };
