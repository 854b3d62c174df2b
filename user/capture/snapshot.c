#include "capture/snapshot.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "providers/device_totals.h"
#include "providers/devices.h"
#include "providers/objects.h"
#include "providers/oom.h"
#include "providers/silence.h"
#include "util/clock.h"
#include "util/mem.h"

#define MAX_QUEUED_SNAPSHOTS 64
#define MIN_INTERVAL_NS NS_PER_SECOND
#define MAX_INTERVAL_NS (10 * NS_PER_SECOND)
#define INTERVALS_IN_AGE 30

struct pace {
	uint64_t first_ns, last_ns;
};

struct snapshot {
	struct space *space;
	const char *name; /* NULL for one that gives only readings */
	uint64_t time_ns;
	uint64_t oom_id; /* or 0 */
	int rss_error;
	uint64_t rss;
	int driver_error;
	struct driver_usage usage;
	struct pool_counters pools;
};

static struct space *space_of(struct feed *feed)
{
	return (struct space *)((char *)feed - offsetof(struct space, feed));
}

static struct driver_client client_of(const struct space *space)
{
	return (struct driver_client){ space->context->options.proc_root, space->tid, space->pid,
				       (pid_t)space->state->host_pid };
}

static void read_devices(struct feed *feed)
{
	const struct space *space = space_of(feed);
	const struct driver_client client = client_of(space);

	if (!space->state->exited && !space->state->execed)
		devices__read_numbers(feed, &client);
}

void snapshot__read_device_ids(struct space *space)
{
	struct feed *feed = &space->feed;

	feed->probed = space->providers | space->budget.suspended;
	/* Once a device is in use, later changes to the environment mean nothing. */
	if (!feed->read_devices && feed->device_ids.count)
		return;
	/* Now too, since the process may be gone by the time its first call is read. */
	feed->read_devices = read_devices;
	read_devices(feed);
}

static void write_event(const struct snapshot *snapshot, int device, struct attrs *attrs)
{
	const struct operation about = { .name = snapshot->name,
					 .tid = snapshot->space->pid,
					 .kind = { TYPE(SNAPSHOT), .device = device } };

	if (snapshot->oom_id)
		attrs__unsigned(attrs, "oom_id", snapshot->oom_id);
	feed__event(&snapshot->space->feed, EVENT_SNAPSHOT, &about, attrs);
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
static void write_pool(const struct snapshot *snapshot, const struct account *pool)
{
	struct gauge allocated, reserved;
	struct attrs attrs = { 0 };

	pool_counters__gauges(&snapshot->pools, pool, &allocated, &reserved);
	attrs__text(&attrs, "pool", pool->kind->type->name);
	attrs__text(&attrs, "basis", allocated.is_known ? "allocator" : "trace");
	if (!allocated.is_known)
		allocated = (struct gauge){ true, pool->holding->sums.held.bytes, pool->peak };
	attrs__unsigned(&attrs, "allocated", allocated.now);
	attrs__unsigned(&attrs, "max_allocated", allocated.peak);
	if (reserved.is_known)
		attrs__unsigned(&attrs, "reserved", reserved.now);
	if (reserved.is_known || reserved.peak)
		attrs__unsigned(&attrs, "max_reserved", reserved.peak);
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
	const struct driver *driver = devices__driver(&space->feed);
	const struct device_ids *ids = feed__device_ids(&space->feed, driver);
	uint64_t traced =
		driver ? ledger__used(books__ledger(space->feed.books), driver->type, device) : 0;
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
	for (size_t i = 0; i < ledger->account_count; i++) {
		const struct block_kind *kind = ledger->accounts[i]->kind;

		if (kind->device != NO_DEVICE && kind->type->role == ROLE_DRIVER)
			listed[kind->device] = true;
	}
	for (int device = 0; device < MAX_DEVICES; device++)
		if (listed[device] || table__get(&space->baselines, (uint64_t)device) ||
		    feed__device_memory(&space->feed, device))
			write_device(snapshot, device);
	for (size_t i = 0; i < ledger->account_count; i++)
		if (ledger->accounts[i]->is_framework)
			write_pool(snapshot, ledger->accounts[i]);
	/* No books at all is an answer too: the process has not opened a device yet. */
	if (!snapshot->driver_error || snapshot->driver_error == -ENOENT)
		space->baseline_taken = true;
}

static void write_readings(const struct snapshot *snapshot)
{
	struct feed *feed = &snapshot->space->feed;
	struct process_stats stats;

	device_totals__publish(feed, snapshot->driver_error, &snapshot->usage, &snapshot->pools);
	objects__publish(feed);
	space__get_stats(snapshot->space, &stats);
	if (!snapshot->rss_error)
		silence__check(feed, stats.allocated, snapshot->rss);
}

static void run_snapshot(void *argument)
{
	struct snapshot *snapshot = argument;

	snapshot->space->snapshots_queued--;
	feed__settle(&snapshot->space->feed, snapshot->time_ns);
	stream__advance(&snapshot->space->context->model->stream, snapshot->time_ns);
	ooms__expire(&snapshot->space->feed);
	write_readings(snapshot);
	if (snapshot->name)
		write_snapshot(snapshot);
}

static int read_driver(struct space *space, struct driver_usage *usage)
{
	const struct driver *driver = devices__driver(&space->feed);
	struct driver_client client;
	int err;

	if (!driver)
		return -ENODEV;
	if (!space->state->host_pid)
		programs__find_host_pids(&space->context->programs);
	if (!space->state->host_pid)
		return -ENODATA;
	client = client_of(space);
	err = driver->read_totals(&space->feed, &client, usage);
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
	snapshot.pools = pool_counters__read(&space->feed.pool_counters, space->tid);
	snapshot.time_ns = now_ns();
	*(struct snapshot *)timeline__add(&space->context->timeline, run_snapshot,
					  sizeof(snapshot)) = snapshot;
}

/* Half a minute of trace needs many readings, and a day of it should cost little. */
void snapshot__tick(struct space *space, uint64_t now)
{
	static const struct feed_state kind = { .size = sizeof(struct pace) };
	struct pace *pace;
	uint64_t interval;

	if (!space__is_probed(space) || space->state->exited || space->state->execed)
		return;
	pace = feed__state(&space->feed, &kind);
	if (!pace->first_ns)
		*pace = (struct pace){ now, now };
	interval = (now - pace->first_ns) / INTERVALS_IN_AGE;
	interval = interval < MIN_INTERVAL_NS ? MIN_INTERVAL_NS :
		   interval > MAX_INTERVAL_NS ? MAX_INTERVAL_NS :
						interval;
	if (!space->snapshots_queued && interval_is_due(&pace->last_ns, interval, now))
		snapshot__take(space, NULL);
}

/* The driver's total can be set against the books only if they are up to date. */
void snapshot__write_oom(struct feed *feed, const struct oom *oom)
{
	struct space *space = space_of(feed);
	const struct ring *ring = space->context->timeline.ring;
	struct snapshot snapshot = { space, OOM_SNAPSHOT, .oom_id = oom->id };
	struct driver_client client;
	bool has_total;

	snapshot.rss_error = proc__rss(space->tid, &snapshot.rss);
	snapshot.driver_error = read_driver(space, &snapshot.usage);
	if (space->state->exited || space->state->execed)
		snapshot.rss_error = snapshot.driver_error = -ESRCH;
	has_total = !snapshot.driver_error;
	if (has_total && ring->position != ring__end(ring))
		snapshot.driver_error = -ESTALE;
	write_snapshot(&snapshot);
	client = client_of(space);
	device_totals__write_users(feed, &client, oom, has_total ? &snapshot.usage : NULL);
}
