/* Gathers the data of the page. Its script draws them, and decides nothing. */
#include "render/html/html.h"

#include <stdlib.h>
#include <string.h>

#include "render/html/history.h"
#include "render/html/levels.h"
#include "render/html/page.h"
#include "util/clock.h"
#include "util/containers.h"
#include "util/mem.h"

struct mark {
	const char *kind;
	uint64_t time_ns;
	int device; /* NO_DEVICE for all */
	pid_t pid;
	uint64_t number;     /* the step, the bytes asked for, or the records lost */
	uint64_t suppressed; /* more failures that an OOM stands for */
};

/* Numbers things from 0, in the order in which the page first needs them. */
struct numbered {
	const void *thing;
	uint64_t number;
};

/* The origins that have one stack. */
struct siblings {
	const struct numbered **origins;
	size_t count;
};

struct html {
	struct listener listener;
	struct stream *stream;
	struct levels levels;
	struct keyed pools, origins, stacks, frames;
	struct mark *marks;
	size_t mark_count;
	bool has_ooms;
	struct table open_blocks; /* by id: the index in its pool's history */
};

static uint64_t number_of(struct keyed *all, const void *thing)
{
	struct numbered *known = keyed__at(all, (uintptr_t)thing, 0, 0, sizeof(*known));

	if (!known->thing)
		*known = (struct numbered){ thing, all->count - 1 };
	return known->number;
}

/* The page's stack 0 is none. */
static uint64_t stack_number(struct html *html, const struct stack *stack)
{
	return stack ? 1 + number_of(&html->stacks, stack) : 0;
}

static struct html *of_listener(struct listener *listener)
{
	return (struct html *)listener;
}

static struct history *history_of(struct html *html, const struct pool *pool)
{
	return keyed__at(&html->pools, pool->id, 0, 0, sizeof(struct history));
}

static void on_opened(struct listener *self, const struct block *block)
{
	struct html *html = of_listener(self);

	*(size_t *)table__make(&html->open_blocks, block->id, sizeof(size_t)) =
		history__open(history_of(html, block->origin->pool), block,
			      number_of(&html->origins, block->origin));
}

static void on_ended(struct listener *self, const struct block *block, enum block_state state,
		     uint64_t time_ns)
{
	struct html *html = of_listener(self);
	size_t *index = table__take(&html->open_blocks, block->id);

	history__close(history_of(html, block->origin->pool), *index, state, time_ns);
	free(index);
}

static void add_mark(struct listener *self, struct mark mark)
{
	struct html *html = of_listener(self);

	html->marks = array_grow(html->marks, html->mark_count, sizeof(mark));
	html->marks[html->mark_count++] = mark;
}

static void on_step(struct listener *self, const struct process *process, uint64_t time_ns)
{
	add_mark(self, (struct mark){ "step", time_ns, NO_DEVICE, process->pid,
				      .number = process->step });
}

static void on_loss(struct listener *self, const struct loss *loss)
{
	if (loss->is_of_stacks)
		return;
	add_mark(self,
		 (struct mark){ "loss", loss->time_ns, NO_DEVICE,
				loss->process ? loss->process->pid : 0, .number = loss->count });
}

static void on_event(struct listener *self, const struct event *event)
{
	struct mark mark = { "oom", event->time_ns, event->device, event->process->pid, 0, 0 };

	if (event->type == TYPE(OOM_TRIGGER)) {
		attr_list__number(&event->attrs, "req_size", &mark.number);
		attr_list__number(&event->attrs, "suppressed", &mark.suppressed);
		of_listener(self)->has_ooms = true;
		add_mark(self, mark);
	} else if (event->kind == EVENT_MALLOC_FAILED) {
		mark.kind = "failure";
		attr_list__number(&event->attrs, "size", &mark.number);
		add_mark(self, mark);
	}
}

struct html *html__new(struct stream *stream)
{
	struct html *html = xcalloc(1, sizeof(*html));

	html->listener = (struct listener){ .rare_event = on_event,
					    .block_opened = on_opened,
					    .block_ended = on_ended,
					    .step_began = on_step,
					    .loss = on_loss };
	html->stream = stream;
	stream__listen(stream, &html->listener);
	levels__listen(&html->levels, stream);
	return html;
}

void html__free(struct html *html)
{
	if (!html)
		return;
	for (size_t i = 0; i < html->pools.count; i++)
		history__clear(html->pools.items[i]);
	levels__clear(&html->levels);
	keyed__clear(&html->pools);
	keyed__clear(&html->origins);
	keyed__clear(&html->frames);
	keyed__clear(&html->stacks);
	free(html->marks);
	table__clear(&html->open_blocks, free);
	stream__unlisten(html->stream, &html->listener);
	free(html);
}

static void write_frame_list(struct html *html, struct json *json,
			     const struct frame *const *frames, uint32_t count)
{
	json__open(json, NULL, '[');
	for (uint32_t i = 0; i < count; i++)
		json__unsigned(json, NULL, number_of(&html->frames, frames[i]));
	json__close(json, ']');
}

/* The Python frames, with each run of a library's as minus its length; or where there are none, the
 * native ones from the allocator's caller on.
 */
static void write_folded(struct html *html, struct json *json, const struct stack *stack)
{
	uint32_t caller = stack__native_caller(stack), end;

	if (!stack->python_count) {
		write_frame_list(html, json, stack->native + caller, stack->native_count - caller);
		return;
	}
	json__open(json, NULL, '[');
	for (uint32_t i = 0; i < stack->python_count; i = end) {
		/* The frame that names the stack always shows, even if all are a library's. */
		for (end = i; end < stack->python_count && frame__is_library(stack->python[end]) &&
			      stack->python[end] != stack__caller(stack);
		     end++)
			;
		if (end - i > 1) {
			json__signed(json, NULL, -(int64_t)(end - i));
		} else {
			json__unsigned(json, NULL, number_of(&html->frames, stack->python[i]));
			end = i + 1;
		}
	}
	json__close(json, ']');
}

/* Each is [its call path, its native frames, its key frames, its caller, its folded path],
 * innermost first. */
static void write_stacks(struct html *html, struct json *json)
{
	json__open(json, "stacks", '[');
	for_each_item(const struct numbered, known, &html->stacks) {
		const struct stack *stack = known->thing;
		const struct frame *key_frames[MAX_KEY_FRAMES], *caller = stack__caller(stack);
		uint32_t count;
		const struct frame **path = stack__call_path(stack, &count);

		json__open(json, NULL, '[');
		write_frame_list(html, json, path, count);
		write_frame_list(html, json, stack->native, stack->native_count);
		write_frame_list(html, json, key_frames, stack__key_frames(stack, key_frames));
		write_frame_list(html, json, &caller, caller != NULL);
		write_folded(html, json, stack);
		json__close(json, ']');
		free(path);
	}
	json__close(json, ']');
}

static void write_frames(const struct html *html, struct json *json)
{
	json__open(json, "frames", '[');
	for_each_item(const struct numbered, known, &html->frames) {
		const struct frame *frame = known->thing;
		char *name = frame__name(frame);

		json__open(json, NULL, '[');
		json__text(json, NULL, name);
		json__text(json, NULL, frame->file ? frame->file : frame->module);
		json__unsigned(json, NULL, frame->line);
		json__bool(json, NULL, frame->is_python);
		json__close(json, ']');
		free(name);
	}
	json__close(json, ']');
}

static void write_origins(struct html *html, struct json *json)
{
	json__open(json, "origins", '[');
	for_each_item(const struct numbered, known, &html->origins) {
		const struct origin *origin = known->thing;

		json__open(json, NULL, '[');
		json__unsigned(json, NULL, stack_number(html, origin->stack));
		json__text(json, NULL, origin->owner);
		json__signed(json, NULL, origin->process->pid);
		json__close(json, ']');
	}
	json__close(json, ']');
}

static void write_marks(const struct html *html, struct json *json)
{
	json__open(json, "marks", '[');
	for (size_t i = 0; i < html->mark_count; i++) {
		const struct mark *mark = &html->marks[i];

		/* OOM records cover the failures that matter, and each would show twice. */
		if (html->has_ooms && !strcmp(mark->kind, "failure"))
			continue;

		json__open(json, NULL, '{');
		json__text(json, "kind", mark->kind);
		json__unsigned(json, "time", page_time(html->stream, mark->time_ns));
		json__signed(json, "device", mark->device);
		json__signed(json, "pid", mark->pid);
		json__unsigned(json, "number", mark->number);
		json__unsigned(json, "suppressed", mark->suppressed);
		json__close(json, '}');
	}
	json__close(json, ']');
}

static bool is_from(const struct suspect *suspect, const struct origin *origin)
{
	bool has_pid = !suspect->pid_count;

	for (size_t i = 0; i < suspect->pid_count; i++)
		has_pid |= suspect->pids[i] == origin->process->pid;
	return has_pid && suspect->blocks && suspect->pool == origin->pool &&
	       suspect->stack == origin->stack &&
	       (origin->stack || !strcmp(suspect->owner ?: "", origin->owner ?: ""));
}

/* @by_stack lists the origins of each stack, so that many suspects and many origins do not
 * multiply. */
static void write_own_origins(const struct keyed *by_stack, const struct suspect *suspect,
			      struct json *json)
{
	const struct siblings *siblings = keyed__find(by_stack, (uintptr_t)suspect->stack, 0, 0);

	for (size_t i = 0; siblings && i < siblings->count; i++)
		if (is_from(suspect, siblings->origins[i]->thing))
			json__unsigned(json, NULL, siblings->origins[i]->number);
}

static void write_suspect(struct html *html, const struct keyed *by_stack,
			  const struct suspect *suspect, struct json *json)
{
	json__open(json, NULL, '{');
	json__text(json, "verdict", verdict__name(suspect->verdict));
	json__text(json, "evidence", suspect->evidence);
	json__text(json, "advice", suspect->advice);
	json__text(json, "what", suspect->what);
	json__text(json, "type", suspect->type);
	json__signed(json, "device", suspect->device);
	json__text(json, "heldBy", suspect->held_by);
	json__text(json, "owner", suspect->owner);
	json__unsigned(json, "stack", stack_number(html, suspect->stack));
	json__signed(json, "caller",
		     suspect->caller ? (int64_t)number_of(&html->frames, suspect->caller) : -1);
	json__unsigned(json, "bytes", suspect->bytes);
	json__unsigned(json, "blocks", suspect->blocks);
	json__unsigned(json, "errorBytes", suspect->error_bytes);
	json__unsigned(json, "unknownBytes", suspect->unknown_bytes);
	json__unsigned(json, "rate", to_whole(suspect->bytes_per_second));
	json__bool(json, "isGrowing", suspect->is_growing);
	levels__write_holder(&html->levels, suspect, json);
	json__open(json, "pids", '[');
	for (size_t i = 0; i < suspect->pid_count; i++)
		json__signed(json, NULL, suspect->pids[i]);
	json__close(json, ']');
	json__open(json, "origins", '[');
	write_own_origins(by_stack, suspect, json);
	for (size_t i = 0; i < suspect->part_count; i++)
		write_own_origins(by_stack, &suspect->parts[i], json);
	json__close(json, ']');
	json__close(json, '}');
}

static void write_conclusion(struct html *html, const struct conclusion *conclusion,
			     struct json *json)
{
	struct keyed by_stack = { 0 };

	for_each_item(const struct numbered, known, &html->origins) {
		const struct origin *origin = known->thing;
		struct siblings *siblings =
			keyed__at(&by_stack, (uintptr_t)origin->stack, 0, 0, sizeof(*siblings));

		siblings->origins = array_grow(siblings->origins, siblings->count, sizeof(void *));
		siblings->origins[siblings->count++] = known;
	}
	json__text(json, "result", result__name(conclusion->result));
	json__text(json, "conclusion", conclusion->text ?: "");
	json__open(json, "suspects", '[');
	for (size_t i = 0; i < conclusion->count; i++)
		write_suspect(html, &by_stack, &conclusion->suspects[i], json);
	json__close(json, ']');
	for_each_item(struct siblings, siblings, &by_stack)
		free(siblings->origins);
	keyed__clear(&by_stack);
}

static void write_about(const struct html *html, struct json *json)
{
	const struct stream *stream = html->stream;
	const struct process *process = stream->process_count ? stream->processes[0] : NULL;

	json__unsigned(json, "processes", stream->process_count);
	if (process) {
		json__text(json, "comm", process->comm);
		json__signed(json, "pid", process->pid);
		json__text(json, "host", process->run->host);
	}
	json__unsigned(json, "startMs", stream->start_ns / NS_PER_MS);
	json__unsigned(json, "from", page_time(stream, stream->start_ns));
	json__unsigned(json, "to", page_time(stream, stream->now_ns));
	json__unsigned(json, "lost", stream->lost);
	json__unsigned(json, "shortStacks", stream->short_stacks);
	json__bool(json, "hasDoubts", stream->has_doubts);
	json__bool(json, "isSampled", stream->is_sampled);
	json__bool(json, "isCutShort", stream->is_cut_short);
}

static void write_pools(struct html *html, struct json *json)
{
	size_t count;
	const struct pool **pools = stream__sorted_pools(html->stream, &count);

	json__open(json, "pools", '[');
	for (size_t i = 0; i < count; i++)
		history__write(history_of(html, pools[i]), html->stream, json);
	json__close(json, ']');
	free(pools);
}

void html__write(struct html *html, const struct conclusion *conclusion,
		 const struct filter *filter, FILE *out)
{
	char *kept = filter__describe(filter, html->stream);
	struct json json = { 0 };

	json__open(&json, NULL, '{');
	write_about(html, &json);
	write_marks(html, &json);
	json__text(&json, "filter", kept);
	levels__write(&html->levels, &json);
	write_conclusion(html, conclusion, &json);
	/* Each of these three numbers what the next one lists. */
	write_origins(html, &json);
	write_stacks(html, &json);
	write_frames(html, &json);
	write_pools(html, &json);
	json__close(&json, '}');
	write_page(out, &json);
	json__clear(&json);
	free(kept);
}
