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
	struct tracee *tracee;
	const char *name; /* NULL for one that gives only readings */
	uint64_t time_ns;
	uint64_t oom_id; /* or 0 */
	int rss_error;
	uint64_t rss;
	int driver_error;
	struct driver_usage usage;
	struct pool_counters pools;
};

static struct tracee *tracee_of(struct call_reader *reader)
{
	return (struct tracee *)((char *)reader - offsetof(struct tracee, reader));
}

static struct driver_client client_of(const struct tracee *tracee)
{
	return (struct driver_client){ tracee->context->options.proc_root, tracee->tid, tracee->pid,
				       (pid_t)tracee->state->host_pid };
}

static void read_devices(struct call_reader *reader)
{
	const struct tracee *tracee = tracee_of(reader);
	const struct driver_client client = client_of(tracee);

	if (!tracee->state->exited && !tracee->state->execed)
		devices__read_numbers(reader, &client);
}

void snapshot__read_device_ids(struct tracee *tracee)
{
	struct call_reader *reader = &tracee->reader;

	reader->probed = tracee->providers | tracee->budget.suspended;
	/* Once a device is in use, later changes to the environment mean nothing. */
	if (!reader->read_devices && reader->device_ids.count)
		return;
	/* Now too, since the process may be gone by the time its first call is read. */
	reader->read_devices = read_devices;
	read_devices(reader);
}

static void write_event(const struct snapshot *snapshot, int device, struct attrs *attrs)
{
	const struct operation about = { .name = snapshot->name,
					 .tid = snapshot->tracee->pid,
					 .kind = { TYPE(SNAPSHOT), .device = device } };

	if (snapshot->oom_id)
		attrs__unsigned(attrs, "oom_id", snapshot->oom_id);
	call_reader__event(&snapshot->tracee->reader, EVENT_SNAPSHOT, &about, attrs);
}

/* For the process as a whole, and for each device. */
static void write_overview(const struct snapshot *snapshot, int device, struct attrs *attrs)
{
	const struct device_memory *memory =
		call_reader__device_memory(&snapshot->tracee->reader, device);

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
static uint64_t baseline_of(struct tracee *tracee, int device, uint64_t total, uint64_t traced)
{
	uint64_t *baseline = table__get(&tracee->baselines, (uint64_t)device);

	if (!tracee->baseline_taken && !baseline) {
		baseline = xcalloc(1, sizeof(*baseline));
		*baseline = total > traced ? total - traced : 0;
		table__put(&tracee->baselines, (uint64_t)device, baseline);
	}
	return baseline ? *baseline : 0;
}

static void write_device(const struct snapshot *snapshot, int device)
{
	struct tracee *tracee = snapshot->tracee;
	const struct driver *driver = devices__driver(&tracee->reader);
	const struct device_ids *ids = call_reader__device_ids(&tracee->reader, driver);
	uint64_t traced = driver ? ledger__used(matcher__ledger(tracee->reader.matcher),
						driver->type, device) :
				   0;
	struct attrs attrs = { 0 };

	attrs__unsigned(&attrs, "traced", traced);
	if (snapshot->driver_error) {
		attrs__null(&attrs, "driver_total");
		attrs__null(&attrs, "baseline");
		attrs__null(&attrs, "unexplained");
	} else {
		uint64_t total = snapshot->usage.bytes[device];
		uint64_t baseline = baseline_of(tracee, device, total, traced);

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
	struct tracee *tracee = snapshot->tracee;
	const struct ledger *ledger = matcher__ledger(tracee->reader.matcher);
	bool *listed = snapshot->usage.listed;
	struct attrs attrs = { 0 };

	if (tracee->context->options.max_overhead > 0) {
		attrs__unsigned(&attrs, "traced_ns", tracee->budget.traced_ns);
		attrs__unsigned(&attrs, "covered_ns", tracee->budget.covered_ns);
		attrs__unsigned(&attrs, "overhead_ns", tracee->budget.overhead_ns);
	}
	write_overview(snapshot, NO_DEVICE, &attrs);
	for (size_t i = 0; i < ledger->account_count; i++) {
		const struct block_kind *kind = ledger->accounts[i]->kind;

		if (kind->device != NO_DEVICE && kind->type->role == ROLE_DRIVER)
			listed[kind->device] = true;
	}
	for (int device = 0; device < MAX_DEVICES; device++)
		if (listed[device] || table__get(&tracee->baselines, (uint64_t)device) ||
		    call_reader__device_memory(&tracee->reader, device))
			write_device(snapshot, device);
	for (size_t i = 0; i < ledger->account_count; i++)
		if (ledger->accounts[i]->is_framework)
			write_pool(snapshot, ledger->accounts[i]);
	/* No books at all is an answer too: the process has not opened a device yet. */
	if (!snapshot->driver_error || snapshot->driver_error == -ENOENT)
		tracee->baseline_taken = true;
}

static void write_readings(const struct snapshot *snapshot)
{
	struct call_reader *reader = &snapshot->tracee->reader;
	struct process_stats stats;

	device_totals__publish(reader, snapshot->driver_error, &snapshot->usage, &snapshot->pools);
	objects__publish(reader);
	tracee__get_stats(snapshot->tracee, &stats);
	if (!snapshot->rss_error)
		silence__check(reader, stats.allocated, snapshot->rss);
}

static void run_snapshot(void *argument)
{
	struct snapshot *snapshot = argument;

	snapshot->tracee->snapshots_queued--;
	call_reader__settle(&snapshot->tracee->reader, snapshot->time_ns);
	stream__advance(&snapshot->tracee->context->model->stream, snapshot->time_ns);
	ooms__expire(&snapshot->tracee->reader);
	write_readings(snapshot);
	if (snapshot->name)
		write_snapshot(snapshot);
}

static int read_driver(struct tracee *tracee, struct driver_usage *usage)
{
	const struct driver *driver = devices__driver(&tracee->reader);
	struct driver_client client;
	int err;

	if (!driver)
		return -ENODEV;
	if (!tracee->state->host_pid)
		programs__find_host_pids(&tracee->context->programs);
	if (!tracee->state->host_pid)
		return -ENODATA;
	client = client_of(tracee);
	err = driver->read_totals(&tracee->reader, &client, usage);
	if (err)
		*usage = (struct driver_usage){ 0 };
	return err;
}

void snapshot__take(struct tracee *tracee, const char *name)
{
	struct snapshot snapshot = { .tracee = tracee, .name = name };

	/* While the reader of the trace is stalled, they would pile up for ever. */
	if (tracee->snapshots_queued >= MAX_QUEUED_SNAPSHOTS)
		return;
	tracee->snapshots_queued++;
	snapshot.rss_error = proc__rss(tracee->tid, &snapshot.rss);
	snapshot.driver_error = read_driver(tracee, &snapshot.usage);
	snapshot.pools = pool_counters__read(&tracee->reader.pool_counters, tracee->tid);
	snapshot.time_ns = now_ns();
	*(struct snapshot *)timeline__add(&tracee->context->timeline, run_snapshot,
					  sizeof(snapshot)) = snapshot;
}

/* Half a minute of trace needs many readings, and a day of it should cost little. */
void snapshot__tick(struct tracee *tracee, uint64_t now)
{
	static const struct provider_state kind = { .size = sizeof(struct pace) };
	struct pace *pace;
	uint64_t interval;

	if (!tracee__is_probed(tracee) || tracee->state->exited || tracee->state->execed)
		return;
	pace = call_reader__state(&tracee->reader, &kind);
	if (!pace->first_ns)
		*pace = (struct pace){ now, now };
	interval = (now - pace->first_ns) / INTERVALS_IN_AGE;
	interval = interval < MIN_INTERVAL_NS ? MIN_INTERVAL_NS :
		   interval > MAX_INTERVAL_NS ? MAX_INTERVAL_NS :
						interval;
	if (!tracee->snapshots_queued && interval_is_due(&pace->last_ns, interval, now))
		snapshot__take(tracee, NULL);
}

/* The driver's total can be set against the ledger only if that is up to date. */
void snapshot__write_oom(struct call_reader *reader, const struct oom *oom)
{
	struct tracee *tracee = tracee_of(reader);
	const struct ring *ring = tracee->context->timeline.ring;
	struct snapshot snapshot = { tracee, OOM_SNAPSHOT, .oom_id = oom->id };
	struct driver_client client;
	bool has_total;

	snapshot.rss_error = proc__rss(tracee->tid, &snapshot.rss);
	snapshot.driver_error = read_driver(tracee, &snapshot.usage);
	if (tracee->state->exited || tracee->state->execed)
		snapshot.rss_error = snapshot.driver_error = -ESRCH;
	has_total = !snapshot.driver_error;
	if (has_total && ring->position != ring__end(ring))
		snapshot.driver_error = -ESTALE;
	write_snapshot(&snapshot);
	client = client_of(tracee);
	device_totals__write_users(reader, &client, oom, has_total ? &snapshot.usage : NULL);
}
