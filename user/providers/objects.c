#include "providers/objects.h"

#include "util/mem.h"

enum kind {
	GRAPH,
	STREAM,
	EVENT,
	KIND_COUNT
};

static const char *const kind_names[KIND_COUNT] = { "graph", "stream", "event" };

/* They hold no blocks, but tell when calls have gone unseen. Only events are busy enough to pause.
 */
static struct keyspace rare_keys = { .name = "objects" }, event_keys = { .name = "events" };

struct maker {
	enum kind kind;
	const struct stack *stack;
	uint64_t made, live, unknown;
	bool has_changed;
};

struct objects {
	struct keyed makers;
	struct table live[KIND_COUNT]; /* the maker of each handle */
};

static void clear(void *state)
{
	struct objects *objects = state;

	keyed__clear(&objects->makers);
	for (int kind = 0; kind < KIND_COUNT; kind++)
		table__clear(&objects->live[kind], NULL);
}

static struct objects *objects_of(struct call_reader *reader)
{
	static const struct provider_state state_kind = { sizeof(struct objects), .clear = clear };
	struct objects *objects = call_reader__state(reader, &state_kind);
	uint32_t gaps = matcher__take_gaps(reader->matcher,
					   1U << rare_keys.number | 1U << event_keys.number);

	for (enum kind kind = 0; gaps && kind < KIND_COUNT; kind++) {
		if (!(gaps & 1U << (kind == EVENT ? event_keys : rare_keys).number))
			continue;
		table__clear(&objects->live[kind], NULL);
		for_each_item(struct maker, maker, &objects->makers) {
			if (maker->kind != kind || !maker->live)
				continue;
			maker->unknown += maker->live;
			maker->live = 0;
			maker->has_changed = true;
		}
	}
	return objects;
}

/* A handle that is given out again was destroyed, with its context if by no call of its own. */
static void take_call(struct call_reader *reader, const struct call *call, struct operation *op)
{
	const enum kind kind = call->row->variant;
	struct objects *objects = objects_of(reader);
	struct maker *maker;

	if (call->kind != RECORD_SUCCEEDED || !op->address)
		return;
	maker = table__take(&objects->live[kind], op->address);
	if (maker) {
		maker->live--;
		maker->has_changed = true;
	}
	if (op->action != ACTION_ALLOC)
		return;
	maker = keyed__at(&objects->makers, kind, (uintptr_t)op->stack, 0, sizeof(*maker));
	*maker = (struct maker){ kind,
				 op->stack,
				 maker->made + 1,
				 maker->live + !op->in_doubt,
				 maker->unknown + op->in_doubt,
				 true };
	if (!op->in_doubt)
		table__put(&objects->live[kind], op->address, maker);
}

void objects__publish(struct call_reader *reader)
{
	struct ledger *ledger = matcher__ledger(reader->matcher);
	const struct objects *objects = objects_of(reader);

	for_each_item(struct maker, maker, &objects->makers) {
		struct attrs attrs = { 0 };

		if (!maker->has_changed)
			continue;
		maker->has_changed = false;
		attrs__text(&attrs, "kind", kind_names[maker->kind]);
		attrs__unsigned(&attrs, "made", maker->made);
		attrs__unsigned(&attrs, "live", maker->live);
		attrs__unsigned(&attrs, "unknown", maker->unknown);
		stream__reading(&ledger->model->stream,
				(struct reading){ READING_OBJECTS, ledger__process(ledger), NULL,
						  NO_DEVICE, maker->stack,
						  .attrs = attrs__list(&attrs) });
	}
}

static const struct probe_family makes[KIND_COUNT] = {
	STATUS_FAMILY(ALLOC, rare_keys, NULL, 0),
	STATUS_FAMILY(ALLOC, rare_keys, NULL, 0),
	STATUS_FAMILY(ALLOC, event_keys, NULL, 0),
};

/* They fail only for a handle that is none, so their returns are not worth a trap. */
static const struct probe_family destroys[KIND_COUNT] = {
	{ ACTION_FREE, &rare_keys, .success = SUCCESS_AT_ENTRY },
	{ ACTION_FREE, &rare_keys, .success = SUCCESS_AT_ENTRY },
	{ ACTION_FREE, &event_keys, .success = SUCCESS_AT_ENTRY },
};

/* clang-format off */

#define MAKE(symbol, kind, layer, mode, out) \
	{ #symbol, &makes[kind], layer, mode, { OUT(out) }, .variant = (kind), .take = take_call }
#define CU(symbol, kind) MAKE(symbol, kind, 0, RETURN_ALL_SITES, 0)
/* Since CANN 8.5 the public function is one jump to its Impl, which has the returns. */
#define ACL(symbol, kind, out) \
	MAKE(symbol, kind, 0, RETURN_SITES, out), MAKE(symbol##Impl, kind, 1, RETURN_SITES, out)
#define DESTROY(symbol, kind) \
	{ #symbol, &destroys[kind], 0, RETURN_NONE, { ARG(0) }, .variant = (kind), .take = take_call }

static const struct probe_row rare_rows[] = {
	CU(cuGraphInstantiate, GRAPH),
	CU(cuGraphInstantiate_v2, GRAPH),
	CU(cuGraphInstantiateWithFlags, GRAPH),
	CU(cuGraphInstantiateWithParams, GRAPH),
	CU(cuGraphInstantiateWithParams_ptsz, GRAPH),
	DESTROY(cuGraphExecDestroy, GRAPH),
	CU(cuStreamCreate, STREAM),
	CU(cuStreamCreateWithPriority, STREAM),
	DESTROY(cuStreamDestroy_v2, STREAM),

	ACL(aclmdlRICaptureEnd, GRAPH, 1),
	ACL(aclmdlRIBuildBegin, GRAPH, 0),
	DESTROY(aclmdlRIDestroy, GRAPH),
	ACL(aclrtCreateStream, STREAM, 0),
	ACL(aclrtCreateStreamWithConfig, STREAM, 0),
	DESTROY(aclrtDestroyStream, STREAM),
	DESTROY(aclrtDestroyStreamForce, STREAM),
};

static const struct probe_row event_rows[] = {
	CU(cuEventCreate, EVENT),
	DESTROY(cuEventDestroy_v2, EVENT),

	ACL(aclrtCreateEvent, EVENT, 0),
	ACL(aclrtCreateEventWithFlag, EVENT, 0),
	ACL(aclrtCreateEventExWithFlag, EVENT, 0),
	DESTROY(aclrtDestroyEvent, EVENT),
};

/* clang-format on */

static const struct provider *const drivers[] = { &ascend_provider, &cuda_provider, NULL };

const struct provider objects_provider = {
	"graphs and streams",
	rare_rows,
	ARRAY_SIZE(rare_rows),
	.serves = drivers,
};
const struct provider events_provider = {
	"stream events", event_rows, ARRAY_SIZE(event_rows), .is_busy = true, .serves = drivers,
};
