#include "fleet/census.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model/device.h"
#include "util/hash.h"
#include "util/mem.h"

static struct census *of_sink(struct sink *sink)
{
	return (struct census *)sink;
}

/* Leaves directories out: they differ between installations of one build. */
static uint64_t hash_frames(uint64_t hash, const struct frame *const *frames, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		const struct frame *frame = frames[i];

		hash = hash_text(hash, basename(frame->module ?: frame->file ?: ""));
		hash = hash_text(hash, frame->module ? NULL : frame->function);
		hash = hash_number(hash, frame->module ? frame->offset : frame->line);
	}
	return hash;
}

static uint64_t fingerprint_of(struct census *census, const struct stack *stack)
{
	uint64_t *known = table__get(&census->fingerprints, stack->id);

	if (!known) {
		known = xcalloc(1, sizeof(*known));
		*known = hash_frames(HASH_BASIS, stack->native, stack->native_count);
		*known = hash_frames(*known, stack->python, stack->python_count);
		table__put(&census->fingerprints, stack->id, known);
	}
	return *known;
}

struct census_site *census_pool__next_site(struct census_pool *pool, size_t *cursor)
{
	struct census_site *site;

	if (*cursor == SIZE_MAX)
		return NULL;
	site = table__next(&pool->sites, cursor);
	if (site)
		return site;
	*cursor = SIZE_MAX;
	return &pool->rest;
}

/* Sites last as long as their process, so a block ends in the site where it began. */
static struct census_site *find_site(struct census *census, struct census_process *process,
				     struct census_pool *pool, const struct stack *stack)
{
	uint64_t fingerprint = stack ? fingerprint_of(census, stack) : 0;
	struct census_site *site = stack ? table__get(&pool->sites, fingerprint) : &pool->rest;

	if (site || process->site_count == CENSUS_MAX_SITES)
		return site ?: &pool->rest;
	site = xcalloc(1, sizeof(*site));
	site->stack = stack;
	site->fingerprint = fingerprint;
	table__put(&pool->sites, fingerprint, site);
	process->site_count++;
	return site;
}

static struct census_pool *find_pool(struct census *census, struct census_process *process,
				     const char *type, int device)
{
	struct census_pool *pool;

	for (size_t i = 0; i < process->pool_count; i++)
		if (process->pools[i]->device == device && !strcmp(process->pools[i]->type, type))
			return process->pools[i];
	if (process->pool_count == CENSUS_MAX_POOLS) {
		census->shed[SHED_SERIES]++;
		return NULL;
	}
	pool = xcalloc(1, sizeof(*pool));
	pool->type = xstrdup(type);
	pool->device = device;
	/* A counter that starts at 1 hides its first step from rate(). */
	if (*type)
		pool->known = 1U << FIGURE_LIVE | 1U << FIGURE_PEAK | 1U << FIGURE_DOUBTED |
			      1U << FIGURE_FAILURES;
	process->pools[process->pool_count++] = pool;
	return pool;
}

static struct census_pool *pool_of_kind(struct census *census, struct census_process *process,
					const struct block_kind *kind)
{
	return find_pool(census, process, kind->type,
			 memory_device(kind->device, kind->type, kind->space));
}

static void empty_pool(struct census_pool *pool)
{
	struct census_site *site;
	size_t cursor = 0;

	if (!pool || !pool->figures[FIGURE_LIVE])
		return;
	pool->figures[FIGURE_LIVE] = 0;
	while ((site = census_pool__next_site(pool, &cursor))) {
		site->live_bytes = site->marks[0] = site->marks[1] = 0;
		site->live_blocks = 0;
	}
}

static void count_usage(struct census *census, struct census_process *process,
			const struct usage_point *point)
{
	struct census_pool *pool = pool_of_kind(census, process, point->kind);
	const struct block *block = point->block;
	struct census_site *site;
	int64_t change;
	double blocks;

	if (!pool)
		return;
	if (!block) {
		pool->figures[FIGURE_DOUBTED] += pool->figures[FIGURE_LIVE];
		empty_pool(pool);
		return;
	}
	/* A sampled block moves the total by its weight, and stands for that many of its size. */
	change = (int64_t)(point->bytes - (uint64_t)pool->figures[FIGURE_LIVE]);
	blocks = block->size ? (double)change / (double)block->size : 0;
	site = find_site(census, process, pool, block->stack);
	site->live_bytes += (uint64_t)change;
	site->live_blocks = site->live_bytes ? site->live_blocks + blocks : 0;
	if (change > 0) {
		site->allocated_bytes += (uint64_t)change;
		site->allocated_blocks += blocks;
		census->shed[SHED_STACK] += block->stack && !site->stack;
	}
	pool->figures[FIGURE_LIVE] = (int64_t)point->bytes;
	if (pool->figures[FIGURE_LIVE] > pool->figures[FIGURE_PEAK])
		pool->figures[FIGURE_PEAK] = pool->figures[FIGURE_LIVE];
}

static const struct attr *find_attr(const struct event *event, const char *key)
{
	for (size_t i = 0; i < event->attrs->count; i++)
		if (event->attrs->items[i].type != ATTR_NULL &&
		    !strcmp(event->attrs->items[i].key, key))
			return &event->attrs->items[i];
	return NULL;
}

static void copy_figure(struct census_pool *pool, enum figure figure, const struct event *event,
			const char *key)
{
	const struct attr *attr = find_attr(event, key);

	pool->known = (pool->known & ~(1U << figure)) | (uint32_t)(attr != NULL) << figure;
	pool->figures[figure] = attr ? attr->as_signed : 0;
}

/* A figure that is not read again ends its series, so that none goes stale. */
static void forget_snapshot(struct census_process *process)
{
	for (size_t i = 0; i < process->pool_count; i++)
		process->pools[i]->known &= (1U << FIGURE_ALLOCATED) - 1;
}

static void count_snapshot(struct census *census, struct census_process *process,
			   const struct event *event)
{
	const struct attr *type = find_attr(event, "pool"), *basis = find_attr(event, "basis");
	const char *name = type ? type->as_text : "";
	struct census_pool *pool;

	/* The line for the whole process comes first. A total there is that of an unknown device.
	 */
	if (!type && event->device == NO_DEVICE) {
		forget_snapshot(process);
		if (!find_attr(event, "total"))
			return;
	}
	pool = find_pool(census, process, name, memory_device(event->device, name, NULL));
	if (pool && type) {
		pool->is_own_count = basis && !strcmp(basis->as_text, "allocator");
		copy_figure(pool, FIGURE_ALLOCATED, event, "allocated");
		copy_figure(pool, FIGURE_RESERVED, event, "reserved");
	} else if (pool) {
		copy_figure(pool, FIGURE_DRIVER, event, "driver_total");
		copy_figure(pool, FIGURE_UNEXPLAINED, event, "unexplained");
		copy_figure(pool, FIGURE_DEVICE_TOTAL, event, "total");
	}
}

static void count_latency(struct census *census, struct census_process *process,
			  const struct event *event)
{
	const struct attr *duration = find_attr(event, "duration_ns");
	struct census_stage *stage = process->stages, *end = stage + process->stage_count;
	uint64_t bound = FIRST_LATENCY_BOUND_NS;
	size_t bucket = 0;

	if (!duration || !event->name)
		return;
	while (stage < end && strcmp(stage->name, event->name) != 0)
		stage++;
	if (stage == process->stages + CENSUS_MAX_STAGES) {
		census->shed[SHED_SERIES]++;
		return;
	}
	if (stage == end) {
		stage->name = xstrdup(event->name);
		process->stage_count++;
	}
	for (; bucket < STAGE_BUCKETS && duration->as_unsigned > bound; bucket++)
		bound *= 10;
	if (bucket < STAGE_BUCKETS)
		stage->buckets[bucket]++;
	stage->count++;
	stage->total_ns += duration->as_unsigned;
}

/* @process is NULL if it died of it, and was forgotten before its last events were read. */
static void count_oom(struct census *census, struct census_process *process,
		      const struct event *event)
{
	const struct attr *suppressed = find_attr(event, "suppressed");
	uint64_t count = 1 + (suppressed ? suppressed->as_unsigned : 0);

	census->ooms += count;
	if (process)
		process->ooms += count;
}

static void count_event(struct census *census, struct census_process *process,
			const struct event *event)
{
	struct census_pool *pool;

	if (!strcmp(event->event, "MALLOC")) {
		process->blocks++;
	} else if (!strcmp(event->event, "MALLOC_FAILED")) {
		pool = find_pool(census, process, event->type,
				 memory_device(event->device, event->type, NULL));
		if (pool)
			pool->figures[FIGURE_FAILURES]++;
	} else if (!strcmp(event->event, "SNAPSHOT")) {
		count_snapshot(census, process, event);
	} else if (!strcmp(event->event, "QUEUE")) {
		count_latency(census, process, event);
	}
}

static void on_event(struct sink *sink, const struct event *event)
{
	struct census *census = of_sink(sink);
	struct census_process *process = table__get(&census->processes, (uint64_t)event->pid);

	census->events++;
	if (!strcmp(event->event, "OOM_DETAIL") && !strcmp(event->type, "OOM_TRIGGER"))
		count_oom(census, process, event);
	else if (process)
		count_event(census, process, event);
	if (census->next)
		census->next->event(census->next, event);
}

static void on_block(struct sink *sink, const struct block_end *end)
{
	struct census *census = of_sink(sink);
	struct census_process *process = table__get(&census->processes, (uint64_t)end->pid);

	if (process && process->blocks)
		process->blocks--;
	/* The books are closing. After an exec the process goes on, holding nothing. */
	if (process && end->state == BLOCK_LIVE)
		empty_pool(pool_of_kind(census, process, end->block->kind));
	if (census->next)
		census->next->block(census->next, end);
}

static void on_usage(struct sink *sink, const struct usage_point *point)
{
	struct census *census = of_sink(sink);
	struct census_process *process = table__get(&census->processes, (uint64_t)point->pid);

	if (process)
		count_usage(census, process, point);
	if (census->next)
		census->next->usage(census->next, point);
}

static void on_loss(struct sink *sink, const struct loss *loss)
{
	struct census *census = of_sink(sink);
	size_t at = 0;

	while (at < census->loss_count && strcmp(census->losses[at].cause, loss->cause) != 0)
		at++;
	if (at == census->loss_count && at < CENSUS_MAX_CAUSES)
		census->losses[census->loss_count++].cause = xstrdup(loss->cause);
	if (at < CENSUS_MAX_CAUSES)
		census->losses[at].count += loss->count;
	if (census->next)
		census->next->loss(census->next, loss);
}

static void free_process(void *value)
{
	struct census_process *process = value;

	if (!process)
		return;
	for (size_t i = 0; i < process->pool_count; i++) {
		table__clear(&process->pools[i]->sites, free);
		free(process->pools[i]->type);
		free(process->pools[i]);
	}
	for (size_t i = 0; i < process->stage_count; i++)
		free(process->stages[i].name);
	free(process);
}

static void forget(struct census *census, pid_t pid)
{
	free_process(table__take(&census->processes, (uint64_t)pid));
}

static void on_process(struct sink *sink, const struct process_note *note)
{
	struct census *census = of_sink(sink);
	struct census_process *process = table__get(&census->processes, (uint64_t)note->pid);

	if (census->next)
		census->next->process(census->next, note);
	if (note->exited) {
		forget(census, note->pid);
		return;
	}
	if (!process) {
		process = xcalloc(1, sizeof(*process));
		process->pid = note->pid;
		table__put(&census->processes, (uint64_t)note->pid, process);
	}
	process->has_probes = true;
	snprintf(process->comm, sizeof(process->comm), "%s", note->comm);
	snprintf(process->container_id, sizeof(process->container_id), "%s", note->container_id);
	find_pod_uid(note->cgroup, process->pod_uid);
}

static void on_span(struct sink *sink, const struct span *span)
{
	struct census *census = of_sink(sink);

	if (census->next)
		census->next->span(census->next, span);
}

void census__retain(struct census *census, bool (*keeps)(void *context, pid_t pid), void *context)
{
	void **processes = table__values(&census->processes);

	for (size_t i = 0, count = census->processes.count; i < count; i++) {
		const struct census_process *process = processes[i];

		if (!keeps(context, process->pid))
			forget(census, process->pid);
	}
	free(processes);
}

void census__set_stats(struct census *census, const struct process_stats *stats, size_t count)
{
	struct census_process *process;
	size_t cursor = 0;

	while ((process = table__next(&census->processes, &cursor)))
		process->has_probes = false;
	for (size_t i = 0; i < count; i++) {
		process = table__get(&census->processes, (uint64_t)stats[i].pid);
		if (process) {
			process->stats = stats[i];
			process->has_probes = true;
		}
	}
	for (cursor = 0; (process = table__next(&census->processes, &cursor));)
		if (!process->has_probes)
			forget_snapshot(process);
}

void census__reset(struct census *census)
{
	table__clear(&census->processes, free_process);
	table__clear(&census->fingerprints, free);
}

static void mark_pool(struct census_pool *pool)
{
	struct census_site *site;
	size_t cursor = 0;

	while ((site = census_pool__next_site(pool, &cursor))) {
		site->marks[1] = site->marks[0];
		site->marks[0] = site->live_bytes;
	}
}

void census__mark(struct census *census)
{
	const struct census_process *process;
	size_t cursor = 0;

	while ((process = table__next(&census->processes, &cursor)))
		for (size_t i = 0; i < process->pool_count; i++)
			mark_pool(process->pools[i]);
}

struct census *census__new(void)
{
	struct census *census = xcalloc(1, sizeof(*census));

	census->sink = (struct sink){ on_event, on_block, on_usage, on_loss, on_process, on_span };
	/* Present from the start, so that rate() sees the first overflow. */
	census->losses[census->loss_count++].cause = xstrdup("ring_full");
	return census;
}

void census__free(struct census *census)
{
	if (!census)
		return;
	census__reset(census);
	for (size_t i = 0; i < census->loss_count; i++)
		free(census->losses[i].cause);
	free(census);
}
