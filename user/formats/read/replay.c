#include "formats/read/replay.h"

#include <stdlib.h>
#include <string.h>

#include "formats/read/filter.h"
#include "formats/read/steps.h"
#include "util/mem.h"

#define NOTIFY(replay, callback, ...)                                      \
	do {                                                               \
		for (size_t i_ = 0; i_ < (replay)->listener_count; i_++) { \
			struct listener *to_ = (replay)->listeners[i_];    \
			if (to_->callback)                                 \
				to_->callback(to_, __VA_ARGS__);           \
		}                                                          \
	} while (0)

struct live_block {
	struct saved_block saved; /* its id is 0 if the listeners know nothing of it */
	const char *type;
	uint64_t key;
	uint64_t allocation_id; /* of a row of msMemScope's; 0 if it has none */
	bool is_filtered_out;	/* and so are the events about it */
	bool is_certain;
};

struct process {
	struct saved_process saved; /* its id is 0 until the listeners know of it */
	struct table blocks;
	struct table by_allocation_id; /* for msMemScope, whose blocks go by address */
	int *devices;		       /* on which those have been */
	size_t device_count;
	struct table used_since_doubt; /* by pool */
	struct steps steps;
	bool has_doubts, has_ended;
};

struct replay {
	struct catalog *catalog;
	const struct filter *filter;
	struct read_totals *totals;
	struct listener **listeners;
	size_t listener_count;
	struct process **processes;
	size_t process_count;
	struct table running; /* by run and pid */
	size_t *free_slots;
	size_t free_slot_count, free_slot_capacity, slot_count;
	uint64_t known_processes, known_pools, known_stacks, known_blocks;
	uint64_t from_ns, to_ns, now_ns;
	uint64_t all_bytes;
	bool has_overflowed;
	const char *malloc_word, *free_word;
};

struct replay *replay__new(struct catalog *catalog, const struct filter *filter,
			   struct read_totals *totals)
{
	struct replay *replay = xcalloc(1, sizeof(*replay));

	replay->catalog = catalog;
	replay->filter = filter;
	replay->totals = totals;
	replay->malloc_word = catalog__text(catalog, "MALLOC");
	replay->free_word = catalog__text(catalog, "FREE");
	return replay;
}

static void clear_process(struct process *process)
{
	table__clear(&process->blocks, free);
	table__clear(&process->by_allocation_id, NULL);
	table__clear(&process->used_since_doubt, free);
}

void replay__free(struct replay *replay)
{
	for (size_t i = 0; i < replay->process_count; i++) {
		clear_process(replay->processes[i]);
		free(replay->processes[i]->devices);
		free(replay->processes[i]);
	}
	table__clear(&replay->running, NULL);
	free(replay->processes);
	free(replay->free_slots);
	free(replay->listeners);
	free(replay);
}

void replay__listen(struct replay *replay, struct listener *listener)
{
	replay->listeners = array_grow(replay->listeners, replay->listener_count, sizeof(void *));
	replay->listeners[replay->listener_count++] = listener;
}

void replay__begin(struct replay *replay)
{
	const struct filter *filter = replay->filter;
	struct read_totals *totals = replay->totals;

	replay->from_ns = filter->from.is_set ? moment__ns(&filter->from, totals) : 0;
	replay->to_ns = filter->to.is_set ? moment__ns(&filter->to, totals) : UINT64_MAX;
	totals->start_ns = totals->end_ns =
		replay->from_ns > totals->origin_ns ? replay->from_ns : totals->origin_ns;
}

static bool has_begun(const struct replay *replay)
{
	return replay->now_ns >= replay->from_ns;
}

/* Every sum that a listener makes is part of one made here, so only these need a check. The limit
 * leaves room for a signed difference, and for the two sides of a comparison.
 */
static void add_checked(struct replay *replay, uint64_t *sum, uint64_t value)
{
	replay->has_overflowed |= value > INT64_MAX - *sum;
	*sum += value;
}

/* The listeners hear of a process only once something of it passes the filter. */
static const struct saved_process *announce(struct replay *replay, struct process *process)
{
	if (process->saved.id)
		return &process->saved;
	process->saved.id = ++replay->known_processes;
	if (process->saved.start_ns < replay->from_ns)
		process->saved.start_ns = replay->from_ns;
	NOTIFY(replay, process, &process->saved);
	return &process->saved;
}

/* A stack gets its id at its first use, so that the filter leaves no gaps. */
static const struct saved_stack *announce_stack(struct replay *replay,
						const struct saved_stack *stack)
{
	if (stack && !stack->id) {
		((struct saved_stack *)stack)->id = ++replay->known_stacks;
		NOTIFY(replay, stack, stack);
	}
	return stack;
}

static uint64_t process_key(const struct saved_run *run, pid_t pid)
{
	return run->id << 32 | (uint32_t)pid;
}

static struct process *process_of(struct replay *replay, const struct saved_run *run, pid_t pid)
{
	struct process *process = table__get(&replay->running, process_key(run, pid));

	if (process)
		return process;
	process = xcalloc(1, sizeof(*process));
	process->saved =
		(struct saved_process){ .run = run, .pid = pid, .start_ns = replay->now_ns };
	table__put(&replay->running, process_key(run, pid), process);
	replay->processes = array_grow(replay->processes, replay->process_count, sizeof(void *));
	replay->processes[replay->process_count++] = process;
	return process;
}

static void end_block(struct replay *replay, struct process *process, struct live_block *block,
		      enum block_state state)
{
	table__take(&process->blocks, block->key);
	if (table__get(&process->by_allocation_id, block->allocation_id) == block)
		table__take(&process->by_allocation_id, block->allocation_id);
	if (block->saved.id) {
		NOTIFY(replay, block_ended, &block->saved, state, replay->now_ns);
		if (replay->free_slot_count == replay->free_slot_capacity) {
			replay->free_slot_capacity = 2 * replay->free_slot_capacity + 16;
			replay->free_slots = xreallocarray(
				replay->free_slots, replay->free_slot_capacity, sizeof(size_t));
		}
		replay->free_slots[replay->free_slot_count++] = block->saved.slot;
	}
	free(block);
}

static int compare_age(const void *left, const void *right)
{
	const struct live_block *a = *(struct live_block *const *)left;
	const struct live_block *b = *(struct live_block *const *)right;

	return (a->saved.id > b->saved.id) - (a->saved.id < b->saved.id);
}

/* Of one @type, or of all if that is NULL. */
static void end_blocks(struct replay *replay, struct process *process, const char *type,
		       enum block_state state)
{
	struct live_block **blocks = (struct live_block **)table__values(&process->blocks);
	size_t count = process->blocks.count;

	qsort(blocks, count, sizeof(void *), compare_age);
	for (size_t i = 0; i < count; i++)
		if ((!type || type == blocks[i]->type) &&
		    (state != BLOCK_UNKNOWN || !blocks[i]->is_certain))
			end_block(replay, process, blocks[i], state);
	free(blocks);
	/* Or each of many losses would walk a table that was once large. */
	if (!process->blocks.count)
		table__clear(&process->blocks, NULL);
}

static void end_process(struct replay *replay, struct process *process)
{
	end_blocks(replay, process, NULL, BLOCK_LIVE);
	if (process->saved.id)
		NOTIFY(replay, process_ended, &process->saved, replay->now_ns);
	table__take(&replay->running, process_key(process->saved.run, process->saved.pid));
	clear_process(process);
	process->has_ended = true;
}

void replay__end_run(struct replay *replay, const struct saved_run *run)
{
	for (size_t i = 0; i < replay->process_count; i++) {
		struct process *process = replay->processes[i];

		if (process->saved.run != run || process->has_ended)
			continue;
		/* msMemScope finishes its files as the process exits. */
		process->saved.has_exited = run->is_msmemscope && replay->now_ns < replay->to_ns;
		end_process(replay, process);
	}
}

static bool opens_or_ends(const struct replay *replay, const struct record *record)
{
	return record->event == replay->malloc_word || record->event == replay->free_word;
}

static uint64_t pool_key(const char *type, int device)
{
	return (uintptr_t)type + (uint32_t)device * 0xd6e8feb86659fd93ULL;
}

/* msMemScope's early dumps number no blocks, so all its blocks go by pool and address. */
static uint64_t address_key(const struct record *record, int device)
{
	return record->address ^ pool_key(record->type, device) * 0x9e3779b97f4a7c15ULL;
}

static void note_device(struct process *process, int device)
{
	for (size_t i = 0; i < process->device_count; i++)
		if (process->devices[i] == device)
			return;
	process->devices = array_grow(process->devices, process->device_count, sizeof(device));
	process->devices[process->device_count++] = device;
}

/* Those dumps also give a FREE no device. If several hold its address, each is in doubt. */
static struct live_block *find_on_any_device(struct replay *replay, struct process *process,
					     const struct record *record)
{
	struct live_block *found = NULL;
	size_t count = 0;

	for (size_t i = 0; i < process->device_count; i++) {
		struct live_block *block =
			table__get(&process->blocks, address_key(record, process->devices[i]));

		if (!block)
			continue;
		if (count++)
			end_block(replay, process, found, BLOCK_UNKNOWN);
		found = block;
	}
	if (count < 2)
		return found;
	end_block(replay, process, found, BLOCK_UNKNOWN);
	return NULL;
}

static struct live_block *find_block(struct replay *replay, struct process *process,
				     const struct record *record)
{
	bool by_address = process->saved.run->is_msmemscope;
	uint64_t id = record->number;

	if (by_address && record->event == replay->free_word && record->device == NO_DEVICE &&
	    !record->is_on_host)
		return find_on_any_device(replay, process, record);
	if (by_address && opens_or_ends(replay, record))
		return table__get(&process->blocks, address_key(record, record->device));
	if (record->kind == RECORD_EVENT &&
	    !saved_attrs__number(&record->attrs, "allocation_id", &id))
		return NULL;
	return table__get(by_address ? &process->by_allocation_id : &process->blocks, id);
}

static void describe_block(struct replay *replay, const struct record *record,
			   struct saved_block *block)
{
	const char *owner = saved_attrs__text(&record->attrs, "owner");
	const struct saved_pool *pool =
		catalog__pool(replay->catalog, record->type, record->device);

	if (pool->id > replay->known_pools) {
		replay->known_pools = pool->id;
		NOTIFY(replay, pool, pool);
	}
	block->id = ++replay->known_blocks;
	block->slot = replay->free_slot_count ? replay->free_slots[--replay->free_slot_count] :
						replay->slot_count++;
	block->site = catalog__site(replay->catalog, pool, announce_stack(replay, record->stack),
				    owner && *owner ? catalog__text(replay->catalog, owner) : NULL);
	block->address = record->address;
	block->start_ns = replay->now_ns;
	block->tid = record->tid;
	if (!saved_attrs__number(&record->attrs, "step", &block->step))
		block->step = block->process->step;
	if (!saved_attrs__number(&record->attrs, "weight", &block->bytes) ||
	    block->bytes < block->size)
		block->bytes = block->size;
	block->weight = block->size ? (double)block->bytes / (double)block->size : 1;
	add_checked(replay, &replay->all_bytes, block->bytes);
	replay->totals->is_sampled |= block->bytes != block->size;
}

static struct live_block *open_block(struct replay *replay, struct process *process,
				     const struct record *record)
{
	struct live_block *block = xcalloc(1, sizeof(*block));

	saved_attrs__number(&record->attrs, "size", &block->saved.size);
	saved_attrs__number(&record->attrs, "allocation_id", &block->key);
	if (process->saved.run->is_msmemscope) {
		block->allocation_id = block->key;
		block->key = address_key(record, record->device);
		note_device(process, record->device);
		if (block->allocation_id)
			table__put(&process->by_allocation_id, block->allocation_id, block);
	}
	table__put(&process->blocks, block->key, block);
	block->type = record->type;
	block->is_certain = record->is_certain;
	block->is_filtered_out = !filter__has_pool(replay->filter, record->type, record->device) ||
				 !filter__has_size(replay->filter, block->saved.size);
	if (block->is_filtered_out || !has_begun(replay))
		return block;
	block->saved.process = announce(replay, process);
	describe_block(replay, record, &block->saved);
	NOTIFY(replay, block_opened, &block->saved);
	return block;
}

/* A block that was under way during a loss is in doubt from birth, and leaves `used` as it was. */
static bool is_born_in_doubt(struct process *process, const struct record *record)
{
	uint64_t key = pool_key(record->type, record->device), used, size;
	uint64_t *last = table__get(&process->used_since_doubt, key);
	bool is_unchanged;

	if (!saved_attrs__number(&record->attrs, "used", &used))
		return false;
	if (!last) {
		last = xcalloc(1, sizeof(*last));
		table__put(&process->used_since_doubt, key, last);
	}
	is_unchanged = used == *last;
	*last = used;
	return is_unchanged && saved_attrs__number(&record->attrs, "size", &size) && size;
}

/* msMemScope gives marks and ranges a device, but they are about the whole process. */
static bool passes_filter(const struct replay *replay, const struct record *record)
{
	if (opens_or_ends(replay, record))
		return filter__has_pool(replay->filter, record->type, record->device);
	return record->device == NO_DEVICE || filter__has_device(replay->filter, record->device) ||
	       !strcmp(record->event, "MSTX");
}

static void give_event(struct replay *replay, struct process *process, const struct record *record,
		       const struct live_block *block)
{
	bool is_memory = opens_or_ends(replay, record);
	struct saved_event event;

	if (!has_begun(replay) || (block ? block->is_filtered_out : !passes_filter(replay, record)))
		return;
	event = (struct saved_event){
		.id = ++replay->totals->events,
		.event = record->event,
		.type = record->type,
		.name = record->name,
		.time_ns = replay->now_ns,
		.process = announce(replay, process),
		.tid = record->tid,
		.device = record->device,
		.is_on_host = record->is_on_host || (is_memory && record->device == NO_DEVICE),
		.address = record->address,
		.attrs = record->attrs,
		.block = block && block->saved.id ? &block->saved : NULL,
	};
	event.stack = announce_stack(replay, record->stack);
	if (is_memory && event.block) {
		event.device = event.block->site->pool->device;
		event.is_on_host = event.device == NO_DEVICE;
	}
	NOTIFY(replay, event, &event);
	if (!is_memory)
		NOTIFY(replay, rare_event, &event);
}

static void take_memory_event(struct replay *replay, struct process *process,
			      const struct record *record)
{
	struct live_block *block = find_block(replay, process, record);
	bool is_in_doubt = process->has_doubts && is_born_in_doubt(process, record);

	if (record->event == replay->free_word) {
		give_event(replay, process, record, block);
		if (block)
			end_block(replay, process, block, BLOCK_FREED);
		return;
	}
	/* A later part of a recording repeats what is live, so that it can be read alone. */
	if (block && !process->saved.run->is_msmemscope)
		return;
	if (block)
		end_block(replay, process, block, BLOCK_UNKNOWN);
	block = open_block(replay, process, record);
	give_event(replay, process, record, block);
	if (is_in_doubt)
		end_block(replay, process, block, BLOCK_UNKNOWN);
}

static void take_other_event(struct replay *replay, struct process *process,
			     const struct record *record)
{
	struct step_change change = steps__take(&process->steps, record);

	if (change.ends) {
		process->saved.step = change.ends;
		if (has_begun(replay) && announce(replay, process))
			NOTIFY(replay, step_ended, &process->saved, replay->now_ns);
	}
	give_event(replay, process, record, find_block(replay, process, record));
	if (change.begins) {
		process->saved.step = change.begins;
		if (has_begun(replay) && announce(replay, process))
			NOTIFY(replay, step_began, &process->saved, replay->now_ns);
	}
}

static void take_loss(struct replay *replay, struct process *process, const struct record *record)
{
	struct saved_loss loss = { record->type, record->number, replay->now_ns, NULL,
				   record->casts_doubt };

	if (has_begun(replay)) {
		loss.process = process ? announce(replay, process) : NULL;
		add_checked(replay, &replay->totals->lost, loss.count);
		NOTIFY(replay, loss, &loss);
	}
	if (!process || !loss.casts_doubt)
		return;
	process->has_doubts = true;
	table__clear(&process->used_since_doubt, free);
	end_blocks(replay, process, record->event, BLOCK_UNKNOWN);
}

void replay__gap(struct replay *replay, const struct saved_run *run)
{
	const struct record loss = { .type = catalog__text(replay->catalog, "missing_part"),
				     .number = 1,
				     .casts_doubt = true };

	for (size_t i = 0; i < replay->process_count; i++)
		if (replay->processes[i]->saved.run == run && !replay->processes[i]->has_ended)
			take_loss(replay, replay->processes[i], &loss);
}

static void take_span(struct replay *replay, struct process *process, const struct record *record)
{
	struct saved_span span = { record->name, record->start_ns, record->end_ns,
				   NULL,	 record->tid,	   record->is_sampled };

	if (!span.start_ns || span.end_ns < span.start_ns || span.end_ns < replay->from_ns ||
	    span.start_ns > replay->to_ns)
		return;
	span.process = announce(replay, process);
	NOTIFY(replay, span, &span);
}

static void take_process(struct replay *replay, struct process *process,
			 const struct record *record)
{
	if (record->name)
		process->saved.comm = catalog__text(replay->catalog, record->name);
	if (record->type)
		process->saved.container_id = record->type;
	if (record->pod_uid)
		process->saved.pod_uid = record->pod_uid;
	if (has_begun(replay))
		announce(replay, process);
	process->saved.has_exited = record->has_exited;
	if (record->has_exited)
		end_process(replay, process);
}

static void take(struct replay *replay, struct process *process, const struct record *record)
{
	struct live_block *block;

	switch (record->kind) {
	case RECORD_EVENT:
		if (opens_or_ends(replay, record))
			take_memory_event(replay, process, record);
		else
			take_other_event(replay, process, record);
		break;
	case RECORD_BLOCK_END:
		block = find_block(replay, process, record);
		if (block)
			end_block(replay, process, block, record->state);
		break;
	case RECORD_PROCESS:
		take_process(replay, process, record);
		break;
	case RECORD_LOSS:
		take_loss(replay, process, record);
		break;
	default:
		take_span(replay, process, record);
	}
}

enum replay_outcome replay__record(struct replay *replay, const struct saved_run *run,
				   const struct record *record)
{
	if (record->time_ns > replay->now_ns)
		replay->now_ns = record->time_ns < replay->to_ns ? record->time_ns : replay->to_ns;
	if (replay->now_ns > replay->totals->end_ns)
		replay->totals->end_ns = replay->now_ns;
	if (record->time_ns > replay->to_ns)
		return REPLAY_PAST_END;
	if (record->kind == RECORD_LOSS && !record->pid)
		take_loss(replay, NULL, record);
	else if (record->kind > RECORD_TIME && filter__has_pid(replay->filter, record->pid))
		take(replay, process_of(replay, run, record->pid), record);
	return replay->has_overflowed ? REPLAY_OVERFLOWED : REPLAY_TAKEN;
}
