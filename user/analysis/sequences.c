#include "analysis/sequences.h"

#include <stdlib.h>
#include <string.h>

#include "analysis/align.h"
#include "util/log.h"
#include "util/mem.h"

struct entry {
	uint64_t next_size; /* msMemScope's figure: the size of the first pool event after it */
	uint64_t allocated; /* since the entry before */
};

struct sequence {
	const char **names;
	struct entry *entries;
	size_t count, sized; /* the rest wait for a pool event */
	uint64_t allocated;
};

struct device {
	int number;
	struct sequence sides[SIDE_COUNT];
};

static struct sequence *sequence_of(struct sequences *sequences, enum side_name side, int number)
{
	struct device *device =
		keyed__at(&sequences->devices, (uint64_t)number, 0, 0, sizeof(*device));

	device->number = number;
	return &device->sides[side];
}

static void take_pool_event(struct sequence *sequence, const struct event *event)
{
	while (sequence->sized < sequence->count)
		sequence->entries[sequence->sized++].next_size = event->block->size;
	if (event->kind == EVENT_MALLOC)
		sequence->allocated += block__bytes(event->block);
}

static bool is_entry(enum alignment alignment, const struct type *type)
{
	if (alignment == ALIGN_OP)
		return type->role == ROLE_OPERATOR_END;
	return alignment == ALIGN_KERNEL && type == TYPE(KERNEL_LAUNCH);
}

void sequences__take(struct sequences *sequences, enum side_name side, const struct event *event)
{
	struct sequence *sequence;

	if (event->block &&
	    (event->type->role == ROLE_TENSORS || event->type->role == ROLE_GRAPH)) {
		take_pool_event(sequence_of(sequences, side, event->device), event);
		/* An operator whose device is not known may have used any. */
		if (event->device != NO_DEVICE)
			take_pool_event(sequence_of(sequences, side, NO_DEVICE), event);
	}
	if (!is_entry(sequences->alignment, event->type))
		return;
	sequence = sequence_of(sequences, side, event->device);
	sequence->names = array_grow(sequence->names, sequence->count, sizeof(void *));
	sequence->entries = array_grow(sequence->entries, sequence->count, sizeof(struct entry));
	sequence->names[sequence->count] = intern__text(&sequences->names, event->name);
	sequence->entries[sequence->count++] = (struct entry){ .allocated = sequence->allocated };
	sequence->allocated = 0;
}

static void show_pair(const struct device *device, size_t position, struct pairing pair,
		      struct view *view)
{
	const struct sequence *base = &device->sides[SIDE_BASE],
			      *compare = &device->sides[SIDE_COMPARE];
	bool has_base = pair.base != NO_PARTNER, has_compare = pair.compare != NO_PARTNER;
	struct entry a = has_base ? base->entries[pair.base] : (struct entry){ 0 };
	struct entry b = has_compare ? compare->entries[pair.compare] : (struct entry){ 0 };
	bool is_same = has_base && has_compare && !memcmp(&a, &b, sizeof(a));

	if ((is_same && !view->is_for_programs) || !view__row(view))
		return;
	view__device(view, device->number);
	view__number(view, "position", CELL_COUNT, position + 1);
	view__maybe(view, "base_bytes", CELL_BYTES, a.next_size, has_base);
	view__maybe(view, "compare_bytes", CELL_BYTES, b.next_size, has_compare);
	view__number(view, "diff_bytes", CELL_CHANGE, b.next_size - a.next_size);
	view__number(view, "diff_allocated_bytes", CELL_CHANGE, b.allocated - a.allocated);
	view__text(view, "name", has_base ? base->names[pair.base] : compare->names[pair.compare]);
}

static int compare_devices(const void *left, const void *right)
{
	const struct device *a = *(void *const *)left, *b = *(void *const *)right;

	return ORDER((unsigned int)a->number, (unsigned int)b->number);
}

void sequences__show(struct sequences *sequences, struct view *view)
{
	keyed__sort(&sequences->devices, compare_devices);
	view__table(view, "aligned",
		    sequences->alignment == ALIGN_KERNEL ? "Kernels that differ, in order" :
							   "Operators that differ, in order");
	for (size_t i = 0; i < sequences->devices.count; i++) {
		const struct device *device = sequences->devices.items[i];
		const struct sequence *sides = device->sides;
		size_t count = 0;
		struct pairing *pairs =
			align(sides[SIDE_BASE].names, sides[SIDE_BASE].count,
			      sides[SIDE_COMPARE].names, sides[SIDE_COMPARE].count, &count);

		if (!pairs)
			log_line(
				"warning: a device's sequences differ in over %d places, and are left "
				"out; compare less, with --steps",
				MAX_EDITS);
		view__next_group(view);
		for (size_t j = 0; pairs && j < count; j++)
			show_pair(device, j, pairs[j], view);
		free(pairs);
	}
}

void sequences__clear(struct sequences *sequences)
{
	for (size_t i = 0; i < sequences->devices.count; i++) {
		struct device *device = sequences->devices.items[i];

		for (size_t side = 0; side < SIDE_COUNT; side++) {
			free(device->sides[side].names);
			free(device->sides[side].entries);
		}
	}
	keyed__clear(&sequences->devices);
	intern__clear(&sequences->names);
}
