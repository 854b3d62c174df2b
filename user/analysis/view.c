#include "analysis/view.h"

#include <string.h>

static void put(struct view *view, const struct cell *cell)
{
	if (!view->is_hidden)
		view->cell(view, cell);
}

void view__whole_table(struct view *view, const char *key, const char *title)
{
	view->table(view, key, title);
	view->limit = view->in_group = view->left_out = 0;
	view->is_hidden = false;
	for (const char *const *hidden = view->hidden_keys; hidden && *hidden; hidden++)
		view->is_hidden |= !strcmp(*hidden, key);
}

void view__table(struct view *view, const char *key, const char *title)
{
	view__whole_table(view, key, title);
	view->limit = view->top;
}

void view__next_group(struct view *view)
{
	view->in_group = 0;
}

bool view__row(struct view *view)
{
	bool is_full = view->limit && view->in_group++ >= view->limit;

	if (view->is_hidden)
		return false;
	view->left_out += is_full;
	if (!is_full)
		view->row(view);
	return !is_full;
}

void view__maybe(struct view *view, const char *key, enum cell_kind kind, uint64_t value,
		 bool is_known)
{
	put(view, &(struct cell){ key, is_known ? kind : CELL_NULL, .number = value });
}

void view__number(struct view *view, const char *key, enum cell_kind kind, uint64_t value)
{
	view__maybe(view, key, kind, value, true);
}

void view__caveat(struct view *view, const char *key, enum cell_kind kind, uint64_t value)
{
	view__maybe(view, key, kind, value, value || view->is_for_programs);
}

void view__text(struct view *view, const char *key, const char *text)
{
	put(view, &(struct cell){ key, text ? CELL_TEXT : CELL_NULL, .text = text });
}

void view__device(struct view *view, int device)
{
	view__maybe(view, "device", CELL_DEVICE, (uint64_t)device, device != NO_DEVICE);
}

void view__pool(struct view *view, const struct pool *pool)
{
	view__device(view, pool->device);
	view__text(view, "event_type", pool->type->name);
}

void view__note(struct view *view, const char *key, const char *text)
{
	put(view, &(struct cell){ key, CELL_NOTE, .text = text });
}

void view__stack(struct view *view, const struct stack *stack)
{
	put(view, &(struct cell){ "stack", CELL_STACK, .stack = stack });
}

void view__portions(struct view *view, const char *key, const struct portion *portions,
		    size_t count)
{
	put(view, &(struct cell){ key, CELL_PORTIONS, .portions = portions, .count = count });
}

void view__pids(struct view *view, const char *key, const pid_t *pids, size_t count)
{
	put(view, &(struct cell){ key, CELL_PIDS, .pids = pids, .count = count });
}

void view__conclusion(struct view *view, const char *result, const char *text)
{
	put(view, &(struct cell){ "conclusion", CELL_CONCLUSION, .text = text, .result = result });
}
