#include "providers/feed.h"

#include <stdlib.h>
#include <string.h>

#include "util/log.h"
#include "util/mem.h"

struct kept_state {
	const struct feed_state *kind;
	uint64_t bytes[];
};

void *feed__state(struct feed *feed, const struct feed_state *kind)
{
	struct kept_state *state = table__get(&feed->states, (uintptr_t)kind);

	if (!state) {
		state = xcalloc(1, sizeof(*state) + kind->size);
		state->kind = kind;
		table__put(&feed->states, (uintptr_t)kind, state);
	}
	return state->bytes;
}

void feed__clear(struct feed *feed)
{
	struct table *const tables[] = {
		&feed->device_memory,	 &feed->held_ooms,     &feed->oom_windows,
		&feed->kernel_names,	 &feed->command_names, &feed->open_operators,
		&feed->gathered_tensors, &feed->dumped_tasks,  &feed->open_stages,
		&feed->device_ids,	 &feed->states
	};
	struct kept_state *state;

	for (size_t cursor = 0; (state = table__next(&feed->states, &cursor));)
		if (state->kind->clear)
			state->kind->clear(state->bytes);
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
		table__clear(tables[i], free);
	intern__clear(&feed->doubted_layouts);
}

void feed__forget_pending(struct feed *feed)
{
	table__clear(&feed->held_ooms, free);
	table__clear(&feed->command_names, free);
	table__clear(&feed->open_operators, free);
	table__clear(&feed->gathered_tensors, free);
	table__clear(&feed->open_stages, free);
}

void feed__settle(struct feed *feed, uint64_t time_ns)
{
	struct kept_state *state;

	books__expire_held(feed->books, time_ns);
	for (size_t cursor = 0; (state = table__next(&feed->states, &cursor));)
		if (state->kind->settle)
			state->kind->settle(feed, state->bytes);
}

bool feed__has(const struct feed *feed, const struct provider *provider)
{
	return feed->present & provider_bit(provider);
}

void feed__use_devices(struct feed *feed)
{
	void (*read_devices)(struct feed *) = feed->read_devices;

	feed->read_devices = NULL;
	if (read_devices)
		read_devices(feed);
}

const struct device_ids *feed__device_ids(const struct feed *feed, const struct driver *driver)
{
	return table__get(&feed->device_ids, (uintptr_t)driver);
}

struct device_ids *feed__add_device_ids(struct feed *feed, const struct driver *driver)
{
	if (!feed__device_ids(feed, driver))
		table__put(&feed->device_ids, (uintptr_t)driver,
			   xcalloc(1, sizeof(struct device_ids)));
	return table__get(&feed->device_ids, (uintptr_t)driver);
}

void feed__add_host_device(struct feed *feed, const struct driver *driver, struct block_kind *kind)
{
	const struct device_ids *ids;

	if (kind->device < 0 || kind->device >= MAX_DEVICES)
		return;
	feed__use_devices(feed);
	ids = feed__device_ids(feed, driver);
	if (ids)
		kind->host_device = ids->host[kind->device];
}

void feed__apply(struct feed *feed, const struct call *call, struct operation *op)
{
	if (declared_keyspaces[op->keyspace]->driver)
		feed__add_host_device(feed, declared_keyspaces[op->keyspace]->driver, &op->kind);
	if (call->kind == RECORD_RELEASING)
		books__begin(feed->books, op);
	else if (call->kind == RECORD_SUCCEEDED)
		books__succeed(feed->books, op);
	else
		books__fail(feed->books, op, call->code);
}

void feed__event(struct feed *feed, enum event_kind event, const struct operation *op,
		 const struct attrs *attrs)
{
	ledger__event(books__ledger(feed->books), event, op, &op->kind, attrs);
}

void feed__warn(struct feed *feed, const char *subject, const char *problem)
{
	const struct ledger *ledger = books__ledger(feed->books);
	char *text = xasprintf("pid %d: %s %s", ledger->pid, subject, problem);

	log_line("%s", text);
	model__warn(ledger->model, ledger->pid, NULL, text);
	free(text);
}

void feed__doubt_layout(struct feed *feed, const char *what)
{
	bool is_new;

	intern__bytes(&feed->doubted_layouts, what, strlen(what), 0, &is_new);
	if (is_new)
		feed__warn(
			feed, what,
			"is not laid out as expected, so it is left out; docs/events.md lists the known layouts");
}

/* The runtime, too, stops at the first entry that is not a device's number. */
void feed__set_visible_devices(struct feed *feed, const char *list)
{
	memset(feed->logical_devices, 0, sizeof(feed->logical_devices));
	for (int user = 0; user < MAX_USER_DEVICES; user++) {
		char *end;
		long logical = strtol(list, &end, 10);

		if (end == list || logical < 0 || logical >= MAX_DEVICES || (*end && *end != ','))
			return;
		feed->logical_devices[user] = (int16_t)(logical + 1);
		list = end + (*end == ',');
	}
}

struct account *feed__account(struct feed *feed, const struct block_kind *kind)
{
	struct account *pool = ledger__account(books__ledger(feed->books), kind);

	pool->is_framework = true;
	return pool;
}

void feed__note_device_memory(struct feed *feed, int device, uint64_t total, uint64_t free_bytes)
{
	struct device_memory *memory;

	if (total > MAX_BYTES || free_bytes > MAX_BYTES)
		return;
	memory = xcalloc(1, sizeof(*memory));
	*memory = (struct device_memory){ total, free_bytes };
	free(table__put(&feed->device_memory, (uint64_t)device, memory));
}

void feed__forget_device_memory(struct feed *feed, int device)
{
	free(table__take(&feed->device_memory, (uint64_t)device));
}

const struct device_memory *feed__device_memory(const struct feed *feed, int device)
{
	return table__get(&feed->device_memory, (uint64_t)device);
}
