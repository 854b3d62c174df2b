#include "analysis/totals.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "util/clock.h"
#include "util/mem.h"

/* A saved trace is untrusted, and may name any number of them. */
#define MAX_PARTS 64
#define MAX_CHUNK_CLASSES 32
#define MAX_ARENAS 8192
#define SMALL_GROWTH (1 << 20)
#define SHORT_WAIT_NS (10 * NS_PER_SECOND)

/* A part's reading waits for its total, which gives all of them one time. */
struct kept_part {
	struct total_part part;
	uint64_t next_bytes, next_count;
};

struct kept_class {
	struct chunk_class class;
	bool is_fresh;
};

struct kept_total {
	struct total total;
	bool is_read; /* or else it comes from snapshots, as in the traces of older versions */
	bool has_new_parts;
	size_t new_arenas;
	struct course splits; /* the totals that came with parts */
};

struct totals {
	struct listener listener;
	struct stream *stream;
	uint64_t window_ns;
	struct table kept;
	const struct total **sorted;
	size_t sorted_count;
};

uint64_t course__first(const struct course *course)
{
	return course->count ? course->points[0].bytes : 0;
}

uint64_t course__last(const struct course *course)
{
	return course->count ? course->points[course->count - 1].bytes : 0;
}

int64_t course__change(const struct course *course)
{
	return (int64_t)(course__last(course) - course__first(course));
}

uint64_t course__duration_ns(const struct course *course)
{
	return course->count ?
		       course->points[course->count - 1].time_ns - course->points[0].time_ns :
		       0;
}

static void course__drop(struct course *course, size_t index)
{
	memmove(&course->points[index], &course->points[index + 1],
		(--course->count - index) * sizeof(*course->points));
}

/* The point whose loss leaves the smallest gap. */
static size_t course__least_needed(const struct course *course)
{
	const struct course_point *points = course->points;
	size_t least = 1;

	for (size_t i = 2; i + 1 < course->count; i++)
		if (points[i + 1].time_ns - points[i - 1].time_ns <
		    points[least + 1].time_ns - points[least - 1].time_ns)
			least = i;
	return least;
}

static void course__add(struct course *course, uint64_t window_ns, uint64_t time_ns, uint64_t bytes)
{
	if (course->count)
		time_ns = MAX(time_ns, course->points[course->count - 1].time_ns);
	while (window_ns && course->count > 1 && time_ns - course->points[1].time_ns >= window_ns)
		course__drop(course, 0);
	if (course->count == COURSE_POINTS)
		course__drop(course, course__least_needed(course));
	course->points[course->count++] = (struct course_point){ time_ns, bytes };
}

const struct total_part *total__part(const struct total *total, const char *name)
{
	for_each_in(const struct total_part, part, total->parts, total->part_count)
		if (!strcmp(part->name, name))
			return part;
	return NULL;
}

int64_t total__part_change(const struct total *total, const char *name)
{
	const struct total_part *part = total__part(total, name);

	return part ? course__change(&part->course) : 0;
}

static bool is_named(const struct total_part *part)
{
	return strcmp(part->name, PART_UNEXPLAINED) != 0;
}

static int64_t named_change(const struct total *total)
{
	uint64_t sum = 0;

	for_each_in(const struct total_part, part, total->parts, total->part_count)
		if (is_named(part))
			sum += (uint64_t)course__change(&part->course);
	return (int64_t)sum;
}

int64_t total__explained(const struct total *total)
{
	int64_t change = course__change(&total->course), named = named_change(total);
	int64_t low = change < 0 ? change : 0, high = change < 0 ? 0 : change;

	return named < low ? low : named > high ? high : named;
}

static uint64_t key_of(const struct process *process, int device)
{
	return process->id << 32 | (uint32_t)device;
}

static struct kept_total *total_at(struct totals *totals, const struct process *process, int device)
{
	struct kept_total *kept =
		table__make(&totals->kept, key_of(process, device), sizeof(*kept));

	kept->total.process = process;
	kept->total.device = device;
	return kept;
}

static void free_class(struct chunk_class *class)
{
	free(class->type);
	free(class);
}

static void free_total(void *value)
{
	struct total *total = value;

	for_each_in(struct total_part, part, total->parts, total->part_count) {
		free(part->name);
		free(part);
	}
	for_each_in(struct chunk_class, class, total->chunks, total->chunk_count)
		free_class(class);
	free(total->parts);
	free(total->chunks);
	free(total->arenas);
	free(total->allocator);
	free(total);
}

static void note_part(struct kept_total *kept, const struct reading *reading)
{
	const char *name = attr_list__text(&reading->attrs, "name");
	struct total *total = &kept->total;
	struct kept_part *part = name ? (struct kept_part *)total__part(total, name) : NULL;

	if (!part) {
		if (!name || total->part_count == MAX_PARTS)
			return;
		part = xcalloc(1, sizeof(*part));
		part->part.name = xstrdup(name);
		part->part.course = kept->splits;
		for (size_t i = 0; i < kept->splits.count; i++)
			part->part.course.points[i].bytes = 0;
		total->parts = array_grow(total->parts, total->part_count, sizeof(void *));
		total->parts[total->part_count++] = &part->part;
	}
	part->next_bytes += reading__number(reading, "bytes");
	part->next_count += reading__number(reading, "count");
	kept->has_new_parts = true;
}

static struct kept_class *class_at(struct total *total, const char *type, uint64_t max_request)
{
	struct kept_class *kept;

	for_each_in(struct chunk_class, class, total->chunks, total->chunk_count)
		if (type ? class->type && !strcmp(class->type, type) :
			   !class->type && class->max_request == max_request)
			return (struct kept_class *)class;
	if (total->chunk_count == MAX_CHUNK_CLASSES)
		return NULL;
	kept = xcalloc(1, sizeof(*kept));
	kept->class.type = type ? xstrdup(type) : NULL;
	total->chunks = array_grow(total->chunks, total->chunk_count, sizeof(void *));
	total->chunks[total->chunk_count++] = &kept->class;
	return kept;
}

static int64_t signed_number(const struct reading *reading, const char *key)
{
	const struct attr *attr = attr_list__find(&reading->attrs, key);

	return attr && attr->type == ATTR_SIGNED ? attr->as_signed :
						   (int64_t)reading__number(reading, key);
}

static void note_chunks(const struct totals *totals, struct total *total,
			const struct reading *reading)
{
	uint64_t max_request = reading__number(reading, "max_request");
	struct kept_class *kept =
		class_at(total, attr_list__text(&reading->attrs, "class"), max_request);
	struct chunk_class *class = (struct chunk_class *)kept;

	if (!kept)
		return;
	kept->is_fresh = true;
	class->min_request = reading__number(reading, "min_request");
	class->max_request = max_request;
	class->bytes = reading__number(reading, "bytes");
	class->count = reading__number(reading, "count");
	class->grown_bytes = signed_number(reading, "grown_bytes");
	class->grown_count = signed_number(reading, "grown_count");
	course__add(&class->course, totals->window_ns, reading->time_ns, class->bytes);
}

static void note_arena(struct kept_total *kept, const struct reading *reading)
{
	struct total *total = &kept->total;

	if (kept->new_arenas == MAX_ARENAS)
		return;
	total->arenas = xreallocarray(total->arenas, MAX(kept->new_arenas + 1, total->arena_count),
				      sizeof(*total->arenas));
	total->arenas[kept->new_arenas++] = (struct total_arena){
		reading__number(reading, "index"),  reading__number(reading, "in_use"),
		reading__number(reading, "free"),   reading__number(reading, "unread"),
		reading__number(reading, "mapped"),
	};
}

static int compare_parts(const void *left, const void *right)
{
	const struct total_part *a = *(void *const *)left, *b = *(void *const *)right;

	return ORDER(course__change(&b->course), course__change(&a->course)) ?:
		       strcmp(a->name, b->name);
}

static int compare_classes(const void *left, const void *right)
{
	const struct chunk_class *a = *(void *const *)left, *b = *(void *const *)right;

	return ORDER(b->grown_bytes, a->grown_bytes) ?: ORDER(b->max_request, a->max_request);
}

/* Chunks that a reading no longer lists have ceased to stand out. */
static void settle_chunks(struct total *total)
{
	size_t count = 0;

	for (size_t i = 0; i < total->chunk_count; i++) {
		struct kept_class *kept = (struct kept_class *)total->chunks[i];

		if (kept->is_fresh) {
			kept->is_fresh = false;
			total->chunks[count++] = &kept->class;
		} else {
			free_class(&kept->class);
		}
	}
	total->chunk_count = count;
	if (count)
		qsort(total->chunks, count, sizeof(void *), compare_classes);
}

/* The first inspection takes a while. A total then starts where its parts do, unless the wait was
 * long, and longer than the time that the parts cover, or most of the growth came during it.
 */
static void start_with_parts(struct course *course, const struct course *splits)
{
	const struct course_point first = splits->points[0];
	const int64_t before = (int64_t)(first.bytes - course__first(course));

	if (first.time_ns <= course->points[0].time_ns ||
	    first.time_ns - course->points[0].time_ns >
		    MAX(SHORT_WAIT_NS, course__duration_ns(splits)) ||
	    before > MAX(SMALL_GROWTH, course__change(splits)))
		return;
	while (course->count > 1 && course->points[1].time_ns <= first.time_ns)
		course__drop(course, 0);
	course->points[0] = first;
}

static void settle_parts(const struct totals *totals, struct kept_total *kept, uint64_t time_ns)
{
	struct total *total = &kept->total;

	for_each_in(struct kept_part, next, total->parts, total->part_count) {
		course__add(&next->part.course, totals->window_ns, time_ns, next->next_bytes);
		next->part.count = next->next_count;
		if (!kept->splits.count)
			next->part.first_count = next->next_count;
		next->next_bytes = next->next_count = 0;
	}
	course__add(&kept->splits, totals->window_ns, time_ns, course__last(&total->course));
	start_with_parts(&total->course, &kept->splits);
	qsort(total->parts, total->part_count, sizeof(void *), compare_parts);
	settle_chunks(total);
	total->arena_count = kept->new_arenas;
	kept->new_arenas = 0;
	kept->has_new_parts = false;
}

static int compare_totals(const void *left, const void *right)
{
	const struct total *a = *(void *const *)left, *b = *(void *const *)right;

	return ORDER(a->process->id, b->process->id)			     ?:
		       ORDER(b->device == NO_DEVICE, a->device == NO_DEVICE) ?:
		       ORDER(a->device, b->device);
}

static void list_totals(struct totals *totals)
{
	const struct total *total;
	size_t cursor = 0;

	totals->sorted = xreallocarray(totals->sorted, totals->kept.count + 1, sizeof(void *));
	totals->sorted_count = 0;
	while ((total = table__next(&totals->kept, &cursor)))
		if (total->course.count)
			totals->sorted[totals->sorted_count++] = total;
	qsort(totals->sorted, totals->sorted_count, sizeof(void *), compare_totals);
}

static void add_point(struct totals *totals, struct total *total, uint64_t time_ns, uint64_t bytes)
{
	course__add(&total->course, totals->window_ns, time_ns, bytes);
	if (total->course.count == 1)
		list_totals(totals);
}

static void note_total(struct totals *totals, struct kept_total *kept,
		       const struct reading *reading)
{
	const char *allocator = attr_list__text(&reading->attrs, "allocator");
	struct total *total = &kept->total;
	const uint64_t time_ns =
		reading->time_ns + MIN(reading__number(reading, "late_ns"), MAX_LATE_NS);
	uint64_t bytes, cpu_ns;

	if (!attr_list__number(&reading->attrs, "bytes", &bytes))
		return;
	if (!kept->is_read)
		total->course.count = 0;
	if (attr_list__number(&reading->attrs, "cpu_ns", &cpu_ns))
		course__add(&total->cpu, totals->window_ns, time_ns, cpu_ns);
	kept->is_read = true;
	total->limit = reading__number(reading, "limit");
	total->used = reading__number(reading, "used");
	if (kept->has_new_parts)
		total->pss = reading__number(reading, "pss");
	if (allocator) {
		free(total->allocator);
		total->allocator = xstrdup(allocator);
	}
	add_point(totals, total, time_ns, bytes);
	if (kept->has_new_parts)
		settle_parts(totals, kept, time_ns);
}

static void on_reading(struct listener *listener, const struct reading *reading)
{
	struct totals *totals = (struct totals *)listener;

	if (reading->kind == READING_PART)
		note_part(total_at(totals, reading->process, reading->device), reading);
	else if (reading->kind == READING_CHUNKS)
		note_chunks(totals, &total_at(totals, reading->process, NO_DEVICE)->total, reading);
	else if (reading->kind == READING_ARENA)
		note_arena(total_at(totals, reading->process, NO_DEVICE), reading);
	else if (reading->kind == READING_TOTAL)
		note_total(totals, total_at(totals, reading->process, reading->device), reading);
}

static void on_event(struct listener *listener, const struct event *event)
{
	struct totals *totals = (struct totals *)listener;
	struct kept_total *kept;
	uint64_t bytes, free_bytes;

	if (event->kind != EVENT_SNAPSHOT ||
	    !attr_list__number(&event->attrs, event->device == NO_DEVICE ? "rss" : "driver_total",
			       &bytes))
		return;
	kept = total_at(totals, event->process, event->device);
	if (kept->is_read)
		return;
	if (attr_list__number(&event->attrs, "free", &free_bytes) &&
	    attr_list__number(&event->attrs, "total", &kept->total.limit) &&
	    free_bytes <= kept->total.limit)
		kept->total.used = kept->total.limit - free_bytes;
	add_point(totals, &kept->total, event->time_ns, bytes);
}

static void on_process_ended(struct listener *listener, const struct process *process)
{
	struct totals *totals = (struct totals *)listener;
	size_t count = totals->kept.count;
	void **all;

	if (totals->stream->keeps_history)
		return;
	all = table__values(&totals->kept);
	for_each_in(struct total, total, all, count)
		if (total->process == process)
			free_total(table__take(&totals->kept, key_of(process, total->device)));
	free(all);
	list_totals(totals);
}

struct totals *totals__new(struct stream *stream, uint64_t window_ns)
{
	struct totals *totals = xcalloc(1, sizeof(*totals));

	totals->listener = (struct listener){ .reading = on_reading,
					      .rare_event = on_event,
					      .process_ended = on_process_ended };
	totals->stream = stream;
	totals->window_ns = window_ns;
	stream__listen(stream, &totals->listener);
	return totals;
}

void totals__free(struct totals *totals)
{
	if (!totals)
		return;
	stream__unlisten(totals->stream, &totals->listener);
	table__clear(&totals->kept, free_total);
	free(totals->sorted);
	free(totals);
}

const struct total *const *totals__all(const struct totals *totals, size_t *count)
{
	*count = totals->sorted_count;
	return totals->sorted;
}

const struct total *totals__of(const struct totals *totals, const struct process *process,
			       int device)
{
	const struct total *total = table__get(&totals->kept, key_of(process, device));

	return total && total->course.count ? total : NULL;
}
