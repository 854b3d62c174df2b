#include "agent/node.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "model/ledger.h"
#include "util/clock.h"

/* A curve forgets its older half when it gets this long, so growth is over 10 to 20 minutes. */
#define GROWTH_WINDOW_NS (1200 * NS_PER_SECOND)

static struct node_process *process_of(const struct node *node, const struct process *process)
{
	return table__get(&node->processes, (uint64_t)process->pid);
}

static struct node_pool *find_pool(struct node *node, struct node_process *process,
				   const struct type *type, int device)
{
	struct node_pool *pool = process->pools;

	for (; pool < process->pools + process->pool_count; pool++)
		if (pool->device == device && pool->type == type)
			return pool;
	if (process->pool_count == NODE_MAX_POOLS) {
		node->shed[SHED_SERIES]++;
		return NULL;
	}
	process->pool_count++;
	/* A counter that starts at 1 hides its first step from rate(). */
	*pool = (struct node_pool){ type, device,
				    .known = type ? (1U << FIGURE_ALLOCATED) - 1 : 0 };
	return pool;
}

static void on_opened(struct listener *listener, const struct block *block)
{
	struct node *node = (struct node *)listener;
	const struct origin *origin = block->origin;
	struct node_process *process = process_of(node, origin->process);
	struct node_pool *pool;

	if (!process)
		return;
	process->blocks++;
	pool = find_pool(node, process, origin->pool->type, origin->pool->device);
	if (pool)
		pool->holding = origin->holding;
}

static void on_closed(struct listener *listener, const struct block *block, enum block_state state,
		      uint64_t end_ns)
{
	struct node_process *process = process_of((struct node *)listener, block->origin->process);

	(void)state, (void)end_ns;
	if (process && process->blocks)
		process->blocks--;
}

static void copy_figure(struct node_pool *pool, enum figure figure, const struct event *event,
			const char *key)
{
	const struct attr *attr = attr_list__find(&event->attrs, key);
	bool is_known = attr && attr->type != ATTR_NULL;

	pool->known = (pool->known & ~(1U << figure)) | (uint32_t)is_known << figure;
	if (is_known)
		pool->figures[figure] = attr->as_signed;
}

/* A figure that is not read again ends its series, so that none goes stale. */
static void forget_snapshot(struct node_process *process)
{
	for (size_t i = 0; i < process->pool_count; i++)
		process->pools[i].known &= (1U << FIGURE_ALLOCATED) - 1;
}

static void copy_device_use(struct node_pool *pool, const struct event *event)
{
	uint64_t total, unused;

	if (!attr_list__number(&event->attrs, "total", &total) ||
	    !attr_list__number(&event->attrs, "free", &unused) || unused > total)
		return;
	pool->known |= 1U << FIGURE_DEVICE_USED;
	pool->figures[FIGURE_DEVICE_USED] = (int64_t)(total - unused);
}

static void count_snapshot(struct node *node, struct node_process *process,
			   const struct event *event)
{
	const char *name = attr_list__text(&event->attrs, "pool");
	const struct type *type = name ? catalog__type(&node->stream->catalog, name) : NULL;
	int device = event->device;
	struct node_pool *pool;

	/* The line for the whole process comes first. A total there is that of an unknown device.
	 */
	if (!type && device == NO_DEVICE) {
		forget_snapshot(process);
		if (!attr_list__find(&event->attrs, "total"))
			return;
		device = UNKNOWN_DEVICE;
	}
	pool = find_pool(node, process, type, device);
	if (pool && type) {
		pool->is_own_count =
			!strcmp(attr_list__text(&event->attrs, "basis") ?: "", "allocator");
		copy_figure(pool, FIGURE_ALLOCATED, event, "allocated");
		copy_figure(pool, FIGURE_RESERVED, event, "reserved");
	} else if (pool) {
		copy_figure(pool, FIGURE_DRIVER, event, "driver_total");
		copy_figure(pool, FIGURE_UNEXPLAINED, event, "unexplained");
		copy_figure(pool, FIGURE_DEVICE_TOTAL, event, "total");
		copy_device_use(pool, event);
	}
}

static void count_latency(struct node *node, struct node_process *process,
			  const struct event *event)
{
	const struct attr *duration = attr_list__find(&event->attrs, "duration_ns");
	struct node_stage *stage = process->stages, *end = stage + process->stage_count;
	uint64_t bound = FIRST_LATENCY_BOUND_NS;
	size_t bucket = 0;

	if (!duration || !event->name)
		return;
	while (stage < end && strcmp(stage->name, event->name) != 0)
		stage++;
	if (stage == process->stages + NODE_MAX_STAGES) {
		node->shed[SHED_SERIES]++;
		return;
	}
	if (stage == end) {
		stage->name = catalog__text(&node->stream->catalog, event->name);
		process->stage_count++;
	}
	for (; bucket < STAGE_BUCKETS && duration->as_unsigned > bound; bucket++)
		bound *= 10;
	if (bucket < STAGE_BUCKETS)
		stage->buckets[bucket]++;
	stage->count++;
	stage->total_ns += duration->as_unsigned;
}

static void on_event(struct listener *listener, const struct event *event)
{
	struct node *node = (struct node *)listener;
	struct node_process *process = process_of(node, event->process);
	struct node_pool *pool;
	uint64_t suppressed = 0;

	node->events++;
	if (event->type == TYPE(OOM_TRIGGER)) {
		attr_list__number(&event->attrs, "suppressed", &suppressed);
		node->ooms += 1 + suppressed;
	}
	if (!process)
		return;
	if (event->type == TYPE(OOM_TRIGGER))
		process->ooms += 1 + suppressed;
	else if (event->kind == EVENT_SNAPSHOT)
		count_snapshot(node, process, event);
	else if (event->kind == EVENT_QUEUE)
		count_latency(node, process, event);
	else if (event->kind == EVENT_MALLOC_FAILED &&
		 (pool = find_pool(node, process, event->type, event->device)))
		pool->figures[FIGURE_FAILURES]++;
}

static void read_figure(struct node_pool *pool, enum figure figure, const struct reading *reading,
			const char *key)
{
	uint64_t value;

	pool->read &= ~(1U << figure);
	if (!attr_list__number(&reading->attrs, key, &value))
		return;
	pool->read |= 1U << figure;
	pool->figures[figure] = (int64_t)value;
}

static void on_reading(struct listener *listener, const struct reading *reading)
{
	struct node *node = (struct node *)listener;
	struct node_process *process = process_of(node, reading->process);
	bool is_host = reading->device == NO_DEVICE;
	struct node_pool *pool;

	if (process && reading->kind == READING_INSPECTION)
		process->inspections++;
	if (process && reading->kind == READING_SURVIVORS)
		*(struct surviving *)keyed__at(&process->survivors, (uintptr_t)reading->type,
					       (uint64_t)reading->device, (uintptr_t)reading->stack,
					       sizeof(struct surviving)) =
			(struct surviving){ reading__number(reading, "bytes"),
					    reading__number(reading, "blocks") };
	if (!process || reading->kind != READING_TOTAL)
		return;
	pool = find_pool(node, process, NULL, reading->device);
	if (!pool)
		return;
	read_figure(pool, is_host ? FIGURE_RESIDENT : FIGURE_DEVICE, reading, "bytes");
	read_figure(pool, is_host ? FIGURE_CGROUP_USED : FIGURE_DEVICE_USED, reading, "used");
	read_figure(pool, is_host ? FIGURE_CGROUP_LIMIT : FIGURE_DEVICE_TOTAL, reading, "limit");
}

struct surviving node__surviving(const struct node *node, const struct origin *origin)
{
	const struct node_process *process = process_of(node, origin->process);
	const struct surviving *found =
		process ? keyed__find(&process->survivors, (uintptr_t)origin->pool->type,
				      (uint64_t)origin->pool->device, (uintptr_t)origin->stack) :
			  NULL;

	return found ? *found : (struct surviving){ 0 };
}

static void count_loss(struct node *node, const char *cause, uint64_t count)
{
	size_t at = 0;

	while (at < node->loss_count && strcmp(node->losses[at].cause, cause) != 0)
		at++;
	if (at == node->loss_count && at < NODE_MAX_CAUSES)
		node->losses[node->loss_count++].cause = cause;
	if (at < NODE_MAX_CAUSES)
		node->losses[at].count += count;
}

static void on_loss(struct listener *listener, const struct loss *loss)
{
	count_loss((struct node *)listener, loss->cause, loss->count);
}

static void on_noted(struct listener *listener, const struct process *process,
		     const struct process_note *note)
{
	struct node_process *known = table__make(&((struct node *)listener)->processes,
						 (uint64_t)process->pid, sizeof(*known));

	known->process = process;
	known->has_probes = !note->exited;
}

static void free_process(void *value)
{
	struct node_process *process = value;

	if (process)
		keyed__clear(&process->survivors);
	free(process);
}

static void on_ended(struct listener *listener, const struct process *process)
{
	free_process(table__take(&((struct node *)listener)->processes, (uint64_t)process->pid));
}

void node__follow(struct node *node, struct stream *stream)
{
	node->listener = (struct listener){ .process_noted = on_noted,
					    .event = on_event,
					    .block_opened = on_opened,
					    .block_closed = on_closed,
					    .loss = on_loss,
					    .reading = on_reading,
					    .process_ended = on_ended };
	node->stream = stream;
	stream__listen(stream, &node->listener);
	node->suspects = suspects__new(stream);
	suspects__bound(node->suspects, GROWTH_WINDOW_NS, NODE_MAX_STACKS);
	/* Present from the start, so that rate() sees the first overflow. */
	count_loss(node, "ring_full", 0);
}

void node__unfollow(struct node *node)
{
	stream__unlisten(node->stream, &node->listener);
	suspects__free(node->suspects);
	table__clear(&node->processes, free_process);
}

static void refresh_pools(struct node_process *process)
{
	for (struct node_pool *pool = process->pools; pool < process->pools + process->pool_count;
	     pool++) {
		/* After an exec, no reading of a device comes to replace the last. */
		if (!process->has_probes && pool->device != NO_DEVICE)
			pool->read = 0;
		if (!pool->holding)
			continue;
		pool->figures[FIGURE_LIVE] =
			(int64_t)(pool->holding->sums.held.bytes +
				  holding__surviving_bytes(pool->holding, process->process));
		pool->figures[FIGURE_PEAK] =
			MAX(MAX(pool->figures[FIGURE_PEAK], pool->figures[FIGURE_LIVE]),
			    (int64_t)pool->holding->sums.peak.bytes);
		pool->figures[FIGURE_DOUBTED] = (int64_t)pool->holding->sums.unknown.bytes;
	}
}

void node__refresh(struct node *node, const struct process_stats *stats, size_t count)
{
	struct node_process *process;
	size_t cursor = 0;

	node->shed[SHED_STACK] = suspects__growth(node->suspects)->blocks_left_out;
	while ((process = table__next(&node->processes, &cursor)))
		process->has_probes = false;
	for (size_t i = 0; i < count; i++) {
		process = table__get(&node->processes, (uint64_t)stats[i].pid);
		if (process) {
			process->stats = stats[i];
			process->has_probes = true;
		}
	}
	for (cursor = 0; (process = table__next(&node->processes, &cursor));) {
		refresh_pools(process);
		if (!process->has_probes)
			forget_snapshot(process);
	}
}
