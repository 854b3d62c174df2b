#include "analysis/holders.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "analysis/analysis.h"
#include "analysis/totals.h"
#include "util/hash.h"
#include "util/mem.h"
#include "util/text.h"

/* For each process. A program that makes up names as it goes must not fill the tracer. */
#define MAX_HOLDERS 8192
#define MAX_SHARES 65536
#define MAX_REFUSALS 64

static const char *text_of(struct holders *holders, const struct reading *reading, const char *key)
{
	return catalog__text(&holders->stream->catalog, attr_list__text(&reading->attrs, key));
}

static void *find_or_add(struct keyed *keyed, size_t limit, const void *first, const void *second,
			 uint64_t third, size_t size)
{
	return keyed->count < limit ?
		       keyed__at(keyed, (uintptr_t)first, (uintptr_t)second, third, size) :
		       keyed__find(keyed, (uintptr_t)first, (uintptr_t)second, third);
}

/* Fills the slot after the last inspection's, which counts once that inspection has ended. */
static void take_holder(struct holders *holders, struct process_holders *of,
			const struct reading *reading)
{
	const char *path = text_of(holders, reading, "path");
	struct holder *holder;

	if (!path || !reading->type)
		return;
	holder = find_or_add(&of->holders, MAX_HOLDERS, path, reading->type,
			     (uint64_t)reading->device, sizeof(*holder));
	if (!holder) {
		of->is_partial[of->count] = true;
		return;
	}
	holder->path = path;
	holder->kind = text_of(holders, reading, "kind");
	holder->type = reading->type;
	holder->device = reading->device;
	holder->bytes[of->count] = reading__number(reading, "bytes");
	holder->blocks[of->count] = reading__number(reading, "blocks");
	holder->left_blocks[of->count] = reading__number(reading, "left_blocks");
	holder->dtype = text_of(holders, reading, "dtype");
	holder->shape = text_of(holders, reading, "shape");
	holder->label = text_of(holders, reading, "label");
	holder->saved_by = text_of(holders, reading, "saved_by");
	holder->cycle = text_of(holders, reading, "cycle");
	holder->types = text_of(holders, reading, "types");
	holder->bound_by = text_of(holders, reading, "bound_by");
	holder->used_bytes = reading__number(reading, "used_bytes");
	holder->shared_bytes = reading__number(reading, "shared_bytes");
	holder->bound = reading__number(reading, "bound");
}

static void take_share(struct holders *holders, struct process_holders *of,
		       const struct reading *reading)
{
	const char *path = text_of(holders, reading, "path");
	struct held_share *share;

	if (!path || !reading->type)
		return;
	share = find_or_add(&of->shares, MAX_SHARES, path, reading->stack,
			    stream__pool(holders->stream, reading->type, reading->device)->id,
			    sizeof(*share));
	if (!share)
		return;
	/* One inspection gives a share for each owner of a stack's blocks. */
	if (share->time_ns != reading->time_ns || !share->path)
		*share = (struct held_share){ path,	      text_of(holders, reading, "kind"),
					      reading->type,  reading->device,
					      reading->stack, .time_ns = reading->time_ns };
	share->bytes += reading__number(reading, "bytes");
	share->blocks += reading__number(reading, "blocks");
}

static void take_refusal(struct holders *holders, struct process_holders *of,
			 const struct reading *reading)
{
	const struct refusal given = { text_of(holders, reading, "part"),
				       text_of(holders, reading, "reason"), reading->time_ns };
	struct refusal *refusal = find_or_add(&of->refusals, MAX_REFUSALS, given.part, given.reason,
					      0, sizeof(given));

	of->is_partial[of->count] = true;
	if (refusal)
		*refusal = given;
}

/* Leaves @from empty. */
static void move_slot(struct process_holders *of, size_t to, size_t from)
{
	of->times_ns[to] = of->times_ns[from];
	of->read_ns[to] = of->read_ns[from];
	of->is_partial[to] = of->is_partial[from];
	of->is_partial[from] = false;
	for_each_item(struct holder, holder, &of->holders) {
		holder->bytes[to] = holder->bytes[from];
		holder->blocks[to] = holder->blocks[from];
		holder->left_blocks[to] = holder->left_blocks[from];
		holder->bytes[from] = holder->blocks[from] = holder->left_blocks[from] = 0;
	}
}

/* Every `stride`th inspection is kept. Any other stays only while it is the last. */
static void end_inspection(struct process_holders *of, const struct reading *reading)
{
	const struct attr *start = attr_list__find(&reading->attrs, "start_ns");
	uint64_t start_ns =
		start && start->type != ATTR_TEXT ? start->as_unsigned : reading->time_ns;
	uint64_t middle_ns = MIN(start_ns, reading->time_ns + MAX_LATE_NS) +
			     MIN(reading__number(reading, "duration_ns"), MAX_LATE_NS) / 2;
	uint64_t earliest_ns = of->count ? of->times_ns[of->count - 1] : reading->process->start_ns;

	of->times_ns[of->count] = MIN(MAX(start_ns, earliest_ns), reading->time_ns);
	of->read_ns[of->count] =
		MAX(middle_ns, of->count ? of->read_ns[of->count - 1] : earliest_ns);
	of->last_ns = reading->time_ns;
	of->unread_bytes = reading__number(reading, "unread_bytes");
	of->stride = of->stride ?: 1;
	if (of->count && (of->taken - 1) % of->stride) {
		move_slot(of, of->count - 1, of->count);
	} else if (of->count < MAX_INSPECTIONS) {
		of->count++;
	} else {
		for (size_t i = 1; i <= MAX_INSPECTIONS; i++)
			if (i % 2)
				move_slot(of, i, i);
			else
				move_slot(of, i / 2, i);
		of->count = MAX_INSPECTIONS / 2 + 1;
		of->stride *= 2;
	}
	of->taken++;
}

static void on_reading(struct listener *listener, const struct reading *reading)
{
	struct holders *holders = (struct holders *)listener;
	struct process_holders *of;

	if (reading->kind != READING_HOLDER && reading->kind != READING_HELD &&
	    reading->kind != READING_DECLINED && reading->kind != READING_INSPECTION)
		return;
	of = table__make(&holders->processes, reading->process->id, sizeof(*of));
	if (reading->kind == READING_HOLDER)
		take_holder(holders, of, reading);
	else if (reading->kind == READING_HELD)
		take_share(holders, of, reading);
	else if (reading->kind == READING_DECLINED)
		take_refusal(holders, of, reading);
	else
		end_inspection(of, reading);
}

static void free_process(void *value)
{
	struct process_holders *of = value;

	if (!of)
		return;
	keyed__clear(&of->holders);
	keyed__clear(&of->shares);
	keyed__clear(&of->refusals);
	free(of);
}

static void process_ended(struct listener *listener, const struct process *process)
{
	struct holders *holders = (struct holders *)listener;

	if (!holders->stream->keeps_history)
		free_process(table__take(&holders->processes, process->id));
}

void holders__listen(struct holders *holders, struct stream *stream)
{
	holders->listener =
		(struct listener){ .reading = on_reading, .process_ended = process_ended };
	holders->stream = stream;
	stream__listen(stream, &holders->listener);
}

void holders__clear(struct holders *holders)
{
	stream__unlisten(holders->stream, &holders->listener);
	table__clear(&holders->processes, free_process);
}

const struct process_holders *holders__of(const struct holders *holders,
					  const struct process *process)
{
	static const struct process_holders none;

	return table__get(&holders->processes, process->id) ?: &none;
}

const struct held_share *holders__of_origin(const struct holders *holders,
					    const struct origin *origin)
{
	const struct held_share *best = NULL;

	for_each_item(const struct held_share, share,
		      &holders__of(holders, origin->process)->shares)
		if (share->stack == origin->stack && share->type == origin->pool->type &&
		    share->device == origin->pool->device &&
		    (!best || (ORDER(share->time_ns, best->time_ns) ?:
				       ORDER(share->bytes, best->bytes)) > 0))
			best = share;
	return best;
}

bool path__is_nameless(const char *path)
{
	return !strncmp(path, "<other", strlen("<other")) ||
	       !strncmp(path, "<native>", strlen("<native>"));
}

uint64_t path__container(const char *path)
{
	const char *members = path ? strstr(path, "[*]") : NULL;
	uint64_t hash = HASH_BASIS;

	for (const char *c = path; c && *c && c != members; c++)
		hash = hash_number(hash, (unsigned char)*c);
	return path ? hash : 0;
}

struct retained {
	const struct process *process;
	const struct holder *holder;
	uint64_t bytes, blocks;
};

static int compare_retained(const void *left, const void *right)
{
	const struct retained *a = left, *b = right;

	return ORDER(b->bytes, a->bytes)		     ?:
		       ORDER(a->process->id, b->process->id) ?:
		       strcmp(a->holder->path, b->holder->path);
}

static bool pins_much(const struct retained *row)
{
	return row->holder->used_bytes && row->holder->used_bytes <= row->bytes / 2;
}

static void show_for_people(const struct retained *row, struct view *view)
{
	const struct holder *holder = row->holder;
	char *text, bytes[BYTES_TEXT_SIZE];
	size_t size;
	FILE *out = xmemstream(&text, &size);

	if (holder->dtype)
		fprintf(out, "; %s %s", holder->dtype, holder->shape ?: "");
	if (holder->types)
		fprintf(out, "; mostly %s", holder->types);
	if (holder->label)
		fprintf(out, "; %s", holder->label);
	if (holder->saved_by)
		fprintf(out, "; saved by %s", holder->saved_by);
	if (pins_much(row))
		fprintf(out, "; views of only %s pin it all",
			format_bytes(bytes, holder->used_bytes));
	if (holder->shared_bytes)
		fprintf(out, "; %s in shared memory", format_bytes(bytes, holder->shared_bytes));
	if (holder->bound_by)
		fprintf(out, "; bounded by %s=%" PRIu64, holder->bound_by, holder->bound);
	if (holder->cycle)
		fprintf(out, "; a cycle of %s that waits for gc", holder->cycle);
	fclose(out);
	view__note(view, "details", size ? text + 2 : NULL);
	free(text);
}

static void show_for_programs(const struct holder *holder, struct view *view)
{
	view__maybe(view, "used_bytes", CELL_BYTES, holder->used_bytes,
		    holder->type != TYPE(PYTHON));
	view__number(view, "shared_bytes", CELL_BYTES, holder->shared_bytes);
	view__text(view, "dtype", holder->dtype);
	view__text(view, "shape", holder->shape);
	view__text(view, "label", holder->label);
	view__text(view, "saved_by", holder->saved_by);
	view__text(view, "cycle", holder->cycle);
	view__text(view, "types", holder->types);
	view__text(view, "bound_by", holder->bound_by);
	view__maybe(view, "bound", CELL_COUNT, holder->bound, holder->bound_by);
}

static void show_row(const struct retained *row, struct view *view)
{
	show_pid(view, row->process);
	view__device(view, row->holder->device);
	view__text(view, "event_type", row->holder->type->name);
	view__number(view, "bytes", CELL_BYTES, row->bytes);
	view__number(view, "blocks", CELL_COUNT, row->blocks);
	view__text(view, "kind", row->holder->kind);
	view__text(view, "path", row->holder->path);
	if (view->is_for_programs)
		show_for_programs(row->holder, view);
	else
		show_for_people(row, view);
}

static void show_retained(const struct holders *holders, struct view *view)
{
	struct retained *rows = NULL;
	size_t count = 0;

	for_each_process(process, holders->stream) {
		const struct process_holders *of = holders__of(holders, process);

		for_each_item(const struct holder, holder, &of->holders) {
			if (!of->count || !holder->blocks[of->count - 1])
				continue;
			rows = array_grow(rows, count, sizeof(*rows));
			rows[count++] =
				(struct retained){ process, holder, holder->bytes[of->count - 1],
						   holder->blocks[of->count - 1] };
		}
	}
	if (count)
		qsort(rows, count, sizeof(*rows), compare_retained);
	view__table(view, "retained", "What holds the memory, at the last inspection");
	for (size_t i = 0; i < count; i++)
		if (view__row(view))
			show_row(&rows[i], view);
	free(rows);
}

static void show_refusal(const struct process *process, const char *part, const char *reason,
			 struct view *view)
{
	if (!view__row(view))
		return;
	show_pid(view, process);
	view__text(view, "part", part);
	view__text(view, "reason", reason);
}

void holders__show(const struct holders *holders, struct view *view)
{
	show_retained(holders, view);
	view__table(view, "not_inspected", "What that inspection could not read");
	for_each_process(process, holders->stream) {
		const struct process_holders *of = holders__of(holders, process);
		char bytes[BYTES_TEXT_SIZE], reason[64];

		for_each_item(const struct refusal, refusal, &of->refusals)
			if (refusal->time_ns == of->last_ns)
				show_refusal(process, refusal->part, refusal->reason, view);
		snprintf(reason, sizeof(reason), "%s were in swap, or went meanwhile",
			 format_bytes(bytes, of->unread_bytes));
		if (of->unread_bytes)
			show_refusal(process, "pages", reason, view);
	}
}
