#include "trace/writer.h"

#include <stdlib.h>
#include <sys/utsname.h>

#include "util/clock.h"
#include "util/host.h"
#include "util/mem.h"

#define FORMAT_VERSION 1
#define MAX_BURST_SIZE (8UL << 20)
/* Once this many native frames have been written a second time, a stack names the earlier one that
 * has its native frames, and repeats only those up to the allocator's caller.
 */
#define MAX_REPEATED_FRAMES 250000
#define CHUNK_SIZE (256UL * 1024)

const char *const emit_names[] = { "event", "block", "allocation", "python_trace", NULL };

struct writer {
	struct listener listener;
	struct json json;
	struct output *output;
	unsigned int emit;
	bool is_flowing, is_sampling;
	size_t burst; /* bytes since the caller's last flush */
	struct stream *stream;
	bool is_doubting; /* since a loss, and until its blocks have ended */
	struct table stacks_written;
	struct table natives_written; /* the first stack with each list of frames */
	uint64_t repeated_frames;
	uint64_t events, points; /* written so far */
};

static struct writer *of_listener(struct listener *listener)
{
	return (struct writer *)listener;
}

struct listener *writer__listener(struct writer *writer)
{
	return &writer->listener;
}

static void hand_over(struct writer *writer)
{
	writer->burst += writer->json.length;
	if (writer->json.length)
		output__write(writer->output, writer->json.text, writer->json.length);
	writer->json.length = 0;
}

void writer__flush(struct writer *writer)
{
	hand_over(writer);
	writer->is_flowing = true;
	writer->burst = 0;
}

static struct json *begin_line(struct writer *writer, const char *type)
{
	json__open(&writer->json, NULL, '{');
	json__text(&writer->json, "type", type);
	return &writer->json;
}

static void end_line(struct writer *writer)
{
	json__close(&writer->json, '}');
	json__close(&writer->json, '\n');
	if (writer->json.length < CHUNK_SIZE || !writer->is_flowing)
		return;
	hand_over(writer);
	/* The end of a process writes all its blocks at once, and they must not pile up in memory.
	 */
	if (writer->burst > MAX_BURST_SIZE)
		output__wait(writer->output);
}

static inline void put_time(struct writer *writer, const char *key, uint64_t time_ns)
{
	json__if_known(&writer->json, key, time_ns + writer->stream->epoch_offset, time_ns);
}

static void put_device(struct json *json, int device)
{
	json__if_known(json, "device", (uint64_t)device, device >= 0);
}

static void put_stack_id(struct json *json, const struct stack *stack)
{
	json__if_known(json, "stack", stack ? stack->id : 0, stack);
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

static void put_attrs(struct writer *writer, struct attr_list attrs)
{
	struct json *json = &writer->json;

	json__open(json, "attr", '{');
	for (size_t i = 0; i < attrs.count; i++) {
		const struct attr *attr = &attrs.items[i];

		json__key(json, attr->key);
		if (attr->type == ATTR_UNSIGNED)
			json__put_unsigned(json, attr->as_unsigned);
		else if (attr->type == ATTR_ADDRESS)
			json__put_hex(json, attr->as_unsigned);
		else if (attr->type == ATTR_TIME)
			json__put_unsigned(json, attr->as_unsigned + writer->stream->epoch_offset);
		else if (attr->type == ATTR_SIGNED)
			json__put_signed(json, attr->as_signed);
		else
			json__put_text(json, attr->type == ATTR_TEXT ? attr->as_text : NULL);
	}
	json__close(json, '}');
}

static void put_frames(struct json *json, const char *key, const struct frame *const *frames,
		       uint32_t count)
{
	json__open(json, key, '[');
	for (uint32_t i = 0; i < count; i++) {
		json__open(json, NULL, '{');
		json__text(json, "function", frames[i]->function);
		if (!frames[i]->is_python) {
			json__text(json, "module", frames[i]->module);
			json__hex(json, "offset", frames[i]->offset);
		}
		json__text(json, "file", frames[i]->file);
		json__if_known(json, "line", frames[i]->line, frames[i]->line);
		if (frames[i]->is_entry)
			json__bool(json, "entry", true);
		json__close(json, '}');
	}
	json__close(json, ']');
}

void stack__write_members(const struct stack *stack, struct json *json)
{
	put_frames(json, "native", stack->native, stack->native_count);
	put_frames(json, "python", stack->python, stack->python_count);
	json__bool(json, "truncated", stack->truncated);
}

/* The earlier stack to name for @stack's native frames, or NULL to write them all. */
static const struct stack *find_native_twin(struct writer *writer, const struct stack *stack)
{
	/* The catalog keeps one copy of each list of frames. */
	const struct stack *twin = table__get(&writer->natives_written, (uintptr_t)stack->native);

	if (!twin)
		table__put(&writer->natives_written, (uintptr_t)stack->native, (void *)stack);
	if (!twin || stack__native_caller(stack) + 1 >= stack->native_count)
		return NULL;
	writer->repeated_frames += stack->native_count;
	return writer->repeated_frames > MAX_REPEATED_FRAMES ? twin : NULL;
}

/* To a program that knows nothing of `whole`, it is a stack whose walk ended early. */
static void put_short_stack(struct json *json, const struct stack *stack, const struct stack *twin)
{
	struct stack part = *stack;

	part.native_count = stack__native_caller(stack) + 1;
	part.truncated = true;
	stack__write_members(&part, json);
	json__open(json, "whole", '{');
	json__unsigned(json, "native_of", twin->id);
	json__bool(json, "truncated", stack->truncated);
	json__close(json, '}');
}

static void define_stack(struct writer *writer, const struct stack *stack)
{
	const struct stack *twin;
	struct json *json;

	if (!stack || table__put(&writer->stacks_written, stack->id, (void *)stack))
		return;
	json = begin_line(writer, "stack");
	json__unsigned(json, "id", stack->id);
	twin = find_native_twin(writer, stack);
	if (twin)
		put_short_stack(json, stack, twin);
	else
		stack__write_members(stack, json);
	end_line(writer);
}

static void write_point(struct writer *writer, const struct origin *origin)
{
	struct json *json = begin_line(writer, "allocation");

	json__unsigned(json, "id", writer->points++);
	put_time(writer, "time_ns", writer->stream->now_ns);
	json__unsigned(json, "total_size", origin->holding->sums.held.bytes);
	put_device(json, origin->pool->device);
	json__text(json, "event_type", origin->pool->type->name);
	json__unsigned(json, "pid", (uint64_t)origin->process->pid);
	end_line(writer);
}

/* A loss takes a pool to zero in one step, and what is left at the end stays on the curve. */
static void end_block(struct listener *listener, const struct block *block, enum block_state state,
		      uint64_t time_ns)
{
	struct writer *writer = of_listener(listener);
	bool is_part_of_a_step = state == BLOCK_UNKNOWN && writer->is_doubting &&
				 block->origin->holding->sums.held.samples;

	(void)time_ns;
	if (writer->emit & EMIT_ALLOCATION && !is_never_freed(state) && !is_part_of_a_step &&
	    !block->began_in_doubt)
		write_point(writer, block->origin);
}

static void write_event(struct writer *writer, const struct event *event)
{
	struct json *json;

	define_stack(writer, event->stack);
	json = begin_line(writer, "event");
	json__unsigned(json, "id", writer->events++);
	json__text(json, "event", event__kind_name(event));
	json__text(json, "event_type", event->type->name);
	json__text(json, "name", event->name);
	put_time(writer, "time_ns", event->time_ns);
	json__unsigned(json, "pid", (uint64_t)event->process->pid);
	json__unsigned(json, "tid", (uint64_t)event->tid);
	put_device(json, event->device);
	if (event->address)
		json__hex(json, "ptr", event->address);
	else
		json__null(json, "ptr");
	put_attrs(writer, event->attrs);
	put_stack_id(json, event->stack);
	end_line(writer);
}

static void take_event(struct listener *listener, const struct event *event)
{
	struct writer *writer = of_listener(listener);

	writer->is_doubting = false;
	if (writer->emit & EMIT_EVENT)
		write_event(writer, event);
	if (writer->emit & EMIT_ALLOCATION && event->kind == EVENT_MALLOC && event->block &&
	    !event->block->began_in_doubt)
		write_point(writer, event->block->origin);
}

static void write_block(struct listener *listener, const struct block *block,
			enum block_state state, uint64_t end_ns)
{
	static const char *const states[] = { "freed", "live", "unknown", "live" };
	const struct origin *origin = block->origin;
	struct writer *writer = of_listener(listener);
	struct attrs attrs;
	struct json *json;

	if (!(writer->emit & EMIT_BLOCK))
		return;
	attrs.count = 0;
	block__describe(block, &attrs);
	define_stack(writer, origin->stack);
	json = begin_line(writer, "block");
	json__unsigned(json, "id", block->id);
	json__text(json, "event_type", origin->pool->type->name);
	put_device(json, origin->pool->device);
	json__hex(json, "addr", block->address);
	json__unsigned(json, "size", block->size);
	put_time(writer, "start_ns", block->start_ns);
	put_time(writer, "end_ns", end_ns);
	json__text(json, "state", states[state]);
	if (state == BLOCK_LEFT)
		json__bool(json, "left_at_exit", true);
	json__text(json, "owner", block__owner(block, attrs.owner));
	put_attrs(writer, attrs__list(&attrs));
	json__unsigned(json, "pid", (uint64_t)origin->process->pid);
	json__unsigned(json, "tid", (uint64_t)block->tid);
	put_stack_id(json, origin->stack);
	end_line(writer);
}

static void write_loss(struct listener *listener, const struct loss *loss)
{
	struct writer *writer = of_listener(listener);
	struct json *json = begin_line(writer, "lost");

	json__unsigned(json, "count", loss->count);
	json__text(json, "cause", loss->cause);
	put_time(writer, "time_ns", loss->time_ns);
	json__if_known(json, "pid", loss->process ? (uint64_t)loss->process->pid : 0,
		       loss->process);
	json__bool(json, "casts_doubt", loss->casts_doubt);
	if (loss->type)
		json__text(json, "event_type", loss->type->name);
	end_line(writer);
	writer->is_doubting |= loss->casts_doubt;
}

static void write_process(struct listener *listener, const struct process *process,
			  const struct process_note *note)
{
	struct writer *writer = of_listener(listener);
	struct json *json = begin_line(writer, "process");

	json__unsigned(json, "pid", (uint64_t)process->pid);
	json__text(json, "comm", note->comm);
	json__text(json, "state", note->exited ? "exited" : "attached");
	put_list(json, "probes", note->probes, ~0U);
	put_list(json, "routes", note->routes, ~0U);
	put_time(writer, "time_ns", note->time_ns);
	json__if_known(json, "ns_pid", (uint64_t)note->ns_pid, note->ns_pid);
	json__text(json, "cgroup", *note->cgroup ? note->cgroup : NULL);
	json__text(json, "container_id", *note->container_id ? note->container_id : NULL);
	end_line(writer);
}

static void write_span(struct listener *listener, const struct span *span)
{
	struct writer *writer = of_listener(listener);
	struct json *json = begin_line(writer, "python_trace");

	json__text(json, "func_info", span->function);
	put_time(writer, "start_ns", span->start_ns);
	put_time(writer, "end_ns", span->end_ns);
	json__unsigned(json, "pid", (uint64_t)span->process->pid);
	json__unsigned(json, "tid", (uint64_t)span->tid);
	json__bool(json, "sampled", span->sampled);
	end_line(writer);
}

static void write_reading(struct listener *listener, const struct reading *reading)
{
	struct writer *writer = of_listener(listener);
	struct json *json;

	define_stack(writer, reading->stack);
	json = begin_line(writer, "reading");
	json__text(json, "reading", reading_kind_names[reading->kind]);
	put_time(writer, "time_ns", reading->time_ns);
	json__unsigned(json, "pid", (uint64_t)reading->process->pid);
	json__text(json, "event_type", reading->type ? reading->type->name : NULL);
	put_device(json, reading->device);
	put_attrs(writer, reading->attrs);
	put_stack_id(json, reading->stack);
	end_line(writer);
}

static void write_header(struct writer *writer, const struct trace_header *header)
{
	static const char *const stack_kinds[] = { "native", "python", NULL };
	struct json *json = begin_line(writer, "header");
	struct utsname system;

	uname(&system);
	json__unsigned(json, "format", FORMAT_VERSION);
	json__text(json, "version", MEMSCOPE_VERSION);
	json__text(json, "host", host_name(&system));
	json__text(json, "arch", system.machine);
	json__text(json, "kernel", system.release);
	put_time(writer, "time_ns", header->session ? now_ns() : writer->stream->start_ns);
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
	end_line(writer);
}

static void put_pool(struct json *json, const struct pool *pool, bool is_sampled)
{
	const struct sums *sums = &pool->sums;
	const struct tally never_freed = sums__never_freed(sums);

	json__open(json, NULL, '{');
	put_device(json, pool->device);
	json__text(json, "event_type", pool->type->name);
	json__unsigned(json, "blocks", tally__blocks(&sums->allocated));
	json__unsigned(json, "peak_bytes", sums->peak.bytes);
	json__unsigned(json, "live_blocks", tally__blocks(&never_freed));
	json__unsigned(json, "live_bytes", never_freed.bytes);
	if (is_sampled) {
		json__unsigned(json, "live_bytes_error", margin_of_error(never_freed.variance));
		json__unsigned(json, "live_samples", never_freed.samples);
	}
	if (sums->left.samples)
		json__unsigned(json, "left_at_exit_bytes", sums->left.bytes);
	json__unsigned(json, "unknown_blocks", tally__blocks(&sums->unknown));
	json__unsigned(json, "unknown_bytes", sums->unknown.bytes);
	json__close(json, '}');
}

void writer__summary(struct writer *writer, void (*add_members)(const void *, struct json *),
		     const void *context)
{
	struct json *json = begin_line(writer, "summary");
	const struct stream *stream = writer->stream;
	size_t count;
	const struct pool **pools = stream__sorted_pools(stream, &count);

	put_time(writer, "time_ns", stream->now_ns);
	json__unsigned(json, "events", stream->events);
	json__unsigned(json, "lost", stream->lost + stream->short_stacks);
	if (stream->short_stacks)
		json__unsigned(json, "short_stacks", stream->short_stacks);
	add_members(context, json);
	json__open(json, "pools", '[');
	for (size_t i = 0; i < count; i++)
		put_pool(json, pools[i], writer->is_sampling);
	json__close(json, ']');
	end_line(writer);
	free(pools);
}

struct writer *writer__new(struct stream *stream, struct output *output,
			   const struct trace_header *header)
{
	struct writer *writer = xcalloc(1, sizeof(*writer));

	writer->listener = (struct listener){ .process_noted = write_process,
					      .event = take_event,
					      .block_ended = end_block,
					      .block_closed = write_block,
					      .span = write_span,
					      .loss = write_loss,
					      .reading = write_reading };
	writer->stream = stream;
	writer->is_sampling = header->sample_bytes;
	writer->output = output;
	writer->emit = header->emit;
	write_header(writer, header);
	stream__listen(stream, &writer->listener);
	return writer;
}

void writer__free(struct writer *writer)
{
	if (!writer)
		return;
	stream__unlisten(writer->stream, &writer->listener);
	json__clear(&writer->json);
	table__clear(&writer->stacks_written, NULL);
	table__clear(&writer->natives_written, NULL);
	free(writer);
}
