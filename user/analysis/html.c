/* Gathers the data of the page in formats/html/. */
#include "analysis/html.h"

#include <stdlib.h>
#include <string.h>

#include "formats/frames.h"
#include "formats/html/history.h"
#include "formats/html/page.h"
#include "util/clock.h"
#include "util/containers.h"
#include "util/mem.h"

struct page_site {
	const struct saved_site *site;
	pid_t pid;
	uint64_t index;
};

struct page_frame {
	struct path_frame frame;
	uint64_t index;
};

struct mark {
	const char *kind;
	uint64_t time_ns;
	int device; /* NO_DEVICE for all */
	pid_t pid;
	uint64_t number;     /* the step, the bytes asked for, or the records lost */
	uint64_t suppressed; /* more failures that an OOM stands for */
};

struct html {
	struct listener listener;
	struct keyed pools, sites, frames;
	const struct saved_stack **stacks;
	struct mark *marks;
	struct by_id open_blocks; /* by slot: the index in its pool's history */
	size_t stack_count, mark_count;
	const struct saved_process *first_process;
	uint64_t process_count;
};

static struct html *of_listener(struct listener *listener)
{
	return (struct html *)listener;
}

static void on_process(struct listener *self, const struct saved_process *process)
{
	if (!of_listener(self)->process_count++)
		of_listener(self)->first_process = process;
}

static void on_stack(struct listener *self, const struct saved_stack *stack)
{
	struct html *html = of_listener(self);

	html->stacks = array_grow(html->stacks, html->stack_count, sizeof(struct saved_stack *));
	html->stacks[html->stack_count++] = stack;
}

static struct history *history_of(struct html *html, const struct saved_block *block)
{
	return keyed__at(&html->pools, block->site->pool->id, 0, 0, sizeof(struct history));
}

static size_t *index_of(struct html *html, const struct saved_block *block)
{
	return by_id__at(&html->open_blocks, block->slot, sizeof(size_t));
}

static void on_opened(struct listener *self, const struct saved_block *block)
{
	struct html *html = of_listener(self);
	struct page_site *site =
		keyed__at(&html->sites, block->site->id, block->process->id, 0, sizeof(*site));

	if (!site->site)
		*site = (struct page_site){ block->site, block->process->pid,
					    html->sites.count - 1 };
	*index_of(html, block) = history__open(history_of(html, block), block, site->index);
}

static void on_ended(struct listener *self, const struct saved_block *block, enum block_state state,
		     uint64_t time_ns)
{
	struct html *html = of_listener(self);

	history__close(history_of(html, block), *index_of(html, block), state, time_ns);
}

static void add_mark(struct listener *self, struct mark mark)
{
	struct html *html = of_listener(self);

	html->marks = array_grow(html->marks, html->mark_count, sizeof(mark));
	html->marks[html->mark_count++] = mark;
}

static void on_step(struct listener *self, const struct saved_process *process, uint64_t time_ns)
{
	add_mark(self, (struct mark){ "step", time_ns, NO_DEVICE, process->pid,
				      .number = process->step });
}

static void on_loss(struct listener *self, const struct saved_loss *loss)
{
	add_mark(self,
		 (struct mark){ "loss", loss->time_ns, NO_DEVICE,
				loss->process ? loss->process->pid : 0, .number = loss->count });
}

static void on_event(struct listener *self, const struct saved_event *event)
{
	struct mark mark = { "oom", event->time_ns, event->device, event->process->pid, 0, 0 };

	if (!strcmp(event->type, "OOM_TRIGGER")) {
		saved_attrs__number(&event->attrs, "req_size", &mark.number);
		saved_attrs__number(&event->attrs, "suppressed", &mark.suppressed);
		add_mark(self, mark);
	} else if (!strcmp(event->event, "MALLOC_FAILED")) {
		mark.kind = "failure";
		saved_attrs__number(&event->attrs, "size", &mark.number);
		add_mark(self, mark);
	}
}

struct html *html__new(void)
{
	struct html *html = xcalloc(1, sizeof(*html));

	html->listener = (struct listener){ .process = on_process,
					    .stack = on_stack,
					    .rare_event = on_event,
					    .block_opened = on_opened,
					    .block_ended = on_ended,
					    .step_began = on_step,
					    .loss = on_loss };
	return html;
}

void html__free(struct html *html)
{
	if (!html)
		return;
	for (size_t i = 0; i < html->pools.count; i++)
		history__clear(html->pools.items[i]);
	keyed__clear(&html->pools);
	keyed__clear(&html->sites);
	keyed__clear(&html->frames);
	free(html->stacks);
	free(html->marks);
	by_id__clear(&html->open_blocks);
	free(html);
}

struct listener *html__listener(struct html *html)
{
	return &html->listener;
}

static void write_frame_index(struct html *html, struct json *json, struct path_frame frame)
{
	struct page_frame *known =
		keyed__at(&html->frames, frame.is_python, frame.frame->id, 0, sizeof(*known));

	if (!known->frame.frame)
		*known = (struct page_frame){ frame, html->frames.count - 1 };
	json__unsigned(json, NULL, known->index);
}

/* Each is [id, its call path, its native frames], outermost first. */
static void write_stacks(struct html *html, struct json *json)
{
	json__open(json, "stacks", '[');
	for (size_t i = 0; i < html->stack_count; i++) {
		const struct saved_stack *stack = html->stacks[i];
		size_t count;
		struct path_frame *path = call_path(stack, &count);

		json__open(json, NULL, '[');
		json__unsigned(json, NULL, stack->id);
		json__open(json, NULL, '[');
		while (count--)
			write_frame_index(html, json, path[count]);
		json__close(json, ']');
		json__open(json, NULL, '[');
		for (count = stack->native_count; count--;)
			write_frame_index(html, json,
					  (struct path_frame){ stack->native[count], false });
		json__close(json, ']');
		json__close(json, ']');
		free(path);
	}
	json__close(json, ']');
}

static void write_frames(const struct html *html, struct json *json)
{
	json__open(json, "frames", '[');
	for (size_t i = 0; i < html->frames.count; i++) {
		const struct page_frame *known = html->frames.items[i];
		const struct saved_frame *frame = known->frame.frame;
		char *name = frame_name(frame);

		json__open(json, NULL, '[');
		json__text(json, NULL, name);
		json__text(json, NULL, frame->file ? frame->file : frame->module);
		json__unsigned(json, NULL, frame->line);
		json__bool(json, NULL, known->frame.is_python);
		json__close(json, ']');
		free(name);
	}
	json__close(json, ']');
}

static void write_sites(const struct html *html, struct json *json)
{
	json__open(json, "sites", '[');
	for (size_t i = 0; i < html->sites.count; i++) {
		const struct page_site *site = html->sites.items[i];

		json__open(json, NULL, '[');
		json__unsigned(json, NULL, site->site->stack ? site->site->stack->id : 0);
		json__text(json, NULL, site->site->owner);
		json__signed(json, NULL, site->pid);
		json__close(json, ']');
	}
	json__close(json, ']');
}

static void write_marks(const struct html *html, const struct read_totals *totals,
			struct json *json)
{
	json__open(json, "marks", '[');
	for (size_t i = 0; i < html->mark_count; i++) {
		const struct mark *mark = &html->marks[i];

		json__open(json, NULL, '{');
		json__text(json, "kind", mark->kind);
		json__unsigned(json, "time", page_time(totals, mark->time_ns));
		json__signed(json, "device", mark->device);
		json__signed(json, "pid", mark->pid);
		json__unsigned(json, "number", mark->number);
		json__unsigned(json, "suppressed", mark->suppressed);
		json__close(json, '}');
	}
	json__close(json, ']');
}

static void write_suspect(const struct suspect *suspect, struct json *json)
{
	json__open(json, NULL, '{');
	json__text(json, "verdict", verdict__name(suspect->verdict));
	json__text(json, "evidence", suspect->evidence);
	json__text(json, "type", suspect->pool->type);
	json__signed(json, "device", suspect->pool->device);
	json__unsigned(json, "stack", suspect->stack ? suspect->stack->id : 0);
	json__unsigned(json, "bytes", suspect->bytes);
	json__unsigned(json, "blocks", suspect->blocks);
	json__unsigned(json, "errorBytes", suspect->error_bytes);
	json__unsigned(json, "unknownBytes", suspect->unknown_bytes);
	json__close(json, '}');
}

static void write_about(const struct html *html, const struct read_totals *totals,
			struct json *json)
{
	const struct saved_process *process = html->first_process;

	json__unsigned(json, "processes", html->process_count);
	if (process) {
		json__text(json, "comm", process->comm);
		json__signed(json, "pid", process->pid);
		json__text(json, "host", process->run->host);
	}
	json__unsigned(json, "startMs", totals->start_ns / NS_PER_MS);
	json__unsigned(json, "duration", page_time(totals, totals->end_ns));
	json__unsigned(json, "lost", totals->lost);
	json__bool(json, "isSampled", totals->is_sampled);
	json__bool(json, "isCutShort", totals->is_cut_short);
}

void html__write(struct html *html, const struct read_totals *totals,
		 const struct suspect *suspects, size_t suspect_count, FILE *out)
{
	struct json json = { 0 };

	json__open(&json, NULL, '{');
	write_about(html, totals, &json);
	write_stacks(html, &json);
	write_frames(html, &json);
	write_sites(html, &json);
	write_marks(html, totals, &json);
	json__open(&json, "suspects", '[');
	for (size_t i = 0; i < suspect_count; i++)
		write_suspect(&suspects[i], &json);
	json__close(&json, ']');
	json__open(&json, "pools", '[');
	for (size_t i = 0; i < html->pools.count; i++)
		history__write(html->pools.items[i], totals, &json);
	json__close(&json, ']');
	json__close(&json, '}');
	write_page(out, &json);
	json__clear(&json);
}
