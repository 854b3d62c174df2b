/* The history of one address: every block that held it, and every operator that touched it. */
#include "analysis/analysis.h"

#include <stdlib.h>
#include <string.h>

#include "util/log.h"
#include "util/mem.h"

struct touch {
	struct event event; /* its name is the operator's; it has no attributes or block */
	uint64_t size;
	bool is_after_free;
};

/* The last block that held the address, if it was freed and nothing has taken its place. */
struct hole {
	uint64_t address, size;
};

struct watch {
	struct analysis analysis;
	struct by_id holes;	/* by process */
	struct keyed operators; /* the one under way, by process and thread */
	struct intern names;
	struct touch *touches;
	size_t count;
};

static bool covers(uint64_t start, uint64_t size, uint64_t address)
{
	return start && address - start < (size ? size : 1);
}

static bool is_watched(const struct watch *watch, uint64_t start, uint64_t size)
{
	const struct question *question = watch->analysis.question;

	return question->has_watch && covers(start, size, question->watch);
}

static struct hole *hole_of(struct watch *watch, const struct process *process)
{
	return by_id__at(&watch->holes, process->id, sizeof(struct hole));
}

static const char **operator_of(struct watch *watch, const struct event *event)
{
	return keyed__at(&watch->operators, event->process->id, (uint64_t)event->tid, 0,
			 sizeof(void *));
}

static void add_touch(struct watch *watch, const struct event *event, uint64_t address,
		      uint64_t size)
{
	bool is_memory = opens_or_ends(event->kind) || event->kind == EVENT_MALLOC_FAILED ||
			 event->kind == EVENT_FREE_FAILED;
	struct touch *touch;

	watch->touches = array_grow(watch->touches, watch->count, sizeof(*touch));
	touch = &watch->touches[watch->count++];
	*touch = (struct touch){ *event, size, false };
	touch->event.address = address;
	touch->event.name =
		is_memory ? *operator_of(watch, event) : intern__text(&watch->names, event->name);
	touch->is_after_free =
		hole_of(watch, event->process)->address && !(is_memory && event->block);
}

static void on_operator(struct watch *watch, const struct event *event)
{
	bool starts = event->type->role == ROLE_OPERATOR_START;
	uint64_t address, size;

	*operator_of(watch, event) = starts ? intern__text(&watch->names, event->name) : NULL;
	if (starts && attr_list__number(&event->attrs, "workspace_ptr", &address) &&
	    attr_list__number(&event->attrs, "workspace_size", &size) && size &&
	    is_watched(watch, address, size))
		add_touch(watch, event, address, size);
}

static void on_event(struct listener *listener, const struct event *event)
{
	struct watch *watch = (struct watch *)listener;
	const struct block *block = event->block;
	const struct hole *hole;
	uint64_t size;

	if (!watch->analysis.question->has_watch || event->kind == EVENT_OOM_DETAIL)
		return;
	if (event->kind == EVENT_OP_LAUNCH) {
		on_operator(watch, event);
		return;
	}
	hole = hole_of(watch, event->process);
	/* Without a size, it may reach to the end of the block that it points into. */
	if (!attr_list__number(&event->attrs, "size", &size))
		size = block ? block->address + block->size - event->address :
		       covers(hole->address, hole->size, event->address) ?
			       hole->address + hole->size - event->address :
			       0;
	if (is_watched(watch, event->address, size))
		add_touch(watch, event, event->address, size);
}

static void block_opened(struct listener *listener, const struct block *block)
{
	struct watch *watch = (struct watch *)listener;

	if (is_watched(watch, block->address, block->size))
		*hole_of(watch, block->origin->process) = (struct hole){ 0 };
}

static void block_ended(struct listener *listener, const struct block *block,
			enum block_state state, uint64_t time_ns)
{
	struct watch *watch = (struct watch *)listener;

	(void)time_ns;
	if (state == BLOCK_FREED && is_watched(watch, block->address, block->size))
		*hole_of(watch, block->origin->process) =
			(struct hole){ block->address, block->size };
}

/* The allocation that took the address again may be among the lost. */
static void on_loss(struct listener *listener, const struct loss *loss)
{
	if (loss->process)
		*hole_of((struct watch *)listener, loss->process) = (struct hole){ 0 };
}

static void show(struct analysis *analysis, struct view *view)
{
	const struct watch *watch = (struct watch *)analysis;

	if (analysis->question->has_watch && !watch->count)
		log_line("warning: nothing in the trace touches the address given to --watch");
	view__whole_table(view, "watch", "The watched address");
	for (size_t i = 0; i < watch->count; i++) {
		const struct touch *touch = &watch->touches[i];
		const struct event *event = &touch->event;

		view__row(view);
		view__number(view, "time_ns", CELL_TIME, event->time_ns);
		show_pid(view, event->process);
		view__device(view, event->device);
		view__text(view, "event", event__kind_name(event));
		view__text(view, "event_type", event->type->name);
		view__number(view, "addr", CELL_ADDRESS, event->address);
		view__maybe(view, "bytes", CELL_BYTES, touch->size, touch->size);
		view__caveat(view, "after_free", CELL_FLAG, touch->is_after_free);
		view__text(view, "operator", event->name);
		view__stack(view, event->stack);
	}
}

static void clear(struct analysis *analysis)
{
	struct watch *watch = (struct watch *)analysis;

	by_id__clear(&watch->holes);
	keyed__clear(&watch->operators);
	intern__clear(&watch->names);
	free(watch->touches);
}

struct analysis *watch__new(struct stream *stream, const struct question *question)
{
	const struct analysis model = { .listener = { .event = on_event,
						      .block_opened = block_opened,
						      .block_ended = block_ended,
						      .loss = on_loss },
					.show = show,
					.clear = clear };

	return analysis__new(model, sizeof(struct watch), stream, question);
}
