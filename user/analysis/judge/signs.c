#include "analysis/judge/signs.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "trace/device_parts.h"
#include "trace/event.h"

#define MAX_OBJECT_STACKS 1024

static struct signs *signs_of(struct sign_book *book, const struct process *process)
{
	struct signs *signs = table__make(&book->processes, process->id, sizeof(*signs));

	signs->resident.window_ns = signs->frees.window_ns = signs->cpu_ns.window_ns =
		book->window_ns;
	return signs;
}

static bool overlaps(struct extent a, struct extent b)
{
	return a.address < b.address + b.size && b.address < a.address + a.size;
}

static void block_opened(struct listener *listener, const struct block *block)
{
	const struct origin *origin = block->origin;
	struct signs *signs = signs_of((struct sign_book *)listener, origin->process);
	const struct origin *driver = signs->newest_driver_origin;
	const struct extent extent = { block->address, block->size };

	signs->has_blocks = true;
	if (origin->pool->type->role == ROLE_DRIVER) {
		signs->newest_driver_block = extent;
		signs->newest_driver_origin = origin;
	} else if (driver && type__lies_inside(origin->pool->type, driver->pool->type) &&
		   overlaps(extent, signs->newest_driver_block)) {
		++*(uint64_t *)table__make(&signs->segments, driver->id, sizeof(uint64_t));
		signs->newest_driver_origin = NULL;
	}
}

static void note_free(struct signs *signs, uint64_t time_ns)
{
	curve__set(&signs->frees, time_ns, signs->frees.value + 1);
}

static void block_ended(struct listener *listener, const struct block *block,
			enum block_state state, uint64_t time_ns)
{
	/* Serving a request takes memory for a moment. An exit frees old blocks, and is no work. */
	if (state == BLOCK_FREED &&
	    4 * (time_ns - block->start_ns) <= time_ns - block->origin->process->start_ns)
		note_free(signs_of((struct sign_book *)listener, block->origin->process), time_ns);
}

static struct reserve *reserve_of(struct sign_book *book, const struct process *process,
				  const struct type *type, int device)
{
	struct reserve *reserve;

	device = memory_device(device, type, NULL);
	reserve = keyed__at(&signs_of(book, process)->reserves, (uintptr_t)type, (uint64_t)device,
			    0, sizeof(*reserve));
	if (!reserve->type) {
		const struct curve empty = { .window_ns = book->window_ns };

		*reserve = (struct reserve){ type, device, empty, empty, empty, .waiting = empty };
	}
	return reserve;
}

static void set_figure(struct curve *curve, uint64_t time_ns, uint64_t value)
{
	/* What the first figure says was there before. */
	if (!curve->width_ns)
		curve->base = value;
	curve__set(curve, time_ns, value);
}

static void note_figures(struct reserve *reserve, uint64_t time_ns, uint64_t reserved,
			 uint64_t used)
{
	reserve->used = used;
	set_figure(&reserve->reserved, time_ns, reserved);
	set_figure(&reserve->most_used, time_ns, MAX(used, reserve->most_used.value));
}

static void note_pool_block(struct sign_book *book, const struct event *event)
{
	const struct block *block = event->block;
	const struct extent extent = { block->address, block->size };
	uint64_t reserved, used;
	struct reserve *reserve;
	bool had_room = false;

	if (!attr_list__number(&event->attrs, "total", &reserved) ||
	    !attr_list__number(&event->attrs, "used", &used))
		return;
	reserve = reserve_of(book, event->process, block->origin->pool->type, event->device);
	if (event->kind == EVENT_FREE)
		reserve->unused[reserve->frees++ % RECENT_FREES] = extent;
	for (size_t i = 0; event->kind == EVENT_MALLOC && i < RECENT_FREES; i++) {
		struct extent *unused = &reserve->unused[i];

		if (overlaps(*unused, extent))
			unused->size = 0;
		had_room |= unused->size >= block->size && unused->size / 2 <= block->size;
	}
	if (reserve->reserved.width_ns && reserved > reserve->reserved.value) {
		reserve->passed_over_bytes += had_room ? reserved - reserve->reserved.value : 0;
		reserve->asker = block->origin->stack;
	}
	/* `used` counts only traced blocks. */
	note_figures(reserve, event->time_ns, reserved, MAX(used, reserve->allocated.value));
}

static void note_pool(struct reserve *reserve, uint64_t time_ns, const struct attr_list *attrs)
{
	const char *basis = attr_list__text(attrs, "basis");
	uint64_t allocated, figure;

	if (!attr_list__number(attrs, "allocated", &allocated))
		return;
	if (!basis || !strcmp(basis, "allocator"))
		set_figure(&reserve->allocated, time_ns, allocated);
	if (attr_list__number(attrs, "reserved", &figure))
		note_figures(reserve, time_ns, figure, allocated);
	if (attr_list__number(attrs, "waiting", &figure))
		set_figure(&reserve->waiting, time_ns, figure);
}

static void note_failure(struct signs *signs, const struct event *event)
{
	signs->failure.count++;
	signs->failure.device = event->device;
	attr_list__number(&event->attrs, "size", &signs->failure.size);
}

/* The process whose request failed comes first, and then the others, by size. */
static void note_device_user(struct failure *failure, const struct event *event)
{
	uint64_t bytes = 0;

	attr_list__number(&event->attrs, "size", &bytes);
	if (attr_list__find(&event->attrs, "own")) {
		*failure = (struct failure){ failure->count ?: 1, failure->size, event->device,
					     .own_bytes = bytes };
		return;
	}
	failure->others_bytes += bytes;
	if (bytes > failure->neighbour_bytes &&
	    attr_list__number(&event->attrs, "user_pid", &failure->neighbour_pid))
		failure->neighbour_bytes = bytes;
}

static void on_event(struct listener *listener, const struct event *event)
{
	struct sign_book *book = (struct sign_book *)listener;
	const char *pool =
		event->kind == EVENT_SNAPSHOT ? attr_list__text(&event->attrs, "pool") : NULL;

	if (event->block && opens_or_ends(event->kind)) {
		note_pool_block(book, event);
	} else if (pool) {
		note_pool(reserve_of(book, event->process,
				     catalog__type(&book->stream->catalog, pool), event->device),
			  event->time_ns, &event->attrs);
	} else if (event->kind == EVENT_MALLOC_FAILED) {
		note_failure(signs_of(book, event->process), event);
	} else if (event->kind == EVENT_OOM_DETAIL && !strcmp(event->type->name, OOM_DEVICE_USER)) {
		note_device_user(&signs_of(book, event->process)->failure, event);
	} else if (event->kind == EVENT_FREE) {
		struct signs *signs = signs_of(book, event->process);
		struct turnover *turnover = keyed__at(&signs->turnovers, (uintptr_t)event->type, 0,
						      0, sizeof(*turnover));

		*turnover = (struct turnover){ turnover->frees + 1, event->time_ns };
	}
}

static void note_objects(struct sign_book *book, const struct reading *reading)
{
	struct keyed *all = &signs_of(book, reading->process)->objects;
	const char *name =
		catalog__text(&book->stream->catalog, attr_list__text(&reading->attrs, "kind"));
	uint64_t keys[] = { (uintptr_t)name, (uintptr_t)reading->stack, (uint64_t)reading->device };
	struct objects *objects =
		all->count < MAX_OBJECT_STACKS ?
			keyed__at(all, keys[0], keys[1], keys[2], sizeof(*objects)) :
			keyed__find(all, keys[0], keys[1], keys[2]);

	if (!objects)
		return;
	if (!objects->count.width_ns)
		*objects = (struct objects){ name ?: "object",
					     reading->stack,
					     reading->device,
					     { .window_ns = book->window_ns } };
	curve__set(&objects->count, reading->time_ns, reading__number(reading, "live"));
}

/* A slow inspection's figure can arrive after a newer one. */
static void note_total(struct signs *signs, const struct reading *reading, uint64_t cpu_ns)
{
	if (cpu_ns < signs->cpu_ns.value)
		return;
	set_figure(&signs->cpu_ns, reading->time_ns, cpu_ns);
	set_figure(&signs->resident, reading->time_ns, reading__number(reading, "bytes"));
}

static void on_reading(struct listener *listener, const struct reading *reading)
{
	struct sign_book *book = (struct sign_book *)listener;
	uint64_t cpu_ns;

	if (reading->kind == READING_POOL && reading->type)
		note_pool(reserve_of(book, reading->process, reading->type, reading->device),
			  reading->time_ns, &reading->attrs);
	else if (reading->kind == READING_COVERAGE && reading__number(reading, "run_ns"))
		signs_of(book, reading->process)->cost =
			(double)reading__number(reading, "overhead_ns") /
			(double)reading__number(reading, "run_ns");
	else if (reading->kind == READING_WARNING &&
		 !strcmp(attr_list__text(&reading->attrs, "topic") ?: "", SILENT_PROBES))
		signs_of(book, reading->process)->has_silent_probes = true;
	else if (reading->kind == READING_OBJECTS)
		note_objects(book, reading);
	else if (reading->kind == READING_TOTAL &&
		 attr_list__number(&reading->attrs, "cpu_ns", &cpu_ns))
		note_total(signs_of(book, reading->process), reading, cpu_ns);
}

static void on_loss(struct listener *listener, const struct loss *loss)
{
	struct sign_book *book = (struct sign_book *)listener;

	for_each_process(process, book->stream) {
		struct signs *signs;

		if (!loss->casts_doubt || process->end_ns ||
		    (loss->process && loss->process != process))
			continue;
		signs = signs_of(book, process);
		signs->pauses += strcmp(loss->cause, "overhead_budget") ? 0 : loss->count;
		signs->longest_clear_ns =
			MAX(signs->longest_clear_ns,
			    loss->time_ns - MAX(signs->doubt_ns, process->start_ns));
		signs->doubt_ns = loss->time_ns;
	}
}

static void process_noted(struct listener *listener, const struct process *process,
			  const struct process_note *note)
{
	if (!note->exited)
		signs_of((struct sign_book *)listener, process)->has_probes = true;
}

void sign_book__listen(struct sign_book *book, struct stream *stream)
{
	book->listener = (struct listener){ .process_noted = process_noted,
					    .event = on_event,
					    .block_opened = block_opened,
					    .block_ended = block_ended,
					    .loss = on_loss,
					    .reading = on_reading };
	book->stream = stream;
	stream__listen(stream, &book->listener);
}

static void free_signs(void *value)
{
	struct signs *signs = value;

	if (!signs)
		return;
	keyed__clear(&signs->reserves);
	keyed__clear(&signs->turnovers);
	keyed__clear(&signs->objects);
	table__clear(&signs->segments, free);
	free(signs);
}

void sign_book__clear(struct sign_book *book)
{
	stream__unlisten(book->stream, &book->listener);
	table__clear(&book->processes, free_signs);
}

const struct signs *sign_book__of(const struct sign_book *book, const struct process *process)
{
	static const struct signs none;

	return table__get(&book->processes, process->id) ?: &none;
}

void sign_book__forget(struct sign_book *book, const struct process *process)
{
	free_signs(table__take(&book->processes, process->id));
}
