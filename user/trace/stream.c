#include "trace/stream.h"

#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

#define NOTIFY(stream, callback, ...)                                                  \
	do {                                                                           \
		for (struct listener *to_ = (stream)->listeners; to_; to_ = to_->next) \
			if (to_->callback)                                             \
				to_->callback(to_, __VA_ARGS__);                       \
	} while (0)

void stream__listen(struct stream *stream, struct listener *listener)
{
	struct listener **link = &stream->listeners;

	while (*link)
		link = &(*link)->next;
	listener->next = NULL;
	*link = listener;
}

void stream__unlisten(struct stream *stream, struct listener *listener)
{
	for (struct listener **link = &stream->listeners; *link; link = &(*link)->next) {
		if (*link == listener) {
			*link = listener->next;
			return;
		}
	}
}

void stream__clear(struct stream *stream)
{
	for (size_t i = 0; i < stream->process_count; i++)
		process__free(stream->processes[i]);
	free(stream->processes);
	keyed__clear(&stream->departed);
	keyed__clear(&stream->pools);
	catalog__clear(&stream->catalog);
}

void stream__add_process(struct stream *stream, struct process *process)
{
	process->id = ++stream->last_process_id;
	stream->processes = array_grow(stream->processes, stream->process_count, sizeof(void *));
	stream->processes[stream->process_count++] = process;
}

void stream__note_process(struct stream *stream, struct process *process,
			  const struct process_note *note)
{
	process__take_note(process, note);
	if (process->id)
		NOTIFY(stream, process_noted, process, note);
}

void stream__end_process(struct stream *stream, struct process *process)
{
	size_t at = 0;

	process->end_ns = stream->now_ns;
	process->visit_blocks = NULL;
	NOTIFY(stream, process_ended, process);
	if (stream->keeps_history)
		return;
	origins__add_unfreed(&stream->departed, &process->origins);
	while (stream->processes[at] != process)
		at++;
	memmove(&stream->processes[at], &stream->processes[at + 1],
		(--stream->process_count - at) * sizeof(void *));
	process__free(process);
}

struct pool *stream__pool(struct stream *stream, const struct type *type, int device)
{
	struct pool *pool =
		keyed__at(&stream->pools, (uintptr_t)type, (uint64_t)device, 0, sizeof(*pool));

	if (!pool->id)
		*pool = (struct pool){ stream->pools.count, type, .device = device };
	return pool;
}

struct holding *stream__holding(struct stream *stream, struct process *process,
				const struct type *type, int device)
{
	struct holding *holding = keyed__at(&process->holdings, (uintptr_t)type, (uint64_t)device,
					    0, sizeof(*holding));

	if (!holding->pool)
		holding->pool = stream__pool(stream, type, device);
	return holding;
}

struct origin *stream__origin(struct stream *stream, struct process *process,
			      struct holding *holding, const struct stack *stack, const char *owner)
{
	struct origin *origin;

	if (stack && !stack->native_count && !stack->python_count && !stack->truncated)
		stack = NULL;
	owner = stream->keeps_history && owner && *owner ? catalog__text(&stream->catalog, owner) :
							   NULL;
	origin = keyed__at(&process->origins, (uintptr_t)holding, (uintptr_t)stack,
			   (uintptr_t)owner, sizeof(*origin));
	if (!origin->id)
		*origin = (struct origin){ ++stream->last_origin_id,
					   process,
					   holding->pool,
					   holding,
					   stack,
					   .owner = owner };
	return origin;
}

/* An origin saves what it held at its pool's peak only when it first changes after that peak. */
struct tally origin__at_peak(const struct origin *origin)
{
	return origin->pool_peak_count == origin->pool->sums.peak_count ? origin->at_pool_peak :
									  origin->sums.held;
}

static void before_change(struct origin *origin)
{
	origin->at_pool_peak = origin__at_peak(origin);
	origin->pool_peak_count = origin->pool->sums.peak_count;
}

void stream__open_block(struct stream *stream, struct block *block)
{
	struct origin *origin = block->origin;

	block->id = ++stream->last_block_id;
	block->start_ns = stream->now_ns;
	stream->is_sampled |= block__bytes(block) != block->size;
	before_change(origin);
	sums__open(&origin->sums, block);
	sums__open(&origin->holding->sums, block);
	sums__open(&origin->pool->sums, block);
	NOTIFY(stream, block_opened, block);
}

void stream__end_block(struct stream *stream, const struct block *block, enum block_state state)
{
	struct origin *origin = block->origin;

	before_change(origin);
	sums__end(&origin->sums, block, state);
	sums__end(&origin->holding->sums, block, state);
	sums__end(&origin->pool->sums, block, state);
	NOTIFY(stream, block_ended, block, state, stream->now_ns);
}

void stream__close_block(struct stream *stream, const struct block *block, enum block_state state,
			 uint64_t end_ns)
{
	NOTIFY(stream, block_closed, block, state, end_ns);
}

void stream__event(struct stream *stream, struct event *event, bool is_shown)
{
	struct process *process = event->process;
	bool is_rare = !opens_or_ends(event->kind);
	struct step_change change = { 0 };

	event->time_ns = stream->now_ns;
	if (is_rare)
		change = steps__take(&process->steps, event);
	else if (event->block)
		event->device = event->block->origin->pool->device;
	event->is_on_host |= !is_rare && event->device == NO_DEVICE;
	process->step = change.ends ?: process->step;
	if (change.ends && process->id)
		NOTIFY(stream, step_ended, process, stream->now_ns);
	if (is_shown) {
		stream->events++;
		NOTIFY(stream, event, event);
	}
	if (is_shown && is_rare)
		NOTIFY(stream, rare_event, event);
	process->step = change.begins ?: process->step;
	if (change.begins && process->id)
		NOTIFY(stream, step_began, process, stream->now_ns);
}

void stream__loss(struct stream *stream, struct process *process, struct loss loss)
{
	bool is_of_stacks = !strcmp(loss.cause, "stack_overflow");
	bool is_of_blocks = !is_of_stacks && strcmp(loss.cause, "python_trace") != 0 &&
			    strcmp(loss.cause, "too_many_queues") != 0;

	loss.is_of_stacks = is_of_stacks;
	loss.process = process;
	loss.time_ns = stream->now_ns;
	*(is_of_stacks ? &stream->short_stacks : &stream->lost) += loss.count;
	if (is_of_blocks)
		*(process ? &process->lost : &stream->lost_by_all) += loss.count;
	stream->has_doubts |= loss.casts_doubt;
	NOTIFY(stream, loss, &loss);
}

void stream__span(struct stream *stream, const struct span *span)
{
	NOTIFY(stream, span, span);
}

void stream__reading(struct stream *stream, struct reading reading)
{
	const struct attr_list *attrs = &reading.attrs;

	/* One without probes has no line of its own. */
	if (reading.kind == READING_INSPECTION)
		process__take_note(
			reading.process,
			&(struct process_note){ .comm = attr_list__text(attrs, "comm"),
						.cgroup = attr_list__text(attrs, "cgroup"),
						.container_id =
							attr_list__text(attrs, "container_id") });
	reading.process->has_exited |= reading.kind == READING_EXIT;
	reading.time_ns = stream->now_ns;
	stream->readings++;
	NOTIFY(stream, reading, &reading);
}

int compare_pools(const struct pool *a, const struct pool *b)
{
	return ORDER((unsigned int)a->device, (unsigned int)b->device) ?:
		       strcmp(a->type->name, b->type->name);
}

static int compare_listed_pools(const void *left, const void *right)
{
	return compare_pools(*(void *const *)left, *(void *const *)right);
}

const struct pool **stream__sorted_pools(const struct stream *stream, size_t *count)
{
	const struct pool **sorted = xcalloc(stream->pools.count, sizeof(void *));

	*count = 0;
	for_each_item(const struct pool, pool, &stream->pools)
		if (pool->sums.allocated.samples)
			sorted[(*count)++] = pool;
	qsort(sorted, *count, sizeof(void *), compare_listed_pools);
	return sorted;
}

uint64_t stream__lost_in(const struct stream *stream, const struct pool *pool)
{
	uint64_t lost = stream->lost_by_all;

	/* Of a pool that only reports its totals, it is not known who uses it. */
	if (!stream->lost || !pool->sums.allocated.samples)
		return stream->lost;
	for_each_process(process, stream)
		for_each_item(const struct holding, holding, &process->holdings)
			if (holding->pool == pool && holding->sums.allocated.samples)
				lost += process->lost;
	return lost;
}
