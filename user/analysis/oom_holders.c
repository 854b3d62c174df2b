#include "analysis/oom_holders.h"

#include <stdlib.h>

#include "analysis/analysis.h"
#include "util/mem.h"

/* The first ones tell the cause. */
#define MAX_SCENES 100
#define MAX_ROWS 10

enum side {
	BEFORE,
	AFTER,
	SIDES
};

struct held {
	const char *path, *kind;
	const struct type *type;
	int device;
	uint64_t bytes, blocks;
};

struct largest {
	bool is_taken;
	uint64_t time_ns;
	struct held rows[MAX_ROWS]; /* those that are unused have no bytes */
};

struct oom_scene {
	uint64_t number, time_ns;
	const struct process *process;
	int device;
	struct largest sides[SIDES];
};

static void rank(struct largest *largest, struct held row)
{
	for (size_t i = 0; i < MAX_ROWS; i++) {
		if (row.bytes > largest->rows[i].bytes) {
			const struct held lesser = largest->rows[i];

			largest->rows[i] = row;
			row = lesser;
		}
	}
}

static bool is_on(int device, int wanted)
{
	return wanted == UNKNOWN_DEVICE ? device != NO_DEVICE : device == wanted;
}

/* Takes the last inspection for the side of the failure on which it began. One that was under way
 * may have seen either state, and counts as before. One that read nothing tells nothing.
 */
static void take_last(const struct holders *holders, struct oom_scene *scene)
{
	const struct process_holders *of = holders__of(holders, scene->process);
	struct largest largest = { .is_taken = true };
	const size_t last = of->count - 1;
	enum side side;

	if (!of->count || scene->sides[AFTER].is_taken)
		return;
	largest.time_ns = of->times_ns[last];
	side = largest.time_ns >= scene->time_ns ? AFTER : BEFORE;
	for_each_item(const struct holder, holder, &of->holders)
		if (is_on(holder->device, scene->device))
			rank(&largest, (struct held){ holder->path, holder->kind, holder->type,
						      holder->device, holder->bytes[last],
						      holder->blocks[last] });
	if (largest.rows[0].bytes || !of->is_partial[last])
		scene->sides[side] = largest;
}

static void on_reading(struct listener *listener, const struct reading *reading)
{
	struct oom_holders *ooms = (struct oom_holders *)listener;

	for (size_t i = 0; reading->kind == READING_INSPECTION && i < ooms->count; i++)
		if (ooms->scenes[i].process == reading->process)
			take_last(&ooms->holders, &ooms->scenes[i]);
}

void oom_holders__listen(struct oom_holders *ooms, struct stream *stream)
{
	holders__listen(&ooms->holders, stream);
	ooms->listener.reading = on_reading;
	stream__listen(stream, &ooms->listener);
}

void oom_holders__clear(struct oom_holders *ooms)
{
	stream__unlisten(ooms->holders.stream, &ooms->listener);
	holders__clear(&ooms->holders);
	free(ooms->scenes);
}

void oom_holders__add(struct oom_holders *ooms, const struct event *trigger, uint64_t number)
{
	if (ooms->count == MAX_SCENES)
		return;
	ooms->scenes = array_grow(ooms->scenes, ooms->count, sizeof(*ooms->scenes));
	ooms->scenes[ooms->count] = (struct oom_scene){ .number = number,
							.time_ns = trigger->time_ns,
							.process = trigger->process,
							.device = trigger->device };
	take_last(&ooms->holders, &ooms->scenes[ooms->count++]);
}

static void show_side(const struct oom_scene *scene, enum side side, struct view *view)
{
	const struct largest *largest = &scene->sides[side];

	if (scene->number == 1)
		view__next_group(view);
	for (const struct held *row = largest->rows; row < largest->rows + MAX_ROWS; row++) {
		if (!row->bytes || !view__row(view))
			continue;
		view__number(view, "oom", CELL_COUNT, scene->number);
		view__text(view, "inspected", side == BEFORE ? "before" : "after");
		view__number(view, "time_ns", CELL_TIME, largest->time_ns);
		show_pid(view, scene->process);
		view__device(view, row->device);
		view__text(view, "event_type", row->type->name);
		view__number(view, "bytes", CELL_BYTES, row->bytes);
		view__number(view, "blocks", CELL_COUNT, row->blocks);
		view__text(view, "kind", row->kind);
		view__text(view, "path", row->path);
	}
}

void oom_holders__show(const struct oom_holders *ooms, struct view *view)
{
	view__table(view, "oom_holders", "What held the memory when it ran out");
	for (size_t i = 0; i < ooms->count; i++)
		for (enum side side = BEFORE; side < SIDES; side++)
			show_side(&ooms->scenes[i], side, view);
}
