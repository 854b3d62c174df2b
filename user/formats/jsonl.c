#include "formats/jsonl.h"

#include <stdlib.h>
#include <sys/utsname.h>

#include "formats/json.h"
#include "util/clock.h"
#include "util/host.h"
#include "util/mem.h"

#define FORMAT_VERSION 1
#define MAX_BURST_SIZE (8UL << 20)
#define CHUNK_SIZE (256UL * 1024)

const char *const emit_names[] = { "event", "block", "allocation", "python_trace", NULL };

struct jsonl {
	struct sink sink;
	struct json json;
	struct output *output;
	unsigned int emit;
	bool is_flowing;
	size_t burst;	       /* bytes since the caller's last flush */
	uint64_t epoch_offset; /* fixed once, so that a step of the wall clock bends no interval */
	struct table stacks_written;
	uint64_t events, points; /* written so far */
};

static struct jsonl *of_sink(struct sink *sink)
{
	return (struct jsonl *)sink;
}

struct sink *jsonl__sink(struct jsonl *jsonl)
{
	return &jsonl->sink;
}

static void hand_over(struct jsonl *jsonl)
{
	jsonl->burst += jsonl->json.length;
	if (jsonl->json.length)
		output__write(jsonl->output, jsonl->json.text, jsonl->json.length);
	jsonl->json.length = 0;
}

void jsonl__flush(struct jsonl *jsonl)
{
	hand_over(jsonl);
	jsonl->is_flowing = true;
	jsonl->burst = 0;
}

static struct json *begin_line(struct jsonl *jsonl, const char *type)
{
	json__open(&jsonl->json, NULL, '{');
	json__text(&jsonl->json, "type", type);
	return &jsonl->json;
}

static void end_line(struct jsonl *jsonl)
{
	json__close(&jsonl->json, '}');
	json__close(&jsonl->json, '\n');
	if (jsonl->json.length < CHUNK_SIZE || !jsonl->is_flowing)
		return;
	hand_over(jsonl);
	/* The end of a process writes all its blocks at once, and they must not pile up in memory.
	 */
	if (jsonl->burst > MAX_BURST_SIZE)
		output__wait(jsonl->output);
}

static inline void put_number_or_null(struct json *json, const char *key, uint64_t value,
				      bool is_known)
{
	if (is_known)
		json__unsigned(json, key, value);
	else
		json__null(json, key);
}

static inline void put_time(struct jsonl *jsonl, const char *key, uint64_t time_ns)
{
	put_number_or_null(&jsonl->json, key, time_ns + jsonl->epoch_offset, time_ns);
}

static void put_device(struct json *json, int device)
{
	put_number_or_null(json, "device", (uint64_t)device, device != NO_DEVICE);
}

static void put_stack_id(struct json *json, const struct stack *stack)
{
	put_number_or_null(json, "stack", stack ? stack->id : 0, stack);
}

static void put_list(struct json *json, const char *key, const char *const *items,
		     unsigned int mask)
{
	json__open(json, key, '[');
	for (size_t i = 0; items[i]; i++)
		if (mask & 1U << i)
			json__text(json, NULL, items[i]);
	json__close(json, ']');
}

static void put_attrs(struct jsonl *jsonl, const struct attrs *attrs)
{
	struct json *json = &jsonl->json;

	json__open(json, "attr", '{');
	for (const struct attr *attr = attrs->items; attr < attrs->items + attrs->count; attr++) {
		json__key(json, attr->key);
		if (attr->type == ATTR_UNSIGNED)
			json__put_unsigned(json, attr->as_unsigned);
		else if (attr->type == ATTR_ADDRESS)
			json__put_hex(json, attr->as_unsigned);
		else if (attr->type == ATTR_TIME)
			json__put_unsigned(json, attr->as_unsigned + jsonl->epoch_offset);
		else if (attr->type == ATTR_SIGNED)
			json__put_signed(json, attr->as_signed);
		else
			json__put_text(json, attr->type == ATTR_TEXT ? attr->as_text : NULL);
	}
	json__close(json, '}');
}

static void define_stack(struct jsonl *jsonl, const struct stack *stack)
{
	struct json *json;

	if (!stack || table__put(&jsonl->stacks_written, stack->id, (void *)stack))
		return;
	json = begin_line(jsonl, "stack");
	json__unsigned(json, "id", stack->id);
	json__open(json, "native", '[');
	for (uint32_t i = 0; i < stack->native_count; i++) {
		const struct frame *frame = stack->native[i];

		json__open(json, NULL, '{');
		json__text(json, "function", frame->function);
		json__text(json, "module", frame->module);
		json__hex(json, "offset", frame->offset);
		json__text(json, "file", frame->file);
		put_number_or_null(json, "line", frame->line, frame->line);
		json__close(json, '}');
	}
	json__close(json, ']');
	json__open(json, "python", '[');
	for (uint32_t i = 0; i < stack->python_count; i++) {
		const struct frame *frame = stack->python[i];

		json__open(json, NULL, '{');
		json__text(json, "function", frame->function);
		json__text(json, "file", frame->file);
		put_number_or_null(json, "line", frame->line, frame->line);
		if (frame->is_entry)
			json__bool(json, "entry", true);
		json__close(json, '}');
	}
	json__close(json, ']');
	json__bool(json, "truncated", stack->truncated);
	end_line(jsonl);
}

static void write_event(struct sink *sink, const struct event *event)
{
	struct jsonl *jsonl = of_sink(sink);
	struct json *json;

	if (!(jsonl->emit & EMIT_EVENT))
		return;
	define_stack(jsonl, event->stack);
	json = begin_line(jsonl, "event");
	json__unsigned(json, "id", jsonl->events++);
	json__text(json, "event", event->event);
	json__text(json, "event_type", event->type);
	json__text(json, "name", event->name);
	put_time(jsonl, "time_ns", event->time_ns);
	json__unsigned(json, "pid", (uint64_t)event->pid);
	json__unsigned(json, "tid", (uint64_t)event->tid);
	put_device(json, event->device);
	if (event->address)
		json__hex(json, "ptr", event->address);
	else
		json__null(json, "ptr");
	put_attrs(jsonl, event->attrs);
	put_stack_id(json, event->stack);
	end_line(jsonl);
}

static void write_block(struct sink *sink, const struct block_end *end)
{
	static const char *const states[] = { "freed", "live", "unknown" };
	const struct block *block = end->block;
	struct jsonl *jsonl = of_sink(sink);
	struct attrs attrs;
	struct json *json;

	if (!(jsonl->emit & EMIT_BLOCK))
		return;
	attrs.count = 0;
	attrs__describe_block(&attrs, block);
	define_stack(jsonl, block->stack);
	json = begin_line(jsonl, "block");
	json__unsigned(json, "id", block->id);
	json__text(json, "event_type", block->kind->type);
	put_device(json, block->kind->device);
	json__hex(json, "addr", block->address);
	json__unsigned(json, "size", block->size);
	put_time(jsonl, "start_ns", block->start_ns);
	put_time(jsonl, "end_ns", end->end_ns);
	json__text(json, "state", states[end->state]);
	json__text(json, "owner", block__owner(block, attrs.owner));
	put_attrs(jsonl, &attrs);
	json__unsigned(json, "pid", (uint64_t)end->pid);
	json__unsigned(json, "tid", (uint64_t)block->tid);
	put_stack_id(json, block->stack);
	end_line(jsonl);
}

static void write_usage(struct sink *sink, const struct usage_point *point)
{
	struct jsonl *jsonl = of_sink(sink);
	struct json *json;

	if (!(jsonl->emit & EMIT_ALLOCATION))
		return;
	json = begin_line(jsonl, "allocation");
	json__unsigned(json, "id", jsonl->points++);
	put_time(jsonl, "time_ns", point->time_ns);
	json__unsigned(json, "total_size", point->bytes);
	put_device(json, point->kind->device);
	json__text(json, "event_type", point->kind->type);
	json__unsigned(json, "pid", (uint64_t)point->pid);
	end_line(jsonl);
}

static void write_loss(struct sink *sink, const struct loss *loss)
{
	struct jsonl *jsonl = of_sink(sink);
	struct json *json = begin_line(jsonl, "lost");

	json__unsigned(json, "count", loss->count);
	json__text(json, "cause", loss->cause);
	put_time(jsonl, "time_ns", loss->time_ns);
	put_number_or_null(json, "pid", (uint64_t)loss->pid, loss->pid);
	json__bool(json, "casts_doubt", loss->casts_doubt);
	if (loss->type)
		json__text(json, "event_type", loss->type);
	end_line(jsonl);
}

static void write_process(struct sink *sink, const struct process_note *note)
{
	struct jsonl *jsonl = of_sink(sink);
	struct json *json = begin_line(jsonl, "process");

	json__unsigned(json, "pid", (uint64_t)note->pid);
	json__text(json, "comm", note->comm);
	json__text(json, "state", note->exited ? "exited" : "attached");
	put_list(json, "probes", note->probes, ~0U);
	put_list(json, "routes", note->routes, ~0U);
	put_time(jsonl, "time_ns", note->time_ns);
	put_number_or_null(json, "ns_pid", (uint64_t)note->ns_pid, note->ns_pid);
	json__text(json, "cgroup", *note->cgroup ? note->cgroup : NULL);
	json__text(json, "container_id", *note->container_id ? note->container_id : NULL);
	end_line(jsonl);
}

static void write_span(struct sink *sink, const struct span *span)
{
	const struct frame *frame = span->frame;
	struct jsonl *jsonl = of_sink(sink);
	struct json *json = begin_line(jsonl, "python_trace");
	char *info = xasprintf("%s(%u): %s", frame->file ?: "?", frame->first_line,
			       frame->function ?: "?");

	json__text(json, "func_info", info);
	put_time(jsonl, "start_ns", span->start_ns);
	put_time(jsonl, "end_ns", span->end_ns);
	json__unsigned(json, "pid", (uint64_t)span->pid);
	json__unsigned(json, "tid", (uint64_t)span->tid);
	json__bool(json, "sampled", span->sampled);
	end_line(jsonl);
	free(info);
}

static void write_header(struct jsonl *jsonl, const struct jsonl_header *header)
{
	static const char *const stack_kinds[] = { "native", "python", NULL };
	struct json *json = begin_line(jsonl, "header");
	struct utsname system;

	uname(&system);
	json__unsigned(json, "format", FORMAT_VERSION);
	json__text(json, "version", MEMSCOPE_VERSION);
	json__text(json, "host", host_name(&system));
	json__text(json, "arch", system.machine);
	json__text(json, "kernel", system.release);
	put_time(jsonl, "time_ns", now_ns());
	if (header->session) {
		json__text(json, "session", header->session);
		json__unsigned(json, "part", header->part);
	}
	json__open(json, "options", '{');
	put_list(json, "probes", header->probes, ~0U);
	put_list(json, "stacks", stack_kinds, header->native_stacks | header->python_stacks << 1);
	put_list(json, "emit", emit_names, header->emit);
	json__unsigned(json, "ring_size", header->ring_size);
	json__unsigned(json, "sample_bytes", header->sample_bytes ?: 1);
	json__close(json, '}');
	end_line(jsonl);
}

static void put_allocated(struct json *json, const struct model *model)
{
	json__open(json, "allocated", '[');
	for (int i = 0; i < KEYSPACE_COUNT; i++) {
		if (!model->allocated[i].blocks)
			continue;
		json__open(json, NULL, '{');
		json__text(json, "allocator", keyspace__name(i));
		json__unsigned(json, "blocks", model->allocated[i].blocks);
		json__unsigned(json, "bytes", model->allocated[i].bytes);
		json__close(json, '}');
	}
	json__close(json, ']');
}

static void put_queues(struct json *json, const struct queues *queues)
{
	json__open(json, "queues", '[');
	for (size_t i = 0; i < queues->count; i++) {
		const struct latency *latency = queues->latencies[i];

		json__open(json, NULL, '{');
		json__text(json, "stage", stage_names[latency->key.stage]);
		put_device(json, latency->key.device);
		put_number_or_null(json, "queue", latency->key.queue,
				   latency->key.queue != NO_QUEUE);
		json__unsigned(json, "count", latency->count);
		json__unsigned(json, "mean_ns", latency->sum_ns / latency->count);
		json__unsigned(json, "p50_ns", latency__percentile(latency, 50));
		json__unsigned(json, "p99_ns", latency__percentile(latency, 99));
		json__unsigned(json, "max_ns", latency->max_ns);
		json__close(json, '}');
	}
	json__close(json, ']');
}

void jsonl__summary(struct jsonl *jsonl, const struct model *model)
{
	struct json *json = begin_line(jsonl, "summary");

	put_time(jsonl, "time_ns", now_ns());
	json__unsigned(json, "events", model->events);
	json__unsigned(json, "lost", model->lost);
	if (model->traced_ns) {
		json__unsigned(json, "traced_ns", model->traced_ns);
		json__unsigned(json, "covered_ns", model->covered_ns);
	}
	put_allocated(json, model);
	json__open(json, "pools", '[');
	for (size_t i = 0; i < model->pool_count; i++) {
		const struct pool_total *pool = model->pools[i];

		json__open(json, NULL, '{');
		put_device(json, pool->device);
		json__text(json, "event_type", pool->type);
		json__unsigned(json, "blocks", pool->blocks);
		json__unsigned(json, "peak_bytes", pool->peak_bytes);
		json__unsigned(json, "live_blocks", pool->live.blocks);
		json__unsigned(json, "live_bytes", pool->live.bytes);
		if (model->sample_bytes)
			json__unsigned(json, "live_bytes_error", amount__error(&pool->live));
		json__unsigned(json, "unknown_blocks", pool->unknown.blocks);
		json__unsigned(json, "unknown_bytes", pool->unknown.bytes);
		json__close(json, '}');
	}
	json__close(json, ']');
	if (model->queues.count)
		put_queues(json, &model->queues);
	end_line(jsonl);
}

struct jsonl *jsonl__new(struct output *output, const struct jsonl_header *header)
{
	struct jsonl *jsonl = xcalloc(1, sizeof(*jsonl));

	jsonl->sink = (struct sink){ write_event, write_block,	 write_usage,
				     write_loss,  write_process, write_span };
	jsonl->output = output;
	jsonl->emit = header->emit;
	jsonl->epoch_offset = clock_ns(CLOCK_REALTIME) - now_ns();
	write_header(jsonl, header);
	return jsonl;
}

void jsonl__free(struct jsonl *jsonl)
{
	if (!jsonl)
		return;
	json__clear(&jsonl->json);
	table__clear(&jsonl->stacks_written, NULL);
	free(jsonl);
}
