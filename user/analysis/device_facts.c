#include "analysis/device_facts.h"

#include <stdlib.h>
#include <string.h>

#include "analysis/analysis.h"
#include "trace/device_parts.h"
#include "util/mem.h"

/* For each process. A saved trace is untrusted, and may have any number. */
#define MAX_ITEMS 4096

static const struct {
	const char *name, *key;
} parts[] = {
	{ PART_BASELINE, "baseline_bytes" },
	{ PART_POOLS, "pool_bytes" },
	{ PART_TRACED, "traced_bytes" },
	{ PART_UNEXPLAINED, "unexplained_bytes" },
};

#define UNEXPLAINED (ARRAY_SIZE(parts) - 1)

/* One module's share of one device. The parts wait in `next` for their total. */
struct module_books {
	int device;
	const char *module;
	uint64_t bytes[ARRAY_SIZE(parts)], next[ARRAY_SIZE(parts)];
};

/* The graphs, streams or events that one stack has made while it was traced. */
struct kept_objects {
	const char *kind;	   /* "graph", "stream" or "event" */
	const struct stack *stack; /* may be NULL */
	uint64_t made, live;	   /* `live` have surely not been destroyed */
	uint64_t unknown;	   /* their destruction may have gone unseen */
	uint64_t first_ns;	   /* of its first reading */
};

/* A process on the device that ran out of memory. */
struct device_user {
	int device;
	uint64_t pid, bytes;
	const char *comm, *container_id; /* may be NULL */
	bool is_own;			 /* it is the one whose request failed */
};

struct process_facts {
	struct keyed modules, objects;
	struct device_user *users;
	size_t user_count;
};

struct device_facts {
	struct listener listener;
	struct stream *stream;
	struct table processes; /* by id */
};

static struct process_facts *facts_at(struct device_facts *facts, const struct process *process)
{
	return table__make(&facts->processes, process->id, sizeof(struct process_facts));
}

static const struct process_facts *facts_of(const struct device_facts *facts,
					    const struct process *process)
{
	static const struct process_facts none;

	return table__get(&facts->processes, process->id) ?: (const void *)&none;
}

static const char *text_of(struct device_facts *facts, const struct attr_list *attrs,
			   const char *key)
{
	return catalog__text(&facts->stream->catalog, attr_list__text(attrs, key));
}

static void note_part(struct device_facts *facts, const struct reading *reading)
{
	const char *name = attr_list__text(&reading->attrs, "name");
	const char *module = text_of(facts, &reading->attrs, "module");
	struct keyed *modules = &facts_at(facts, reading->process)->modules;
	struct module_books *books;

	if (!name || !module || modules->count == MAX_ITEMS)
		return;
	books = keyed__at(modules, (uint64_t)reading->device, (uintptr_t)module, 0, sizeof(*books));
	books->device = reading->device;
	books->module = module;
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		if (!strcmp(name, parts[i].name))
			books->next[i] = reading__number(reading, "bytes");
}

static void note_total(struct device_facts *facts, const struct reading *reading)
{
	for_each_item(struct module_books, books, &facts_at(facts, reading->process)->modules) {
		if (books->device != reading->device)
			continue;
		memcpy(books->bytes, books->next, sizeof(books->bytes));
		memset(books->next, 0, sizeof(books->next));
	}
}

static void note_objects(struct device_facts *facts, const struct reading *reading)
{
	const char *kind = text_of(facts, &reading->attrs, "kind");
	struct keyed *all = &facts_at(facts, reading->process)->objects;
	struct kept_objects *objects =
		keyed__find(all, (uintptr_t)kind, (uintptr_t)reading->stack, 0);

	if (!objects) {
		if (!kind || all->count == MAX_ITEMS)
			return;
		objects = keyed__at(all, (uintptr_t)kind, (uintptr_t)reading->stack, 0,
				    sizeof(*objects));
		*objects =
			(struct kept_objects){ kind, reading->stack, .first_ns = reading->time_ns };
	}
	objects->made = reading__number(reading, "made");
	objects->live = reading__number(reading, "live");
	objects->unknown = reading__number(reading, "unknown");
}

static void on_reading(struct listener *listener, const struct reading *reading)
{
	struct device_facts *facts = (struct device_facts *)listener;

	if (reading->kind == READING_OBJECTS)
		note_objects(facts, reading);
	else if (reading->kind == READING_PART && reading->device != NO_DEVICE)
		note_part(facts, reading);
	else if (reading->kind == READING_TOTAL && reading->device != NO_DEVICE)
		note_total(facts, reading);
}

static void on_event(struct listener *listener, const struct event *event)
{
	struct device_facts *facts = (struct device_facts *)listener;
	struct device_user user = { .device = event->device };
	struct process_facts *known;

	if (event->kind != EVENT_OOM_DETAIL || strcmp(event->type->name, OOM_DEVICE_USER) != 0 ||
	    !attr_list__number(&event->attrs, "size", &user.bytes) ||
	    !attr_list__number(&event->attrs, "user_pid", &user.pid))
		return;
	known = facts_at(facts, event->process);
	user.comm = text_of(facts, &event->attrs, "comm");
	user.container_id = text_of(facts, &event->attrs, "container_id");
	user.is_own = attr_list__find(&event->attrs, "own");
	if (user.is_own)
		known->user_count = 0;
	if (known->user_count == MAX_ITEMS)
		return;
	known->users = array_grow(known->users, known->user_count, sizeof(user));
	known->users[known->user_count++] = user;
}

static void free_process(void *value)
{
	struct process_facts *known = value;

	if (!known)
		return;
	keyed__clear(&known->modules);
	keyed__clear(&known->objects);
	free(known->users);
	free(known);
}

static void on_process_ended(struct listener *listener, const struct process *process)
{
	struct device_facts *facts = (struct device_facts *)listener;

	if (!facts->stream->keeps_history)
		free_process(table__take(&facts->processes, process->id));
}

struct device_facts *device_facts__new(struct stream *stream)
{
	struct device_facts *facts = xcalloc(1, sizeof(*facts));

	facts->listener = (struct listener){ .reading = on_reading,
					     .rare_event = on_event,
					     .process_ended = on_process_ended };
	facts->stream = stream;
	stream__listen(stream, &facts->listener);
	return facts;
}

void device_facts__free(struct device_facts *facts)
{
	if (!facts)
		return;
	stream__unlisten(facts->stream, &facts->listener);
	table__clear(&facts->processes, free_process);
	free(facts);
}

const char *device_facts__unexplained_module(const struct device_facts *facts,
					     const struct process *process, int device)
{
	const struct module_books *best = NULL;

	for_each_item(const struct module_books, books, &facts_of(facts, process)->modules)
		if (books->device == device &&
		    books->bytes[UNEXPLAINED] > (best ? best->bytes[UNEXPLAINED] : 0))
			best = books;
	return best ? best->module : NULL;
}

static void show_modules(const struct process *process, const struct process_facts *known,
			 struct view *view)
{
	for_each_item(const struct module_books, books, &known->modules) {
		if (!view__row(view))
			continue;
		show_pid(view, process);
		view__device(view, books->device);
		view__text(view, "module", books->module);
		for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
			view__number(view, parts[i].key, CELL_BYTES, books->bytes[i]);
	}
}

static int compare_objects(const void *left, const void *right)
{
	const struct kept_objects *a = *(void *const *)left, *b = *(void *const *)right;

	return ORDER(b->live, a->live)		       ?:
		       ORDER(a->first_ns, b->first_ns) ?:
							 strcmp(a->kind, b->kind);
}

static void show_objects(const struct process *process, struct process_facts *known,
			 struct view *view)
{
	keyed__sort(&known->objects, compare_objects);
	for_each_item(const struct kept_objects, objects, &known->objects) {
		if ((!objects->live && !view->is_for_programs) || !view__row(view))
			continue;
		show_pid(view, process);
		view__text(view, "kind", objects->kind);
		view__number(view, "made", CELL_COUNT, objects->made);
		view__number(view, "live", CELL_COUNT, objects->live);
		view__caveat(view, "unknown", CELL_COUNT, objects->unknown);
		view__stack(view, objects->stack);
	}
}

static void show_users(const struct process *process, const struct process_facts *known,
		       struct view *view)
{
	for (size_t i = 0; i < known->user_count; i++) {
		const struct device_user *user = &known->users[i];

		if (!view__row(view))
			continue;
		show_pid(view, process);
		view__device(view, user->device);
		view__number(view, "user_pid", CELL_COUNT, user->pid);
		view__text(view, "user", user->is_own ? "itself" : "another process");
		view__text(view, "comm", user->comm);
		view__text(view, "container_id", user->container_id);
		view__number(view, "bytes", CELL_BYTES, user->bytes);
	}
}

void device_facts__show(const struct device_facts *facts, struct view *view)
{
	view__table(view, "driver_modules", "The driver's total, by module");
	for_each_process(process, facts->stream)
		show_modules(process, facts_of(facts, process), view);
	view__table(view, "objects", "Graphs, streams and events that were made and not destroyed");
	for_each_process(process, facts->stream) {
		struct process_facts *known = table__get(&facts->processes, process->id);

		if (known)
			show_objects(process, known, view);
	}
	view__table(view, "oom_device_users", "Who had the device's memory when it last ran out");
	for_each_process(process, facts->stream)
		show_users(process, facts_of(facts, process), view);
}
