/* A runtime's retries end inside one chain of calls, so a failure that gets here is final as far
 * as the runtime goes. A framework's pool goes on: it empties its cache, asks again, and only then
 * gives up. So a failed request for a segment is held until the thread gets its memory or gives up.
 */
#include "providers/oom.h"

#include <stdlib.h>

#include "util/clock.h"
#include "util/mem.h"

#define RECORD_INTERVAL_NS (2 * NS_PER_SECOND)
/* Before it retries, a pool waits for the device's queued work. */
#define RETRY_PATIENCE_NS (10 * NS_PER_SECOND)

/* The time since a device's last full record. */
struct window {
	uint64_t start_ns;
	uint64_t suppressed;
	struct oom latest; /* of those suppressed */
};

static struct model *model_of(struct call_reader *reader)
{
	return matcher__ledger(reader->matcher)->model;
}

static void write_trigger(struct call_reader *reader, struct oom *oom, uint64_t suppressed)
{
	oom->id = ++model_of(reader)->last_oom_id;
	oom->suppressed = suppressed;
	oom__write_trigger(oom, matcher__ledger(reader->matcher));
}

void ooms__raise(struct call_reader *reader, struct oom oom)
{
	uint64_t device = (uint64_t)oom.op.kind.device, now = model_of(reader)->stream.now_ns;
	struct window *window = table__get(&reader->oom_windows, device);

	if (window && now - window->start_ns < RECORD_INTERVAL_NS) {
		window->latest = oom;
		window->suppressed++;
		return;
	}
	write_trigger(reader, &oom, window ? window->suppressed : 0);
	reader->write_oom_snapshot(reader, &oom);
	oom__write_details(&oom, matcher__ledger(reader->matcher));
	window = xcalloc(1, sizeof(*window));
	window->start_ns = now;
	free(table__put(&reader->oom_windows, device, window));
}

static bool means_no_memory(const struct call *call, const struct operation *op)
{
	if (call->row->family->success == SUCCESS_IF_NONNULL)
		return op->requested_size;
	for (const int *code = declared_keyspaces[op->keyspace]->no_memory_codes; code && *code;
	     code++)
		if (*code == call->code)
			return true;
	return false;
}

/* What follows if @op is one of the calls by which a pool in this process gets its segments. */
static enum retry retry_of(const struct call_reader *reader, const struct operation *op)
{
	enum retry most = RETRY_NONE;

	for_each_provider(provider) {
		enum retry retry = provider->retries && call_reader__has(reader, provider) ?
					   provider->retries(reader, op) :
					   RETRY_NONE;

		most = retry > most ? retry : most;
	}
	return most;
}

static bool makes_up_for(const struct operation *op, const struct operation *failed)
{
	if (op->flags & OPERATION_POOLED)
		return (int64_t)op->size > 0;
	return op->keyspace == failed->keyspace && op->requested_size >= failed->requested_size;
}

/* Silence proves nothing where a success can go unseen: that of a small request under sampling,
 * and that of a pool which may find an idle block once its streams have caught up.
 */
bool ooms__is_unanswered(struct call_reader *reader, const struct oom *held)
{
	return held && held->op.requested_size >= model_of(reader)->sample_bytes &&
	       retry_of(reader, &held->op) != RETRY_UNSEEN;
}

void ooms__observe(struct call_reader *reader, const struct call *call, const struct operation *op)
{
	uint64_t tid = (uint64_t)op->tid;
	struct oom *held = table__get(&reader->held_ooms, tid);
	const struct oom oom = { *op, .code = call->code };

	/* Such a pool unmaps what is idle and maps the same handles again, and so asks for none. */
	if (op->action == ACTION_MAP && call->kind == RECORD_SUCCEEDED && held &&
	    retry_of(reader, &held->op) == RETRY_UNSEEN)
		free(table__take(&reader->held_ooms, tid));
	if (op->action != ACTION_ALLOC)
		return;
	if (call->kind == RECORD_SUCCEEDED && held && makes_up_for(op, &held->op))
		free(table__take(&reader->held_ooms, tid));
	if (call->kind != RECORD_FAILED || !means_no_memory(call, op))
		return;
	if (retry_of(reader, op) == RETRY_NONE) {
		ooms__raise(reader, oom);
		return;
	}
	/* A thread that fails for ever must not put its record off for ever. */
	if (held && op->time_ns - held->op.time_ns < RETRY_PATIENCE_NS) {
		uint64_t first_ns = held->op.time_ns;

		*held = oom;
		held->op.time_ns = first_ns;
		return;
	}
	if (ooms__is_unanswered(reader, held))
		ooms__raise(reader, *held);
	held = xcalloc(1, sizeof(*held));
	*held = oom;
	free(table__put(&reader->held_ooms, tid, held));
}

void ooms__pool_failed(struct call_reader *reader, const struct operation *op)
{
	struct oom *held = table__take(&reader->held_ooms, (uint64_t)op->tid);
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
	ooms__raise(reader, oom);
}

static void raise_held(struct call_reader *reader, uint64_t age_ns)
{
	void **held = table__values(&reader->held_ooms);

	for (size_t i = 0, count = reader->held_ooms.count; i < count; i++) {
		struct oom *oom = held[i];

		if (model_of(reader)->stream.now_ns - oom->op.time_ns < age_ns)
			continue;
		if (ooms__is_unanswered(reader, oom))
			ooms__raise(reader, *oom);
		free(table__take(&reader->held_ooms, (uint64_t)oom->op.tid));
	}
	free(held);
}

void ooms__expire(struct call_reader *reader)
{
	raise_held(reader, RETRY_PATIENCE_NS);
}

void ooms__finish(struct call_reader *reader, bool process_ended)
{
	struct window *window;
	size_t cursor = 0;

	raise_held(reader, process_ended ? 0 : RETRY_PATIENCE_NS);
	while ((window = table__next(&reader->oom_windows, &cursor)))
		if (window->suppressed)
			write_trigger(reader, &window->latest, window->suppressed - 1);
}
