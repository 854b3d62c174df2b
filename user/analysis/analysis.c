#include "analysis/analysis.h"

#include <stdlib.h>
#include <string.h>

#include "formats/frames.h"
#include "util/mem.h"

void show_attr(struct view *view, const char *heading, enum cell_kind kind,
	       const struct saved_attrs *attrs, const char *key)
{
	const struct attr *attr = saved_attrs__find(attrs, key);
	uint64_t value = attr ? attr->as_unsigned : 0;
	bool is_known = (attr && attr->type == ATTR_SIGNED && kind == CELL_CHANGE) ||
			saved_attrs__number(attrs, key, &value);

	view__maybe(view, heading, kind, value, is_known);
}

void show_pid(struct view *view, const struct saved_process *process)
{
	view__number(view, "pid", CELL_COUNT, (uint64_t)process->pid);
}

void show_tally(struct view *view, const struct tally *tally)
{
	view__number(view, "bytes", CELL_BYTES, tally->bytes);
	view__caveat(view, "error_bytes", CELL_BYTES, tally__error(tally));
	view__number(view, "blocks", CELL_COUNT, tally__blocks(tally));
}

bool is_tensor_pool(const char *type)
{
	return !strcmp(type, "PTA") || !strncmp(type, "TORCH_", strlen("TORCH_"));
}

uint64_t text_key(struct intern *shared, const char *text)
{
	return (uintptr_t)intern__text(shared, text);
}

static uint64_t file_key(struct intern *shared, const char *path)
{
	return text_key(shared, path ? basename(path) : NULL);
}

/* An offset stands in only for a missing name, and outside any module it is a bare address. */
uint64_t stack_key(struct intern *shared, const struct saved_stack *stack)
{
	uint64_t key = 0;

	for (uint32_t i = 0; stack && i < stack->native_count + stack->python_count; i++) {
		const struct saved_frame *frame = saved_frame_at(stack, i);
		const uint64_t link[] = { key,
					  text_key(shared, frame->function),
					  file_key(shared, frame->module),
					  file_key(shared, frame->file),
					  frame->line,
					  frame->module && !frame->function ? frame->offset : 0 };

		key = (uintptr_t)intern__bytes(shared, link, sizeof(link), 0, NULL);
	}
	return key;
}

struct finding *findings__add(struct keyed *findings, const struct saved_block *block, uint64_t tag)
{
	struct finding *finding =
		keyed__at(findings, block->process->id, block->site->id, tag, sizeof(*finding));

	if (!finding->site || block->start_ns < finding->start_ns)
		*finding = (struct finding){ block->process,  block->site,    tag, finding->tally,
					     block->start_ns, block->address, 0 };
	tally__add(&finding->tally, block);
	return finding;
}

static int compare_findings(const void *left, const void *right)
{
	const struct finding *a = *(void *const *)left, *b = *(void *const *)right;

	return ORDER(b->tally.bytes, a->tally.bytes)   ?:
		       ORDER(a->start_ns, b->start_ns) ?:
							 ORDER(a->tag, b->tag);
}

void findings__sort(struct keyed *findings)
{
	keyed__sort(findings, compare_findings);
}

void finding__show(const struct finding *finding, struct view *view)
{
	show_pid(view, finding->process);
	view__pool(view, finding->site->pool);
	show_tally(view, &finding->tally);
	view__number(view, "first_addr", CELL_ADDRESS, finding->address);
	view__number(view, "first_ns", CELL_TIME, finding->start_ns);
	view__text(view, "owner", finding->site->owner);
	view__stack(view, finding->site->stack);
}

struct saved_event *kept_events__add(struct kept_events *kept, const struct saved_event *event)
{
	struct kept_event *copy =
		xcalloc(1, sizeof(*copy) + event->attrs.count * sizeof(struct attr));

	copy->event = *event;
	copy->event.name = intern__text(&kept->texts, event->name);
	copy->event.attrs.items = copy->attrs;
	if (event->block) {
		copy->block = *event->block;
		copy->event.block = &copy->block;
	}
	for (size_t i = 0; i < event->attrs.count; i++) {
		struct attr *attr = &copy->attrs[i];

		*attr = event->attrs.items[i];
		attr->key = intern__text(&kept->texts, attr->key);
		if (attr->type == ATTR_TEXT)
			attr->as_text = intern__text(&kept->texts, attr->as_text);
	}
	kept->items = array_grow(kept->items, kept->count, sizeof(void *));
	kept->items[kept->count++] = copy;
	return &copy->event;
}

void kept_events__clear(struct kept_events *kept)
{
	while (kept->count)
		free(kept->items[--kept->count]);
	free(kept->items);
	intern__clear(&kept->texts);
}
