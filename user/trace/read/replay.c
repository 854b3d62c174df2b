#include "trace/read/replay.h"

#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

/* What the input says of one process's share of a pool, before any filter. */
struct account {
	const struct type *type;
	int device;
	uint64_t used;
};

struct open_block {
	struct block block; /* its id is 0 if the stream knows nothing of it */
	struct account *account;
	uint64_t key;
	uint64_t allocation_id; /* of a row of msMemScope's; 0 if it has none */
	bool is_filtered_out;	/* and so are the events about it */
	bool is_certain;
};

struct running {
	struct process *process; /* added to the stream once something of it passes the filter */
	struct table blocks;
	struct table by_allocation_id; /* for msMemScope, whose blocks go by address */
	struct keyed accounts;
	uint64_t launches;
};

struct replay {
	struct stream *stream;
	const struct filter *filter;
	struct table running; /* by run and pid */
	struct keyed kinds;   /* by the bytes that a sample stands for */
	uint64_t from_ns, to_ns;
	uint64_t all_bytes, all_lost;
	bool has_overflowed;
};

struct replay *replay__new(struct stream *stream, const struct filter *filter)
{
	struct replay *replay = xcalloc(1, sizeof(*replay));

	replay->stream = stream;
	replay->filter = filter;
	replay->from_ns = filter->from.is_set ? moment__ns(&filter->from, stream) : 0;
	replay->to_ns = filter->to.is_set ? moment__ns(&filter->to, stream) : UINT64_MAX;
	stream->start_ns =
		replay->from_ns > stream->origin_ns ? replay->from_ns : stream->origin_ns;
	return replay;
}

static void free_running(void *value)
{
	struct running *running = value;

	running->process->visit_blocks = NULL;
	if (!running->process->id)
		process__free(running->process);
	table__clear(&running->blocks, free);
	table__clear(&running->by_allocation_id, NULL);
	keyed__clear(&running->accounts);
	free(running);
}

void replay__free(struct replay *replay)
{
	if (!replay)
		return;
	table__clear(&replay->running, free_running);
	keyed__clear(&replay->kinds);
	free(replay);
}

static bool has_begun(const struct replay *replay)
{
	return replay->stream->now_ns >= replay->from_ns;
}

/* Every sum that is made later is part of one made here, so only these need a check. The limit
 * leaves room for a signed difference, and for the two sides of a comparison.
 */
static void add_checked(struct replay *replay, uint64_t *sum, uint64_t value)
{
	replay->has_overflowed |= value > INT64_MAX - *sum;
	*sum += value;
}

static struct process *shown(struct replay *replay, struct running *running)
{
	struct process *process = running->process;

	if (process->id)
		return process;
	if (process->start_ns < replay->from_ns)
		process->start_ns = replay->from_ns;
	stream__add_process(replay->stream, process);
	return process;
}

static void visit_blocks(void *source, void (*visit)(void *, const struct block *), void *context)
{
	const struct running *running = source;
	const struct open_block *open;
	size_t cursor = 0;

	while ((open = table__next(&running->blocks, &cursor)))
		if (open->block.id)
			visit(context, &open->block);
}

static uint64_t process_key(const struct run *run, pid_t pid)
{
	return run->id << 32 | (uint32_t)pid;
}

static struct running *running_of(struct replay *replay, const struct run *run, pid_t pid)
{
	struct running *running =
		table__make(&replay->running, process_key(run, pid), sizeof(*running));

	if (!running->process) {
		running->process = process__new(run, pid, replay->stream->now_ns);
		running->process->visit_blocks = visit_blocks;
		running->process->source = running;
	}
	return running;
}

static void end_block(struct replay *replay, struct running *running, struct open_block *open,
		      enum block_state state)
{
	table__take(&running->blocks, open->key);
	if (table__get(&running->by_allocation_id, open->allocation_id) == open)
		table__take(&running->by_allocation_id, open->allocation_id);
	open->account->used -= block__bytes(&open->block);
	if (open->block.id)
		stream__end_block(replay->stream, &open->block, state);
	free(open);
}

static int compare_age(const void *left, const void *right)
{
	return ORDER((*(struct open_block *const *)left)->block.id,
		     (*(struct open_block *const *)right)->block.id);
}

/* Of one @type, or of all if that is NULL. */
static void end_blocks(struct replay *replay, struct running *running, const struct type *type,
		       enum block_state state)
{
	void **blocks = table__values(&running->blocks);
	size_t count = running->blocks.count;

	qsort(blocks, count, sizeof(void *), compare_age);
	for_each_in(struct open_block, open, blocks, count)
		if ((!type || type == open->account->type) &&
		    (state != BLOCK_UNKNOWN || !open->is_certain))
			end_block(replay, running, open, state);
	free(blocks);
	/* Or each of many losses would walk a table that was once large. */
	if (!running->blocks.count)
		table__clear(&running->blocks, NULL);
}

static void end_process(struct replay *replay, struct running *running, enum block_state state)
{
	struct process *process = running->process;

	end_blocks(replay, running, NULL, state);
	if (process->id)
		stream__end_process(replay->stream, process);
	free_running(table__take(&replay->running, process_key(process->run, process->pid)));
}

static int compare_running(const void *left, const void *right)
{
	const struct process *a = (*(struct running *const *)left)->process;
	const struct process *b = (*(struct running *const *)right)->process;

	return ORDER(a->start_ns, b->start_ns) ?: ORDER(a->pid, b->pid);
}

static void for_each_of_run(struct replay *replay, const struct run *run,
			    void (*act)(struct replay *, struct running *))
{
	void **all = table__values(&replay->running);
	size_t count = replay->running.count;

	qsort(all, count, sizeof(void *), compare_running);
	for_each_in(struct running, running, all, count)
		if (running->process->run == run)
			act(replay, running);
	free(all);
}

static void end_with_run(struct replay *replay, struct running *running)
{
	/* msMemScope finishes its files as the process exits. */
	running->process->has_exited =
		running->process->run->is_msmemscope && replay->stream->now_ns < replay->to_ns;
	end_process(replay, running, BLOCK_LIVE);
}

void replay__end_run(struct replay *replay, const struct run *run)
{
	for_each_of_run(replay, run, end_with_run);
}

/* msMemScope's early dumps number no blocks, so all its blocks go by pool and address. */
static uint64_t address_key(const struct event *event, int device)
{
	return event->address ^
	       ((uintptr_t)event->type + (uint32_t)device * 0xd6e8feb86659fd93ULL) *
		       0x9e3779b97f4a7c15ULL;
}

/* Those dumps also give a FREE no device. If several hold its address, each is in doubt. */
static struct open_block *find_on_any_device(struct replay *replay, struct running *running,
					     const struct event *event)
{
	struct open_block *found = NULL;
	size_t count = 0;

	for_each_item(const struct account, account, &running->accounts) {
		struct open_block *open =
			table__get(&running->blocks, address_key(event, account->device));

		if (!open || account->type != event->type)
			continue;
		if (count++)
			end_block(replay, running, found, BLOCK_UNKNOWN);
		found = open;
	}
	if (count < 2)
		return found;
	end_block(replay, running, found, BLOCK_UNKNOWN);
	return NULL;
}

static struct open_block *find_block(struct replay *replay, struct running *running,
				     const struct item *item)
{
	const struct event *event = &item->event;
	bool by_address = running->process->run->is_msmemscope;
	uint64_t id = item->number;

	if (by_address && event->kind == EVENT_FREE && event->device == NO_DEVICE &&
	    !event->is_on_host)
		return find_on_any_device(replay, running, event);
	if (by_address && opens_or_ends(event->kind))
		return table__get(&running->blocks, address_key(event, event->device));
	if (item->kind == ITEM_EVENT && !attr_list__number(&event->attrs, "allocation_id", &id))
		return NULL;
	return table__get(by_address ? &running->by_allocation_id : &running->blocks, id);
}

static void show_block(struct replay *replay, struct running *running, const struct event *event,
		       struct block *block)
{
	struct process *process = shown(replay, running);
	uint64_t step = process->step;

	attr_list__number(&event->attrs, "step", &step);
	block->step = step < MAX_STEP ? step : MAX_STEP;
	block->address = event->address;
	block->tid = event->tid;
	block->kernel_index = running->launches;
	block->is_restated = event->name && !strcmp(event->name, RESTATED);
	block->origin =
		stream__origin(replay->stream, process,
			       stream__holding(replay->stream, process, event->type, event->device),
			       event->stack, attr_list__text(&event->attrs, "owner"));
	add_checked(replay, &replay->all_bytes, block__bytes(block));
	stream__open_block(replay->stream, block);
}

static const struct block_kind *kind_of(struct replay *replay, const struct event *event,
					uint64_t size)
{
	static const struct block_kind exact;
	struct block_kind *kind;
	uint64_t bytes;

	if (!attr_list__number(&event->attrs, "weight", &bytes) || !size)
		return &exact;
	/* One that is too large to be left out is exact, but its allocator was still sampled. */
	bytes = bytes > size ? bytes : 1;
	kind = keyed__at(&replay->kinds, bytes, 0, 0, sizeof(*kind));
	kind->sample_bytes = bytes;
	return kind;
}

/* `used` is what the pool holds after the event, and the tracer leaves out of it a block that is in
 * doubt from its start. So for such a block alone, it is what the pool held before.
 */
static bool begins_in_doubt(const struct open_block *open, const struct item *item)
{
	uint64_t used;

	return open->block.size && attr_list__number(&item->event.attrs, "used", &used) &&
	       used == open->account->used;
}

static struct open_block *open_block(struct replay *replay, struct running *running,
				     const struct item *item)
{
	const struct event *event = &item->event;
	struct open_block *open = xcalloc(1, sizeof(*open));
	struct block *block = &open->block;

	attr_list__number(&event->attrs, "size", &block->size);
	attr_list__number(&event->attrs, "allocation_id", &open->key);
	block->kind = kind_of(replay, event, block->size);
	open->account = keyed__at(&running->accounts, (uintptr_t)event->type,
				  (uint64_t)event->device, 0, sizeof(*open->account));
	open->account->type = event->type;
	open->account->device = event->device;
	if (running->process->run->is_msmemscope) {
		open->allocation_id = open->key;
		open->key = address_key(event, event->device);
		if (open->allocation_id)
			table__put(&running->by_allocation_id, open->allocation_id, open);
	} else {
		block->began_in_doubt = begins_in_doubt(open, item);
	}
	open->account->used += block__bytes(block);
	table__put(&running->blocks, open->key, open);
	open->is_certain = item->is_certain;
	open->is_filtered_out = !filter__has_pool(replay->filter, event->type, event->device) ||
				!filter__has_size(replay->filter, block->size);
	if (!open->is_filtered_out && has_begun(replay))
		show_block(replay, running, event, block);
	return open;
}

/* msMemScope gives marks, ranges and steps a device, but they are about the whole process. */
static bool passes_filter(const struct replay *replay, const struct event *event)
{
	if (opens_or_ends(event->kind))
		return filter__has_pool(replay->filter, event->type, event->device);
	return event->device == NO_DEVICE || filter__has_device(replay->filter, event->device) ||
	       event->kind == EVENT_MSTX || event->type == TYPE(STEP);
}

static void give_event(struct replay *replay, struct running *running, struct event event,
		       const struct open_block *open)
{
	bool is_shown = has_begun(replay) &&
			(open ? !open->is_filtered_out : passes_filter(replay, &event));

	event.process = is_shown ? shown(replay, running) : running->process;
	event.block = open && open->block.id ? &open->block : NULL;
	running->launches += is_shown && event.type == TYPE(KERNEL_LAUNCH);
	stream__event(replay->stream, &event, is_shown);
}

static void take_event(struct replay *replay, struct running *running, const struct item *item)
{
	struct open_block *open = find_block(replay, running, item);

	if (item->event.kind == EVENT_MALLOC) {
		/* A later part of a recording repeats what is live, so that it can be read alone.
		 */
		if (open && !running->process->run->is_msmemscope)
			return;
		if (open)
			end_block(replay, running, open, BLOCK_UNKNOWN);
		open = open_block(replay, running, item);
	}
	give_event(replay, running, item->event, open);
	if (open && item->event.kind == EVENT_FREE)
		end_block(replay, running, open, BLOCK_FREED);
	else if (open && open->block.began_in_doubt)
		end_block(replay, running, open, BLOCK_UNKNOWN);
}

/* @running may be NULL. */
static void take_loss(struct replay *replay, struct running *running, struct loss loss)
{
	if (has_begun(replay)) {
		add_checked(replay, &replay->all_lost, loss.count);
		stream__loss(replay->stream, running ? shown(replay, running) : NULL, loss);
	}
	if (running && loss.casts_doubt)
		end_blocks(replay, running, loss.type, BLOCK_UNKNOWN);
}

static void miss_part(struct replay *replay, struct running *running)
{
	take_loss(replay, running, (struct loss){ "missing_part", 1, .casts_doubt = true });
}

void replay__gap(struct replay *replay, const struct run *run)
{
	for_each_of_run(replay, run, miss_part);
}

static void take_span(struct replay *replay, struct running *running, const struct item *item)
{
	if (item->start_ns && item->end_ns >= item->start_ns && item->end_ns >= replay->from_ns &&
	    item->start_ns <= replay->to_ns)
		stream__span(replay->stream, &(struct span){ item->event.name, item->start_ns,
							     item->end_ns, shown(replay, running),
							     item->event.tid, item->is_sampled });
}

/* A reading of no type and no device is about the whole process. */
static void take_reading(struct replay *replay, struct running *running, const struct item *item)
{
	const struct event *about = &item->event;
	bool passes = about->type ? filter__has_pool(replay->filter, about->type, about->device) :
				    about->device == NO_DEVICE ||
					    filter__has_device(replay->filter, about->device);

	if (passes && has_begun(replay))
		stream__reading(replay->stream,
				(struct reading){ item->number, shown(replay, running), about->type,
						  about->device, about->stack,
						  .attrs = about->attrs });
	if (item->has_exited)
		end_process(replay, running, BLOCK_LEFT);
}

static void take_process(struct replay *replay, struct running *running, const struct item *item)
{
	const struct process_note note = { item->has_exited, item->event.time_ns, item->event.name,
					   item->cgroup, .container_id = item->container_id };

	stream__note_process(replay->stream,
			     has_begun(replay) ? shown(replay, running) : running->process, &note);
	if (item->has_exited)
		end_process(replay, running, BLOCK_LEFT);
}

/* @running is NULL only for a loss. */
static void take(struct replay *replay, struct running *running, const struct item *item)
{
	struct open_block *open;

	if (item->kind == ITEM_LOSS)
		take_loss(replay, running,
			  (struct loss){ item->cause, item->number, item->casts_doubt,
					 .type = item->event.type });
	else if (item->kind == ITEM_EVENT)
		take_event(replay, running, item);
	else if (item->kind == ITEM_PROCESS)
		take_process(replay, running, item);
	else if (item->kind == ITEM_READING)
		take_reading(replay, running, item);
	else if (item->kind == ITEM_SPAN)
		take_span(replay, running, item);
	else if ((open = find_block(replay, running, item)))
		end_block(replay, running, open, item->state);
}

enum replay_outcome replay__item(struct replay *replay, const struct run *run,
				 const struct item *item)
{
	uint64_t time_ns = item->event.time_ns;

	stream__advance(replay->stream, time_ns < replay->to_ns ? time_ns : replay->to_ns);
	if (time_ns > replay->to_ns)
		return REPLAY_PAST_END;
	if (item->kind == ITEM_LOSS && !item->pid)
		take(replay, NULL, item);
	else if (item->kind > ITEM_TIME && filter__has_pid(replay->filter, item->pid))
		take(replay, running_of(replay, run, item->pid), item);
	return replay->has_overflowed ? REPLAY_OVERFLOWED : REPLAY_TAKEN;
}
