/* The runtime's retries end inside one chain of calls, so a failure that gets here is final as far
 * as the runtime goes. PyTorch's pools go on: they empty their cache, ask again, and only then
 * throw. So a failed request for a segment is held until the thread gets its memory or throws.
 * MindSpore's pool goes on too, and describes itself for the log when it gives up.
 */
#include "providers/oom.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "model/oom_record.h"
#include "providers/registry.h"
#include "providers/torch_cuda.h"
#include "util/clock.h"
#include "util/mem.h"

#define RECORD_INTERVAL_NS (2 * NS_PER_SECOND)
/* Before it retries, a pool waits for the device's queued work. */
#define RETRY_PATIENCE_NS (10 * NS_PER_SECOND)

#define DRV_ERROR_OUT_OF_MEMORY 6
#define ACL_ERROR_BAD_ALLOC 200000
#define ACL_ERROR_RT_MEMORY_ALLOCATION 207001
#define ACL_ERROR_RT_DEVICE_OOM 207018
#define CUDA_ERROR_OUT_OF_MEMORY 2

#define POOL_EXCEPTION "N3c1016OutOfMemoryErrorE"

/* The time since a device's last full record. */
struct window {
	uint64_t start_ns;
	uint64_t suppressed;
	struct oom latest; /* of those suppressed */
};

static struct model *model_of(struct feed *feed)
{
	return books__ledger(feed->books)->model;
}

static void write_trigger(struct feed *feed, struct oom *oom, uint64_t suppressed)
{
	oom->id = ++model_of(feed)->last_oom_id;
	oom->suppressed = suppressed;
	oom__write_trigger(oom, books__ledger(feed->books));
}

static void raise_oom(struct feed *feed, struct oom oom)
{
	uint64_t device = (uint64_t)oom.op.kind.device, now = model_of(feed)->time_ns;
	struct window *window = table__get(&feed->oom_windows, device);

	if (window && now - window->start_ns < RECORD_INTERVAL_NS) {
		window->latest = oom;
		window->suppressed++;
		return;
	}
	write_trigger(feed, &oom, window ? window->suppressed : 0);
	feed->write_oom_snapshot(feed, oom.id);
	oom__write_details(&oom, books__ledger(feed->books));
	window = xcalloc(1, sizeof(*window));
	window->start_ns = now;
	free(table__put(&feed->oom_windows, device, window));
}

static bool means_no_memory(const struct call *call, const struct operation *op)
{
	int code = call->code;

	if (call->row->family->success == SUCCESS_IF_NONNULL)
		return op->requested_size;
	if (op->keyspace == KEYS_LIBC)
		return code == ENOMEM;
	if (provider_keyspaces(provider_bit(&cuda_provider)) & 1U << op->keyspace)
		return code == CUDA_ERROR_OUT_OF_MEMORY;
	return code == DRV_ERROR_OUT_OF_MEMORY || code == ACL_ERROR_BAD_ALLOC ||
	       code == ACL_ERROR_RT_MEMORY_ALLOCATION || code == ACL_ERROR_RT_DEVICE_OOM;
}

static bool has_npu_pool(const struct feed *feed)
{
	return feed__has(feed, &torch_npu_vtable_provider) ||
	       feed__has(feed, &torch_npu_report_provider);
}

/* Whether MindSpore's pool asked. Without a stack, it is by far the likeliest to have. */
static bool is_mindspores(const struct feed *feed, const struct operation *op)
{
	if (!feed__has(feed, &mindspore_provider) || strcmp(op->name, "aclrtMallocPhysical") != 0)
		return false;
	for (uint32_t i = 0; op->stack && i < op->stack->native_count; i++) {
		const struct frame *frame = op->stack->native[i];

		if (frame->module && strstr(frame->module, "libmindspore"))
			return true;
	}
	return !op->stack || !op->stack->native_count;
}

/* Whether it is one of the calls by which a pool in this process gets its segments. */
static bool may_be_retried(const struct feed *feed, const struct operation *op)
{
	const char *call = op->name;

	if (is_mindspores(feed, op))
		return true;
	if (!strcmp(call, "aclrtMallocAlign32") || !strcmp(call, "aclrtMallocPhysical"))
		return has_npu_pool(feed);
	return (!strcmp(call, "cuMemAlloc_v2") || !strcmp(call, "cuMemCreate")) &&
	       torch_cuda__retries(feed);
}

static bool makes_up_for(const struct operation *op, const struct operation *failed)
{
	if (op->flags & OPERATION_POOLED)
		return (int64_t)op->size > 0;
	return op->keyspace == failed->keyspace && op->requested_size >= failed->requested_size;
}

/* Silence proves nothing where a success can go unseen: that of a small request under sampling,
 * and MindSpore's, which may find an idle block once its streams have caught up.
 */
static bool is_unanswered(struct feed *feed, const struct oom *held)
{
	return held && held->op.requested_size >= model_of(feed)->sample_bytes &&
	       !is_mindspores(feed, &held->op);
}

void ooms__observe(struct feed *feed, const struct call *call, const struct operation *op)
{
	uint64_t tid = (uint64_t)op->tid;
	struct oom *held = table__get(&feed->held_ooms, tid);
	const struct oom oom = { *op, .code = call->code };

	/* MindSpore unmaps what is idle and maps the same handles again, and so asks for none. */
	if (op->action == ACTION_MAP && call->kind == RECORD_SUCCEEDED && held &&
	    is_mindspores(feed, &held->op))
		free(table__take(&feed->held_ooms, tid));
	if (op->action != ACTION_ALLOC)
		return;
	if (call->kind == RECORD_SUCCEEDED && held && makes_up_for(op, &held->op))
		free(table__take(&feed->held_ooms, tid));
	if (call->kind != RECORD_FAILED || !means_no_memory(call, op))
		return;
	if (!may_be_retried(feed, op)) {
		raise_oom(feed, oom);
		return;
	}
	/* A thread that fails for ever must not put its record off for ever. */
	if (held && op->time_ns - held->op.time_ns < RETRY_PATIENCE_NS) {
		uint64_t first_ns = held->op.time_ns;

		*held = oom;
		held->op.time_ns = first_ns;
		return;
	}
	if (is_unanswered(feed, held))
		raise_oom(feed, *held);
	held = xcalloc(1, sizeof(*held));
	*held = oom;
	free(table__put(&feed->held_ooms, tid, held));
}

void ooms__pool_failed(struct feed *feed, const struct operation *op)
{
	struct oom *held = table__take(&feed->held_ooms, (uint64_t)op->tid);
	struct oom oom = { .op = *op };

	if (held) {
		oom.code = held->code;
		if (op->kind.device == NO_DEVICE)
			oom.op.kind = held->op.kind;
		if (!op->requested_size) {
			oom.op.name = held->op.name;
			oom.op.requested_size = held->op.requested_size;
		}
	}
	free(held);
	raise_oom(feed, oom);
}

static void raise_held(struct feed *feed, uint64_t age_ns)
{
	void **held = table__values(&feed->held_ooms);

	for (size_t i = 0, count = feed->held_ooms.count; i < count; i++) {
		struct oom *oom = held[i];

		if (model_of(feed)->time_ns - oom->op.time_ns < age_ns)
			continue;
		if (is_unanswered(feed, oom))
			raise_oom(feed, *oom);
		free(table__take(&feed->held_ooms, (uint64_t)oom->op.tid));
	}
	free(held);
}

void ooms__expire(struct feed *feed)
{
	raise_held(feed, RETRY_PATIENCE_NS);
}

void ooms__finish(struct feed *feed, bool process_ended)
{
	struct window *window;
	size_t cursor = 0;

	raise_held(feed, process_ended ? 0 : RETRY_PATIENCE_NS);
	while ((window = table__next(&feed->oom_windows, &cursor)))
		if (window->suppressed)
			write_trigger(feed, &window->latest, window->suppressed - 1);
}

struct throw_payload {
	uint64_t outer_row, outer_size;
	char type[sizeof(POOL_EXCEPTION) + 1];
};

/* torch_npu's `allocate` also throws when a device is broken, so there it takes a failed request
 * or the exception's type to tell. c10::alloc_cpu has neither.
 */
static void feed_throw(struct feed *feed, const struct call *call, struct operation *op)
{
	const struct throw_payload *payload = call->payload;
	const struct probe_row *outer = registry__row(payload->outer_row);
	enum keyspace keyspace = outer && outer->family->action == ACTION_ALLOC ?
					 outer->family->keyspace :
					 KEYSPACE_COUNT;
	const struct oom *held = table__get(&feed->held_ooms, (uint64_t)op->tid);
	bool npu_ran_out = is_unanswered(feed, held) ?
				   held->op.keyspace <= KEYS_ASCEND_IPC :
				   has_npu_pool(feed) && !strcmp(payload->type, POOL_EXCEPTION);

	if (keyspace != KEYS_TORCH_CPU && !npu_ran_out)
		return;
	op->name = "c10::OutOfMemoryError";
	op->kind.space = keyspace == KEYS_TORCH_CPU ? "host" : "device";
	if (keyspace == KEYS_TORCH_CPU || keyspace == KEYS_TORCH_NPU) {
		op->name = outer->name;
		op->requested_size = payload->outer_size;
	}
	if (keyspace == KEYS_TORCH_CPU)
		raise_oom(feed, (struct oom){ .op = *op });
	else
		ooms__pool_failed(feed, op);
}

static const struct probe_family throws = { ACTION_NONE, KEYS_TORCH_NPU, SUCCESS_AT_ENTRY, "PTA",
					    0 };

/* A probe on its entry is out of the way before the unwinding starts. Its second argument is the
 * std::type_info, whose second word points at the type's mangled name.
 */
static const struct probe_row rows[] = {
	{ "__cxa_throw", &throws, .mode = RETURN_NONE,
	  .operands = { NO_OPERAND, NO_OPERAND, IN(1, 8) }, .flags = ROW_RAISES,
	  .reads = READS(COPY_WORD(SOURCE_OUTER_ROW, struct throw_payload, outer_row),
			 COPY_WORD(SOURCE_OUTER_SIZE, struct throw_payload, outer_size),
			 COPY_TEXT(FROM_OPERAND(OPERAND_AUX0), struct throw_payload, type)),
	  .feed = feed_throw },
};

static const struct provider *const throwers[] = { &torch_npu_report_provider,
						   &torch_npu_vtable_provider, &torch_cpu_provider,
						   NULL };

const struct provider throw_provider = { "out-of-memory exceptions", rows, ARRAY_SIZE(rows),
					 .serves = throwers };

/* The pool also describes itself when it is taken down, so it takes a failed request to tell. */
static void feed_pool_state(struct feed *feed, const struct call *call, struct operation *op)
{
	const struct oom *held = table__get(&feed->held_ooms, (uint64_t)op->tid);

	(void)call;
	if (!held || !is_mindspores(feed, &held->op))
		return;
	raise_oom(feed, *held);
	free(table__take(&feed->held_ooms, (uint64_t)op->tid));
}

static const struct probe_family pool_states = { ACTION_NONE, KEYS_MINDSPORE, SUCCESS_AT_ENTRY,
						 "MINDSPORE", 0 };

#define POOL_STATE "_ZNK9mindspore6device22AbstractDynamicMemPool23DynamicMemPoolStateInfo"

/* It returns a string, so each of libstdc++'s string ABIs gives it another symbol. */
static const struct probe_row mindspore_rows[] = {
	{ POOL_STATE "Ev", &pool_states, .mode = RETURN_NONE, .feed = feed_pool_state },
	{ POOL_STATE "B5cxx11Ev", &pool_states, .mode = RETURN_NONE, .feed = feed_pool_state },
};

static const struct provider *const below_mindspore[] = { &ascend_provider, NULL };

const struct provider mindspore_provider = { "MindSpore's failures", mindspore_rows,
					     ARRAY_SIZE(mindspore_rows),
					     .serves = below_mindspore };
