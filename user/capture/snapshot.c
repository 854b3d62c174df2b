#include "capture/snapshot.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "providers/devices.h"
#include "providers/oom.h"
#include "util/clock.h"
#include "util/mem.h"

#define MAX_QUEUED_SNAPSHOTS 64

struct snapshot {
	struct space *space;
	const char *name;
	uint64_t time_ns;
	uint64_t oom_id; /* or 0 */
	int rss_error;
	uint64_t rss;
	int driver_error;
	struct driver_usage usage;
};

static struct space *space_of(struct feed *feed)
{
	return (struct space *)((char *)feed - offsetof(struct space, feed));
}

static void read_devices(struct feed *feed)
{
	const struct space *space = space_of(feed);

	if (!space->state->exited && !space->state->execed)
		devices__read_numbers(feed, space->context->options.proc_root, space->tid);
}

void snapshot__read_device_ids(struct space *space)
{
	struct feed *feed = &space->feed;

	feed->probed = space->providers | space->budget.suspended;
	/* Once a device is in use, later changes to the environment mean nothing. */
	if (!feed->read_devices && (feed->npu_ids || feed->gpu_ids))
		return;
	/* Now too, since the process may be gone by the time its first call is read. */
	feed->read_devices = read_devices;
	read_devices(feed);
}

static void write_event(const struct snapshot *snapshot, int device, struct attrs *attrs)
{
	struct model *model = snapshot->space->context->model;
	const struct event event = {
		.event = "SNAPSHOT",
		.type = "SNAPSHOT",
		.name = snapshot->name,
		.time_ns = model->time_ns,
		.pid = snapshot->space->pid,
		.tid = snapshot->space->pid,
		.device = device,
		.attrs = attrs,
	};

	if (snapshot->oom_id)
		attrs__unsigned(attrs, "oom_id", snapshot->oom_id);
	model__event(model, &event);
}

/* For the process as a whole, and for each device. */
static void write_overview(const struct snapshot *snapshot, int device, struct attrs *attrs)
{
	const struct device_memory *memory = feed__device_memory(&snapshot->space->feed, device);

	if (snapshot->rss_error)
		attrs__null(attrs, "rss");
	else
		attrs__unsigned(attrs, "rss", snapshot->rss);
	if (memory) {
		attrs__unsigned(attrs, "total", memory->total);
		attrs__unsigned(attrs, "free", memory->free);
	}
	write_event(snapshot, device, attrs);
}

/* Where the allocator gives no figure of its own, the traced blocks stand in. */
static void write_pool(const struct snapshot *snapshot, const struct pool *pool)
{
	const struct gauge traced = { true, pool->used, pool->peak };
	const struct gauge *allocated = pool->allocated.is_known ? &pool->allocated : &traced;
	struct attrs attrs = { 0 };

	attrs__text(&attrs, "pool", pool->kind->type);
	attrs__text(&attrs, "basis", pool->allocated.is_known ? "allocator" : "trace");
	attrs__unsigned(&attrs, "allocated", allocated->now);
	attrs__unsigned(&attrs, "max_allocated", allocated->peak);
	if (pool->reserved.is_known)
		attrs__unsigned(&attrs, "reserved", pool->reserved.now);
	if (pool->reserved.is_known || pool->reserved.peak)
		attrs__unsigned(&attrs, "max_reserved", pool->reserved.peak);
	write_event(snapshot, pool->kind->device, &attrs);
}

/* What was traced between the probes going live and the first reading is in the driver's total
 * too. A device that the first reading does not list had nothing.
 */
static uint64_t baseline_of(struct space *space, int device, uint64_t total, uint64_t traced)
{
	uint64_t *baseline = table__get(&space->baselines, (uint64_t)device);

	if (!space->baseline_taken && !baseline) {
		baseline = xcalloc(1, sizeof(*baseline));
		*baseline = total > traced ? total - traced : 0;
		table__put(&space->baselines, (uint64_t)device, baseline);
	}
	return baseline ? *baseline : 0;
}

static void write_device(const struct snapshot *snapshot, int device)
{
	struct space *space = snapshot->space;
	const struct device_ids *ids = space->feed.npu_ids ?: space->feed.gpu_ids;
	uint64_t traced = ledger__used(books__ledger(space->feed.books),
				       devices__memory_type(&space->feed), device);
	struct attrs attrs = { 0 };

	attrs__unsigned(&attrs, "traced", traced);
	if (snapshot->driver_error) {
		attrs__null(&attrs, "driver_total");
		attrs__null(&attrs, "baseline");
		attrs__null(&attrs, "unexplained");
	} else {
		uint64_t total = snapshot->usage.bytes[device];
		uint64_t baseline = baseline_of(space, device, total, traced);

		attrs__unsigned(&attrs, "driver_total", total);
		attrs__unsigned(&attrs, "baseline", baseline);
		attrs__signed(&attrs, "unexplained", (int64_t)(total - baseline - traced));
	}
	if (ids && ids->host[device] >= 0)
		attrs__signed(&attrs, "host_device", ids->host[device]);
	write_overview(snapshot, device, &attrs);
}

static void write_snapshot(struct snapshot *snapshot)
{
	struct space *space = snapshot->space;
	const struct ledger *ledger = books__ledger(space->feed.books);
	bool *listed = snapshot->usage.listed;
	struct attrs attrs = { 0 };

	if (space->context->options.max_overhead > 0) {
		attrs__unsigned(&attrs, "traced_ns", space->budget.traced_ns);
		attrs__unsigned(&attrs, "covered_ns", space->budget.covered_ns);
		attrs__unsigned(&attrs, "overhead_ns", space->budget.overhead_ns);
	}
	write_overview(snapshot, NO_DEVICE, &attrs);
	for (size_t i = 0; i < ledger->pool_count; i++) {
		const struct block_kind *kind = ledger->pools[i]->kind;

		if (kind->device != NO_DEVICE &&
		    !strcmp(kind->type, devices__memory_type(&space->feed)))
			listed[kind->device] = true;
	}
	for (int device = 0; device < MAX_DEVICES; device++)
		if (listed[device] || table__get(&space->baselines, (uint64_t)device) ||
		    feed__device_memory(&space->feed, device))
			write_device(snapshot, device);
	for (size_t i = 0; i < ledger->pool_count; i++)
		if (ledger->pools[i]->is_framework)
			write_pool(snapshot, ledger->pools[i]);
	/* No books at all is an answer too: the process has not opened a device yet. */
	if (!snapshot->driver_error || snapshot->driver_error == -ENOENT)
		space->baseline_taken = true;
}

static void run_snapshot(void *argument)
{
	struct snapshot *snapshot = argument;

	snapshot->space->snapshots_queued--;
	model__advance(snapshot->space->context->model, snapshot->time_ns);
	feed__settle(&snapshot->space->feed);
	ooms__expire(&snapshot->space->feed);
	write_snapshot(snapshot);
}

static int read_driver(struct space *space, struct driver_usage *usage)
{
	struct context *context = space->context;
	int err;

	if (!devices__have_books(&space->feed))
		return -ENODEV;
	if (!space->state->host_pid)
		programs__find_host_pids(&context->programs);
	if (!space->state->host_pid)
		return -ENODATA;
	err = devices__read_usage(&space->feed, context->options.proc_root, space->tid,
				  (pid_t)space->state->host_pid, usage);
	if (err)
		*usage = (struct driver_usage){ 0 };
	return err;
}

void snapshot__take(struct space *space, const char *name)
{
	struct snapshot snapshot = { .space = space, .name = name };

	/* While the reader of the trace is stalled, they would pile up for ever. */
	if (space->snapshots_queued >= MAX_QUEUED_SNAPSHOTS)
		return;
	space->snapshots_queued++;
	snapshot.rss_error = proc__rss(space->tid, &snapshot.rss);
	snapshot.driver_error = read_driver(space, &snapshot.usage);
	snapshot.time_ns = now_ns();
	*(struct snapshot *)timeline__add(&space->context->timeline, run_snapshot,
					  sizeof(snapshot)) = snapshot;
}

/* The driver's total can be set against the books only if they are up to date. */
void snapshot__write_oom(struct feed *feed, uint64_t oom_id)
{
	struct space *space = space_of(feed);
	const struct ring *ring = space->context->timeline.ring;
	struct snapshot snapshot = { space, "OOM_Snapshot", .oom_id = oom_id };

	snapshot.rss_error = proc__rss(space->tid, &snapshot.rss);
	snapshot.driver_error = read_driver(space, &snapshot.usage);
	if (space->state->exited || space->state->execed)
		snapshot.rss_error = snapshot.driver_error = -ESRCH;
	else if (ring->position != ring__end(ring))
		snapshot.driver_error = -ESTALE;
	write_snapshot(&snapshot);
}
