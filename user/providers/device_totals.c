#include "providers/device_totals.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "providers/devices.h"
#include "target/proc.h"
#include "trace/device_parts.h"
#include "util/mem.h"

#define MAX_OTHERS 16

/* A figure that only falls. One low reading may have met a call half done, so it takes two. */
struct floor {
	bool is_set;
	uint64_t bytes, last;
};

/* One module's share of one device; or all of it, with no owner, where there are no modules. */
struct share {
	int device;
	const char *owner;
	struct floor baseline;
	uint64_t total, traced, pooled; /* in this reading */
};

struct device_totals {
	struct keyed shares;
	struct keyed first_reserved; /* a floor for each pool's account */
	bool has_begun, has_warned;
	uint64_t read_ns;
};

static void clear(void *state)
{
	struct device_totals *totals = state;

	keyed__clear(&totals->shares);
	keyed__clear(&totals->first_reserved);
}

static const struct provider_state state_kind = { sizeof(struct device_totals), .clear = clear };

static uint64_t least(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

/* Returns the part of @now that lies under the floor. */
static uint64_t floor__meet(struct floor *floor, uint64_t now)
{
	floor->bytes =
		floor->is_set ? least(floor->bytes, now > floor->last ? now : floor->last) : now;
	floor->is_set = true;
	floor->last = now;
	return least(floor->bytes, now);
}

/* Owners are compared by address: all come from the driver's owner_of(). */
static struct share *share_at(struct device_totals *totals, int device, const char *owner)
{
	struct share *share =
		keyed__at(&totals->shares, (uint64_t)device, (uintptr_t)owner, 0, sizeof(*share));

	share->device = device;
	share->owner = owner;
	/* What the first reading did not list had nothing. */
	share->baseline.is_set |= totals->has_begun;
	return share;
}

/* A block whose device is not known lies on the process's only one, if it has just one. */
static int only_device(const struct driver_usage *usage)
{
	int found = NO_DEVICE;

	for (int device = 0; device < MAX_DEVICES; device++) {
		if (usage->listed[device] && found != NO_DEVICE)
			return NO_DEVICE;
		found = usage->listed[device] ? device : found;
	}
	return found;
}

/* Returns false if some blocks lie on no known device. */
static bool add_blocks(struct device_totals *totals, struct call_reader *reader,
		       const struct driver *driver, int fallback)
{
	const struct ledger *ledger = matcher__ledger(reader->matcher);
	const struct entry *entry;
	bool is_whole = true;

	for (unsigned int i = 0; i < keyspace_count; i++) {
		size_t cursor = 0;

		while (declared_keyspaces[i]->driver == driver &&
		       (entry = table__next(&ledger->entries[i], &cursor))) {
			const struct block_kind *kind = entry->block.kind;
			uint64_t bytes;
			int device;

			if (!entry->block.id || entry->is_in_doubt || kind->type != driver->type)
				continue;
			bytes = driver->charge(&entry->block);
			device = kind->device < 0 ? fallback : kind->device;
			if (device >= 0)
				share_at(totals, device, kind->owner)->traced += bytes;
			is_whole &= device >= 0 || !bytes;
		}
	}
	return is_whole;
}

static void add_pools(struct device_totals *totals, struct call_reader *reader,
		      const struct driver *driver, const struct pool_counters *pools)
{
	const struct ledger *ledger = matcher__ledger(reader->matcher);
	const char *owner = driver->owner_of ? driver->owner_of(driver->pool_module) : NULL;

	for_each_in(struct account, pool, ledger->accounts, ledger->account_count) {
		struct gauge allocated, reserved;
		struct floor *first;

		if (pool->kind->type->inside != driver->type || pool->kind->device < 0)
			continue;
		pool_counters__gauges(pools, pool, &allocated, &reserved);
		if (!reserved.is_known)
			continue;
		first = keyed__at(&totals->first_reserved, (uintptr_t)pool, 0, 0, sizeof(*first));
		share_at(totals, pool->kind->device, owner)->pooled +=
			reserved.now - floor__meet(first, reserved.now);
	}
}

static void put(struct call_reader *reader, enum reading_kind kind, int device,
		const struct attrs *attrs)
{
	struct ledger *ledger = matcher__ledger(reader->matcher);

	stream__reading(&ledger->model->stream,
			(struct reading){ kind, ledger__process(ledger),
					  devices__driver(reader)->type, device,
					  .attrs = attrs__list(attrs) });
}

static void put_part(struct call_reader *reader, const struct share *share, const char *name,
		     uint64_t bytes)
{
	struct attrs attrs = { 0 };

	attrs__text(&attrs, "name", name);
	attrs__unsigned(&attrs, "bytes", bytes);
	attrs__text(&attrs, "module", share->owner);
	if (bytes)
		put(reader, READING_PART, share->device, &attrs);
}

/* A pool's new segments are traced blocks too, unless their calls went unseen. */
static void put_parts(struct call_reader *reader, struct share *share)
{
	uint64_t known =
		least(share->total, share->pooled > share->traced ? share->pooled : share->traced);
	uint64_t pooled = least(share->pooled, known);
	uint64_t baseline = floor__meet(&share->baseline, share->total - known);

	put_part(reader, share, PART_BASELINE, baseline);
	put_part(reader, share, PART_POOLS, pooled);
	put_part(reader, share, PART_TRACED, known - pooled);
	put_part(reader, share, PART_UNEXPLAINED, share->total - known - baseline);
}

static void put_total(struct call_reader *reader, int device, const struct driver_usage *usage)
{
	const struct device_memory *asked = call_reader__device_memory(reader, device);
	uint64_t limit = usage->capacity[device] ?: asked ? asked->total : 0;
	struct attrs attrs = { 0 };

	attrs__unsigned(&attrs, "bytes", usage->bytes[device]);
	if (limit)
		attrs__unsigned(&attrs, "limit", limit);
	if (usage->used[device])
		attrs__unsigned(&attrs, "used", usage->used[device]);
	put(reader, READING_TOTAL, device, &attrs);
}

static void warn_of_no_total(struct call_reader *reader, struct device_totals *totals, int err)
{
	const struct ledger *ledger = matcher__ledger(reader->matcher);
	bool is_blind = err == -ENOSYS || err == -ENODATA || err == -EBADMSG;
	char *text;

	if (is_blind == totals->has_warned || (err && !is_blind))
		return;
	totals->has_warned = is_blind;
	text = xasprintf(
		"pid %d: the driver's total cannot be read, so device memory that no probed call allocates is not seen; %s",
		ledger->pid, devices__driver(reader)->totals_advice);
	model__warn(ledger->model, ledger->pid, "driver's total", is_blind ? text : NULL);
	free(text);
}

void device_totals__publish(struct call_reader *reader, int err, const struct driver_usage *usage,
			    const struct pool_counters *pools)
{
	struct device_totals *totals = call_reader__state(reader, &state_kind);
	const struct driver *driver = devices__driver(reader);
	bool has_shares[MAX_DEVICES] = { 0 }, is_whole;

	if (!driver)
		return;
	warn_of_no_total(reader, totals, err);
	/* No books at all is an answer too: the process has not opened a device yet. */
	totals->has_begun |= err == -ENOENT;
	if (err)
		return;
	for_each_item(struct share, share, &totals->shares)
		share->total = share->traced = share->pooled = 0;
	for (const struct module_share *at = usage->shares; at < usage->shares + usage->share_count;
	     at++)
		share_at(totals, at->device, driver->owner_of(at->module))->total += at->bytes;
	for (int device = 0; !driver->owner_of && device < MAX_DEVICES; device++)
		if (usage->listed[device])
			share_at(totals, device, NULL)->total = usage->bytes[device];
	is_whole = add_blocks(totals, reader, driver, only_device(usage));
	add_pools(totals, reader, driver, pools);
	for_each_item(struct share, share, &totals->shares) {
		has_shares[share->device] = true;
		if (is_whole)
			put_parts(reader, share);
	}
	for (int device = 0; device < MAX_DEVICES; device++)
		if (has_shares[device])
			put_total(reader, device, usage);
	totals->has_begun |= is_whole;
	totals->read_ns = matcher__ledger(reader->matcher)->model->stream.now_ns;
}

static void write_user(struct call_reader *reader, const struct oom *oom, int device,
		       struct device_share user, bool is_named, struct attrs *attrs)
{
	static const struct type type = { .name = OOM_DEVICE_USER };
	const struct operation about = { .name = "OOM_DeviceUser",
					 .tid = oom->op.tid,
					 .kind = { &type, .device = device } };
	struct proc_identity identity;

	attrs__unsigned(attrs, "oom_id", oom->id);
	attrs__unsigned(attrs, "user_pid", (uint64_t)user.pid);
	attrs__unsigned(attrs, "size", user.bytes);
	if (is_named && !proc__identity(user.pid, &identity)) {
		attrs__text(attrs, "comm", identity.comm);
		attrs__text(attrs, "container_id",
			    *identity.container_id ? identity.container_id : NULL);
	}
	call_reader__event(reader, EVENT_OOM_DETAIL, &about, attrs);
}

static int compare_others(const void *left, const void *right)
{
	const struct device_share *a = left, *b = right;

	return ORDER(b->bytes, a->bytes) ?: ORDER(a->pid, b->pid);
}

void device_totals__write_users(struct call_reader *reader, const struct driver_client *client,
				const struct oom *oom, const struct driver_usage *usage)
{
	const struct device_totals *totals = call_reader__state(reader, &state_kind);
	const struct block_kind *failed = &oom->op.kind;
	int device = memory_device(failed->device, failed->type, failed->space);
	struct device_share own = { client->pid, 0 }, *others;
	struct attrs attrs = { 0 };
	size_t count;

	if (device == UNKNOWN_DEVICE && usage)
		device = only_device(usage);
	if (device < 0 || !devices__driver(reader) || (!usage && !totals->read_ns))
		return;
	for_each_item(const struct share, share, &totals->shares)
		own.bytes += share->device == device ? share->total : 0;
	attrs__unsigned(&attrs, "own", 1);
	if (usage)
		own.bytes = usage->bytes[device];
	else
		attrs__time(&attrs, "read_ns", totals->read_ns);
	write_user(reader, oom, device, own, true, &attrs);
	others = devices__driver(reader)->list_others(reader, client, device, &count);
	qsort(others, count, sizeof(*others), compare_others);
	for (size_t i = 0; i < count && i < MAX_OTHERS; i++)
		write_user(reader, oom, device, others[i], client->pid == client->host_pid,
			   &(struct attrs){ 0 });
	free(others);
}
