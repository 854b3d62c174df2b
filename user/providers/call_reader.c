#include "providers/call_reader.h"

#include <stdlib.h>
#include <string.h>

#include "util/log.h"
#include "util/mem.h"

struct kept_state {
	const struct provider_state *kind;
	uint64_t bytes[];
};

void *call_reader__state(struct call_reader *reader, const struct provider_state *kind)
{
	struct kept_state *state = table__get(&reader->states, (uintptr_t)kind);

	if (!state) {
		state = xcalloc(1, sizeof(*state) + kind->size);
		state->kind = kind;
		table__put(&reader->states, (uintptr_t)kind, state);
	}
	return state->bytes;
}

void call_reader__clear(struct call_reader *reader)
{
	struct table *const tables[] = {
		&reader->device_memory,	   &reader->held_ooms,	   &reader->oom_windows,
		&reader->kernel_names,	   &reader->command_names, &reader->open_operators,
		&reader->gathered_tensors, &reader->dumped_tasks,  &reader->open_stages,
		&reader->device_ids,	   &reader->states
	};
	struct kept_state *state;

	for (size_t cursor = 0; (state = table__next(&reader->states, &cursor));)
		if (state->kind->clear)
			state->kind->clear(state->bytes);
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
		table__clear(tables[i], free);
	intern__clear(&reader->doubted_layouts);
}

void call_reader__forget_pending(struct call_reader *reader)
{
	table__clear(&reader->held_ooms, free);
	table__clear(&reader->command_names, free);
	table__clear(&reader->open_operators, free);
	table__clear(&reader->gathered_tensors, free);
	table__clear(&reader->open_stages, free);
}

void call_reader__settle(struct call_reader *reader, uint64_t time_ns)
{
	struct kept_state *state;

	matcher__expire_held(reader->matcher, time_ns);
	for (size_t cursor = 0; (state = table__next(&reader->states, &cursor));)
		if (state->kind->settle)
			state->kind->settle(reader, state->bytes);
}

bool call_reader__has(const struct call_reader *reader, const struct provider *provider)
{
	return reader->present & provider_bit(provider);
}

void call_reader__use_devices(struct call_reader *reader)
{
	void (*read_devices)(struct call_reader *) = reader->read_devices;

	reader->read_devices = NULL;
	if (read_devices)
		read_devices(reader);
}

const struct device_ids *call_reader__device_ids(const struct call_reader *reader,
						 const struct driver *driver)
{
	return table__get(&reader->device_ids, (uintptr_t)driver);
}

struct device_ids *call_reader__add_device_ids(struct call_reader *reader,
					       const struct driver *driver)
{
	if (!call_reader__device_ids(reader, driver))
		table__put(&reader->device_ids, (uintptr_t)driver,
			   xcalloc(1, sizeof(struct device_ids)));
	return table__get(&reader->device_ids, (uintptr_t)driver);
}

void call_reader__add_host_device(struct call_reader *reader, const struct driver *driver,
				  struct block_kind *kind)
{
	const struct device_ids *ids;

	if (kind->device < 0 || kind->device >= MAX_DEVICES)
		return;
	call_reader__use_devices(reader);
	ids = call_reader__device_ids(reader, driver);
	if (ids)
		kind->host_device = ids->host[kind->device];
}

void call_reader__apply(struct call_reader *reader, const struct call *call, struct operation *op)
{
	if (declared_keyspaces[op->keyspace]->driver)
		call_reader__add_host_device(reader, declared_keyspaces[op->keyspace]->driver,
					     &op->kind);
	if (call->kind == RECORD_RELEASING)
		matcher__begin(reader->matcher, op);
	else if (call->kind == RECORD_SUCCEEDED)
		matcher__succeed(reader->matcher, op);
	else
		matcher__fail(reader->matcher, op, call->code);
}

void call_reader__event(struct call_reader *reader, enum event_kind event,
			const struct operation *op, const struct attrs *attrs)
{
	ledger__event(matcher__ledger(reader->matcher), event, op, &op->kind, attrs);
}

void call_reader__warn(struct call_reader *reader, const char *subject, const char *problem)
{
	const struct ledger *ledger = matcher__ledger(reader->matcher);
	char *text = xasprintf("pid %d: %s %s", ledger->pid, subject, problem);

	log_line("%s", text);
	model__warn(ledger->model, ledger->pid, NULL, text);
	free(text);
}

void call_reader__doubt_layout(struct call_reader *reader, const char *what)
{
	bool is_new;

	intern__bytes(&reader->doubted_layouts, what, strlen(what), 0, &is_new);
	if (is_new)
		call_reader__warn(
			reader, what,
			"is not laid out as expected, so it is left out; docs/events.md lists the known layouts");
}

/* The runtime, too, stops at the first entry that is not a device's number. */
void call_reader__set_visible_devices(struct call_reader *reader, const char *list)
{
	memset(reader->logical_devices, 0, sizeof(reader->logical_devices));
	for (int user = 0; user < MAX_USER_DEVICES; user++) {
		char *end;
		long logical = strtol(list, &end, 10);

		if (end == list || logical < 0 || logical >= MAX_DEVICES || (*end && *end != ','))
			return;
		reader->logical_devices[user] = (int16_t)(logical + 1);
		list = end + (*end == ',');
	}
}

struct account *call_reader__account(struct call_reader *reader, const struct block_kind *kind)
{
	struct account *pool = ledger__account(matcher__ledger(reader->matcher), kind);

	pool->is_framework = true;
	return pool;
}

void call_reader__note_device_memory(struct call_reader *reader, int device, uint64_t total,
				     uint64_t free_bytes)
{
	struct device_memory *memory;

	if (total > MAX_BYTES || free_bytes > MAX_BYTES)
		return;
	memory = xcalloc(1, sizeof(*memory));
	*memory = (struct device_memory){ total, free_bytes };
	free(table__put(&reader->device_memory, (uint64_t)device, memory));
}

void call_reader__forget_device_memory(struct call_reader *reader, int device)
{
	free(table__take(&reader->device_memory, (uint64_t)device));
}

const struct device_memory *call_reader__device_memory(const struct call_reader *reader, int device)
{
	return table__get(&reader->device_memory, (uint64_t)device);
}
