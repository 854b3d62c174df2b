#include "render/html/levels.h"

#include <stdlib.h>
#include <string.h>

#include "render/html/history.h"
#include "util/mem.h"

/* What one process's pool has reserved, at each change. */
struct reserve {
	const struct process *process;
	const struct type *type;
	int device;
	struct course_point *points;
	size_t count;
};

static void note_reserve(struct levels *levels, const struct process *process,
			 const struct type *type, int device, const struct attr_list *attrs,
			 const char *key)
{
	struct reserve *reserve;
	uint64_t bytes;

	if (!type || !attr_list__number(attrs, key, &bytes))
		return;
	reserve = keyed__at(&levels->reserves, process->id, (uintptr_t)type, (uint64_t)device,
			    sizeof(*reserve));
	if (reserve->count && reserve->points[reserve->count - 1].bytes == bytes)
		return;
	*reserve = (struct reserve){ process, type, device,
				     array_grow(reserve->points, reserve->count,
						sizeof(*reserve->points)),
				     reserve->count };
	reserve->points[reserve->count++] = (struct course_point){ levels->stream->now_ns, bytes };
}

static void on_event(struct listener *listener, const struct event *event)
{
	struct levels *levels = (struct levels *)listener;
	const char *pool =
		event->kind == EVENT_SNAPSHOT ? attr_list__text(&event->attrs, "pool") : NULL;

	if (pool)
		note_reserve(levels, event->process, catalog__type(&levels->stream->catalog, pool),
			     event->device, &event->attrs, "reserved");
	else if (opens_or_ends(event->kind))
		note_reserve(levels, event->process, event->type, event->device, &event->attrs,
			     "total");
}

static void on_reading(struct listener *listener, const struct reading *reading)
{
	if (reading->kind == READING_POOL)
		note_reserve((struct levels *)listener, reading->process, reading->type,
			     reading->device, &reading->attrs, "reserved");
}

void levels__listen(struct levels *levels, struct stream *stream)
{
	*levels = (struct levels){ { .event = on_event, .reading = on_reading },
				   stream,
				   .totals = totals__new(stream, 0) };
	stream__listen(stream, &levels->listener);
	holders__listen(&levels->holders, stream);
}

void levels__clear(struct levels *levels)
{
	stream__unlisten(levels->stream, &levels->listener);
	holders__clear(&levels->holders);
	totals__free(levels->totals);
	for_each_item(struct reserve, reserve, &levels->reserves)
		free(reserve->points);
	keyed__clear(&levels->reserves);
}

/* As time, bytes, time, bytes and so on. */
static void write_course(const struct levels *levels, const struct course_point *points,
			 size_t count, struct json *json)
{
	json__open(json, "course", '[');
	for (size_t i = 0; i < count; i++) {
		json__unsigned(json, NULL, page_time(levels->stream, points[i].time_ns));
		json__unsigned(json, NULL, points[i].bytes);
	}
	json__close(json, ']');
}

static void open_row(struct json *json, const struct process *process, int device)
{
	json__open(json, NULL, '{');
	json__signed(json, "pid", process->pid);
	json__signed(json, "device", device);
}

static void write_total(const struct levels *levels, const struct total *total, struct json *json)
{
	open_row(json, total->process, total->device);
	json__unsigned(json, "first", course__first(&total->course));
	json__signed(json, "change", course__change(&total->course));
	json__signed(json, "explained", total__explained(total));
	json__unsigned(json, "limit", total->limit);
	write_course(levels, total->course.points, total->course.count, json);
	json__open(json, "parts", '[');
	for_each_in(const struct total_part, part, total->parts, total->part_count) {
		json__open(json, NULL, '[');
		json__text(json, NULL, part->name);
		json__signed(json, NULL, course__change(&part->course));
		json__close(json, ']');
	}
	json__close(json, ']');
	json__close(json, '}');
}

static void write_holders(const struct levels *levels, const struct process *process,
			  struct json *json)
{
	const struct process_holders *of = holders__of(&levels->holders, process);

	for_each_item(const struct holder, holder, &of->holders) {
		if (!of->count || !holder->blocks[of->count - 1])
			continue;
		open_row(json, process, holder->device);
		json__text(json, "path", holder->path);
		json__text(json, "type", holder->type->name);
		json__unsigned(json, "bytes", holder->bytes[of->count - 1]);
		json__unsigned(json, "blocks", holder->blocks[of->count - 1]);
		json__close(json, '}');
	}
}

void levels__write(const struct levels *levels, struct json *json)
{
	size_t count;
	const struct total *const *totals = totals__all(levels->totals, &count);

	json__open(json, "totals", '[');
	for (size_t i = 0; i < count; i++)
		write_total(levels, totals[i], json);
	json__close(json, ']');
	json__open(json, "reserves", '[');
	for_each_item(const struct reserve, reserve, &levels->reserves) {
		open_row(json, reserve->process, reserve->device);
		json__text(json, "type", reserve->type->name);
		write_course(levels, reserve->points, reserve->count, json);
		json__close(json, '}');
	}
	json__close(json, ']');
	json__open(json, "holders", '[');
	for_each_process(process, levels->stream)
		write_holders(levels, process, json);
	json__close(json, ']');
}

void levels__write_holder(const struct levels *levels, const struct suspect *suspect,
			  struct json *json)
{
	struct course_point points[MAX_INSPECTIONS] = { 0 };
	size_t count = 0;

	for_each_process(process, levels->stream) {
		const struct process_holders *of = holders__of(&levels->holders, process);

		if (count || !suspect->held_by || !suspect->pid_count ||
		    process->pid != suspect->pids[0])
			continue;
		for_each_item(const struct holder, holder, &of->holders) {
			if (holder->device != suspect->device ||
			    strcmp(holder->path, suspect->held_by) != 0)
				continue;
			for (count = 0; count < of->count; count++)
				points[count] =
					(struct course_point){ of->times_ns[count],
							       points[count].bytes +
								       holder->bytes[count] };
		}
	}
	write_course(levels, points, count, json);
}
