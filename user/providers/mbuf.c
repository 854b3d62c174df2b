/* Mbufs and queues. The driver's calls give the blocks. The stages come from the points that GE's
 * DataFlow reports to its profiler, switched on or not; in a process without it, the driver's
 * calls stand in for three of the nine.
 */
#include <stdlib.h>
#include <string.h>

#include "providers/ascend_driver.h"
#include "providers/call_reader.h"
#include "util/mem.h"

static struct keyspace mbuf_keys = { .name = "mbuf" };
static const struct type mbuf_type = { .name = "MBUF", .is_on_host = true };
static const struct type start_type = { .name = "START" };
static const struct type end_type = { .name = "END" };

/* In the order of GE's ProfilerEvent. Only GE reports the rest, by number. */
enum stage {
	STAGE_MBUF_ALLOC,
	STAGE_COPY_TO_MBUF,
	STAGE_ENQUEUE,
	STAGE_DEQUEUE,
};

static const char *const stage_names[] = {
	"mbuf_alloc",	  "copy_to_mbuf",    "enqueue",		"dequeue",	  "copy_from_mbuf",
	"prepare_inputs", "prepare_outputs", "dynamic_execute", "update_outputs",
};

/* GE's error paths skip their end points. */
#define MAX_OPEN_PER_STAGE 16

enum point {
	POINT_START,
	POINT_END,
};

struct open_stage {
	struct stage_key key;
	uint64_t start_ns;
};

/* One thread's, of one stage. Oldest first. */
struct open_stages {
	size_t count;
	struct open_stage items[MAX_OPEN_PER_STAGE];
};

static struct open_stage take_open(struct open_stages *open, size_t at)
{
	struct open_stage taken = open->items[at];

	memmove(&open->items[at], &open->items[at + 1], (--open->count - at) * sizeof(taken));
	return taken;
}

/* As in GE, a second start replaces the first. Returns whether it ended one, and its duration. */
static bool pair(struct call_reader *reader, pid_t tid, struct open_stage now, enum point point,
		 uint64_t *duration_ns)
{
	uint64_t thread_key = (uint64_t)tid << 8 | now.key.stage;
	struct open_stages *open = table__get(&reader->open_stages, thread_key);
	bool is_paired = false;

	if (!open) {
		open = xcalloc(1, sizeof(*open));
		table__put(&reader->open_stages, thread_key, open);
	}
	for (size_t i = open->count; i-- > 0;) {
		if (!memcmp(&open->items[i].key, &now.key, sizeof(now.key))) {
			struct open_stage start = take_open(open, i);

			is_paired = point == POINT_END;
			*duration_ns = now.start_ns - start.start_ns;
		}
	}
	if (point == POINT_START && open->count == MAX_OPEN_PER_STAGE)
		take_open(open, 0);
	if (point == POINT_START)
		open->items[open->count++] = now;
	if (!open->count)
		free(table__take(&reader->open_stages, thread_key));
	return is_paired;
}

/* A call that failed with @code, such as a poll of an empty queue, has no duration. */
static void write_point(struct call_reader *reader, const struct operation *op,
			struct stage_key key, enum point point, int code)
{
	struct ledger *ledger = matcher__ledger(reader->matcher);
	const struct open_stage now = { key, op->time_ns };
	const struct operation about = {
		.name = stage_names[key.stage],
		.tid = op->tid,
		.kind = { point == POINT_END ? &end_type : &start_type, .device = key.device },
	};
	uint64_t duration_ns = 0;
	bool is_span = pair(reader, op->tid, now, point, &duration_ns) && !code;
	struct attrs attrs;

	attrs.count = 0;
	attrs__if_known(&attrs, "queue", key.queue, key.queue != NO_QUEUE);
	if (is_span)
		attrs__unsigned(&attrs, "duration_ns", duration_ns);
	if (code)
		attrs__signed(&attrs, "code", code);
	call_reader__event(reader, EVENT_QUEUE, &about, &attrs);
	if (is_span && !queues__add(&ledger->model->queues, key, about.name, duration_ns))
		ledger__lose(ledger, (struct loss){ "too_many_queues", .count = 1 });
}

/* Operands: the point, the stage, the user's device and the queue; each is 32 bits wide. */
static void take_point(struct call_reader *reader, const struct call *call, struct operation *op)
{
	uint32_t point = (uint32_t)call->operands[0];
	struct stage_key key = { (uint32_t)call->operands[1], (int)call->operands[2],
				 (uint32_t)call->operands[3] };

	if (point > POINT_END || key.stage >= ARRAY_SIZE(stage_names)) {
		call_reader__doubt_layout(reader, "a point of GE's profiler");
		return;
	}
	/* One of GE's dequeues passes its queue in the device's place. */
	if (key.stage == STAGE_DEQUEUE && key.queue == NO_QUEUE)
		key = (struct stage_key){ key.stage, NO_DEVICE, (uint32_t)key.device };
	key.device = ascend__pool_kind(reader, &mbuf_type, key.device, 0).device;
	write_point(reader, op, key, point, 0);
}

static const struct probe_family points = { ACTION_NONE, &mbuf_keys, SUCCESS_AT_ENTRY, &mbuf_type,
					    0 };
static const struct probe_family allocs = { ACTION_ALLOC, &mbuf_keys, SUCCESS_IF_ZERO, &mbuf_type,
					    0 };
static const struct probe_family frees = { ACTION_FREE, &mbuf_keys, SUCCESS_IF_ZERO, &mbuf_type,
					   0 };
static const struct probe_family others = { ACTION_NONE, &mbuf_keys, SUCCESS_IF_ZERO, &mbuf_type,
					    0 };

static void on_host(const __u64 *operands, struct operation *op)
{
	(void)operands;
	op->kind.space = "host";
}

/* Operands: the mbuf, its size, the driver's device, and the queue. An enqueue ends the block,
 * since whoever dequeues it frees it, perhaps in another process.
 */
static void take_stage(struct call_reader *reader, const struct call *call, struct operation *op)
{
	struct stage_key key = { call->row->variant, NO_DEVICE, NO_QUEUE };
	bool is_start = call->kind == RECORD_ENTERED || call->kind == RECORD_RELEASING;

	if (key.stage != STAGE_MBUF_ALLOC) {
		if ((uint32_t)call->operands[OPERAND_AUX0] < MAX_DEVICES)
			key.device = (int)call->operands[OPERAND_AUX0];
		key.queue = (uint32_t)call->operands[OPERAND_AUX1];
	}
	if (!call_reader__has(reader, &mbuf_points_provider))
		write_point(reader, op, key, is_start ? POINT_START : POINT_END, call->code);
	if (op->action == ACTION_FREE && call->kind == RECORD_FAILED)
		matcher__withdraw(reader->matcher, op);
	else if (op->action != ACTION_NONE && call->kind != RECORD_ENTERED)
		call_reader__apply(reader, call, op);
}

/* clang-format off */

/* These use one another. */
#define BLOCK(symbol, family, ...) \
	{ #symbol, &(family), 0, RETURN_ALL_SITES, { __VA_ARGS__ }, on_host, .flags = ROW_HIDES_INNER }
#define STAGE(symbol, family, stage, replaced_by, ...) \
	{ #symbol, &(family), 0, RETURN_ALL_SITES, { __VA_ARGS__ }, on_host, .unless = (replaced_by), \
	  .flags = ROW_HIDES_INNER | ROW_SPANS, .variant = STAGE_##stage, .take = take_stage }
#define OF_QUEUE NO_OPERAND, ARG(0), ARG(1)

static const struct probe_row call_rows[] = {
	STAGE(halMbufAllocEx, allocs, MBUF_ALLOC, NULL, OUT(4), ARG(0)),
	STAGE(halMbufAlloc, allocs, MBUF_ALLOC, "halMbufAllocEx", OUT(1), ARG(0)),
	STAGE(halMbufAllocByPool, others, MBUF_ALLOC, NULL, NO_OPERAND),
	BLOCK(halMbufBuild, allocs, OUT(2), ARG(1)),
	BLOCK(halMbufUnBuild, frees, ARG(0)),
	BLOCK(halMbufFree, frees, ARG(0)),
	STAGE(halQueueEnQueue, frees, ENQUEUE, NULL, ARG(2), OF_QUEUE),
	STAGE(halQueueEnQueueBuff, others, ENQUEUE, NULL, NO_OPERAND, OF_QUEUE),
	STAGE(halQueueDeQueue, others, DEQUEUE, NULL, NO_OPERAND, OF_QUEUE),
	STAGE(halQueueDeQueueBuff, others, DEQUEUE, NULL, NO_OPERAND, OF_QUEUE),
};

static const struct probe_row point_rows[] = {
	{ "_ZN2ge21HeterogeneousProfiler32RecordHeterogeneousProfilerEventENS_12ProfilerTypeENS_"
	  "13ProfilerEventEij",
	  &points, .operands = { ARG(1), ARG(2), ARG(3), ARG(4) }, .take = take_point },
};

/* clang-format on */

const struct provider mbuf_calls_provider = {
	"mbuf",
	call_rows,
	ARRAY_SIZE(call_rows),
	"mbufs, and the latency of their queues",
	.on_request = true,
	.types = TYPES(&mbuf_type, &start_type, &end_type),
};
const struct provider mbuf_points_provider = { "mbuf", point_rows, ARRAY_SIZE(point_rows),
					       .on_request = true };
