#include "analysis/analysis.h"

#include <stdlib.h>
#include <string.h>

#include "trace/stack.h"
#include "util/mem.h"

struct analysis *analysis__new(struct analysis model, size_t size, struct stream *stream,
			       const struct question *question)
{
	struct analysis *analysis = xcalloc(1, size);

	*analysis = model;
	analysis->stream = stream;
	analysis->question = question;
	stream__listen(stream, &analysis->listener);
	return analysis;
}

void analysis__free(struct analysis *analysis)
{
	stream__unlisten(analysis->stream, &analysis->listener);
	analysis->clear(analysis);
	free(analysis);
}

void show_attr(struct view *view, const char *heading, enum cell_kind kind,
	       const struct attr_list *attrs, const char *key)
{
	const struct attr *attr = attr_list__find(attrs, key);
	uint64_t value = attr ? attr->as_unsigned : 0;
	bool is_known = (attr && attr->type == ATTR_SIGNED && kind == CELL_CHANGE) ||
			attr_list__number(attrs, key, &value);

	view__maybe(view, heading, kind, value, is_known);
}

void show_pid(struct view *view, const struct process *process)
{
	view__number(view, "pid", CELL_COUNT, (uint64_t)process->pid);
}

void show_tally(struct view *view, const struct tally *tally)
{
	view__number(view, "bytes", CELL_BYTES, tally->bytes);
	view__caveat(view, "error_bytes", CELL_BYTES, margin_of_error(tally->variance));
	view__number(view, "blocks", CELL_COUNT, tally__blocks(tally));
}

void findings__add(struct keyed *findings, const struct block *block, uint64_t tag)
{
	struct finding *finding = keyed__at(findings, block->origin->id, tag, 0, sizeof(*finding));

	if (!finding->origin || block->id < finding->first_id)
		*finding = (struct finding){ block->origin,	 tag,
					     finding->tally,	 block->id,
					     block->start_ns,	 block->address,
					     block->kernel_index };
	tally__add(&finding->tally, block);
}

static int compare_findings(const void *left, const void *right)
{
	const struct finding *a = *(void *const *)left, *b = *(void *const *)right;

	return ORDER(b->tally.bytes, a->tally.bytes)   ?:
		       ORDER(a->first_id, b->first_id) ?:
							 ORDER(a->tag, b->tag);
}

void findings__sort(struct keyed *findings)
{
	keyed__sort(findings, compare_findings);
}

void finding__show(const struct finding *finding, struct view *view)
{
	show_pid(view, finding->origin->process);
	view__pool(view, finding->origin->pool);
	show_tally(view, &finding->tally);
	view__number(view, "first_addr", CELL_ADDRESS, finding->address);
	view__number(view, "first_ns", CELL_TIME, finding->start_ns);
	view__text(view, "owner", finding->origin->owner);
	view__stack(view, finding->origin->stack);
}

struct kept_event *kept_events__add(struct kept_events *kept, const struct event *event)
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
	return copy;
}

void kept_events__clear(struct kept_events *kept)
{
	while (kept->count)
		free(kept->items[--kept->count]);
	free(kept->items);
	intern__clear(&kept->texts);
}
