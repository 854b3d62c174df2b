/* Both consumers, Insight and check_leaks, pair a FREE with a MALLOC by device and the text of Ptr,
 * whatever the process. So when processes hold the same address at once, each further Ptr gets one
 * more leading zero: the same number, and another key.
 *
 * A block that ends without a free gets a FREE marked shadow:true, as in msMemScope. For one that
 * its process left behind, that row waits until the pool changes again: if it never does, the block
 * shows as never freed.
 */
#include "formats/export/rows.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "model/device.h"
#include "util/containers.h"
#include "util/log.h"
#include "util/mem.h"

#define PTR_DIGITS 16
#define NUMBER_SIZE sizeof("-9223372036854775808")
/* A spreadsheet's cell holds 32,767 characters, and Python's csv module refuses over 131,072. */
#define MAX_STACK_TEXT 32000
#define OWN_ATTRS 4

struct left_block {
	struct saved_block block;
	uint64_t end_ns;
	int zeros;
};

struct pool_rows {
	uint64_t last_ns;
	struct left_block *left;
	size_t left_count;
};

struct process_rows {
	int *devices;
	size_t device_count;
};

struct stack_text {
	char *python, *native;
};

struct rows {
	struct listener listener;
	struct row_writer *writer;
	uint64_t next_id, last_ns;
	const struct saved_process *last_process;
	struct keyed pools, processes, stacks;
	struct table open_ptrs;
	struct by_id zeros;	   /* by slot */
	struct saved_event *marks; /* with their row's id, and a copy of the name */
	size_t mark_count;
};

struct attr_list {
	struct row_attr *items;
	char (*numbers)[NUMBER_SIZE];
	size_t count;
};

static void print_python_frame(FILE *out, const struct saved_frame *frame)
{
	print_untrusted(out, frame->file ? frame->file : "");
	fprintf(out, "(%" PRIu64 "): ", frame->line);
	print_untrusted(out, frame->function ? frame->function : "");
	fputc('\n', out);
}

static void print_native_frame(FILE *out, const struct saved_frame *frame)
{
	print_untrusted(out, frame->module ? frame->module : "");
	fputc('(', out);
	print_untrusted(out, frame->function ? frame->function : "");
	fprintf(out, "+0x%" PRIx64 ") [0x%" PRIx64 "]\n", frame->offset, frame->offset);
}

static char *frames_text(const struct saved_frame *const *frames, uint32_t count,
			 void (*print)(FILE *, const struct saved_frame *))
{
	char *text = xcalloc(MAX_STACK_TEXT + 1, 1), *last, *fitted;
	FILE *out = fmemopen(text, MAX_STACK_TEXT, "w");

	if (!out)
		return text;
	for (uint32_t i = 0; i < count; i++)
		print(out, frames[i]);
	fclose(out);
	last = strrchr(text, '\n');
	fitted = xasprintf("%.*s", last ? (int)(last + 1 - text) : 0, text);
	free(text);
	return fitted;
}

static const struct stack_text *text_of(struct rows *rows, const struct saved_stack *stack)
{
	struct stack_text *text = keyed__at(&rows->stacks, stack->id, 0, 0, sizeof(*text));

	if (!text->native) {
		text->python = frames_text(stack->python, stack->python_count, print_python_frame);
		text->native = frames_text(stack->native, stack->native_count, print_native_frame);
	}
	return text;
}

static void add_text(struct attr_list *list, const char *key, const char *value)
{
	list->items[list->count++] = (struct row_attr){ key, value };
}

static void add_number(struct attr_list *list, const struct attr *attr)
{
	char *text = list->numbers[list->count];

	if (attr->type == ATTR_SIGNED)
		snprintf(text, NUMBER_SIZE, "%" PRId64, attr->as_signed);
	else
		snprintf(text, NUMBER_SIZE, "%" PRIu64, attr->as_unsigned);
	add_text(list, attr->key, text);
}

static void add_unsigned(struct attr_list *list, const char *key, uint64_t value)
{
	add_number(list, &(struct attr){ key, ATTR_UNSIGNED, .as_unsigned = value });
}

static bool has_key(const struct attr_list *list, const char *key)
{
	for (size_t i = 0; i < list->count && i < OWN_ATTRS; i++)
		if (!strcmp(list->items[i].key, key))
			return true;
	return false;
}

static bool opens_or_closes(const struct saved_event *event)
{
	return !strcmp(event->event, "MALLOC") || !strcmp(event->event, "FREE");
}

/* check_leaks takes the first "size:" in the text, so the block's own keys lead. */
static void list_attrs(struct attr_list *list, const struct saved_event *event, const char *addr)
{
	const struct saved_block *block = event->block;

	list->items = xcalloc(event->attrs.count + OWN_ATTRS, sizeof(*list->items));
	list->numbers = xcalloc(event->attrs.count + OWN_ATTRS, sizeof(*list->numbers));
	if (block) {
		add_unsigned(list, "allocation_id", block->id);
		add_text(list, "addr", addr);
		if (opens_or_closes(event))
			add_unsigned(list, "size", block->size);
		if (!strcmp(event->event, "MALLOC") && block->site->owner)
			add_text(list, "owner", block->site->owner);
	}
	for (size_t i = 0; i < event->attrs.count; i++) {
		const struct attr *attr = &event->attrs.items[i];

		/* Blocks are numbered afresh, so the input's own ids would point at others. */
		if (attr->type == ATTR_NULL || has_key(list, attr->key) ||
		    !strcmp(attr->key, "allocation_id") || !strcmp(attr->key, "parent_id"))
			continue;
		if (attr->type == ATTR_TEXT)
			add_text(list, attr->key, attr->as_text);
		else
			add_number(list, attr);
	}
}

static char *ptr_text(const struct rows *rows, const struct saved_event *event, int zeros)
{
	const struct saved_block *block = event->block;

	if (block && (rows->writer->is_for_insight || event->address == block->address))
		return xasprintf("0x%0*" PRIx64, PTR_DIGITS + zeros, block->address);
	return event->address ? xasprintf("0x%0*" PRIx64, PTR_DIGITS, event->address) :
				xstrdup("N/A");
}

/* The event's id is the row's. */
static void write_row(struct rows *rows, const struct saved_event *event, int zeros)
{
	const struct stack_text *stack = event->stack ? text_of(rows, event->stack) : NULL;
	char device[DEVICE_NAME_SIZE], addr[NUMBER_SIZE], *ptr = ptr_text(rows, event, zeros);
	const char *no_device = event->is_on_host ? "cpu" : "N/A";
	struct attr_list list = { 0 };
	struct row row;

	snprintf(addr, sizeof(addr), "0x%0*" PRIx64, PTR_DIGITS, event->address);
	list_attrs(&list, event, addr);
	row = (struct row){
		.id = event->id,
		.event = event->event,
		.type = event->type,
		.is_of_pool = opens_or_closes(event),
		.name = event->name && !opens_or_closes(event) ? event->name : "N/A",
		.time_ns = event->time_ns,
		.pid = event->process->pid,
		.tid = event->tid,
		.device =
			event->device == NO_DEVICE ? no_device : device_name(device, event->device),
		.ptr = ptr,
		.attrs = list.items,
		.attr_count = list.count,
		.python_stack = stack ? stack->python : "",
		.native_stack = stack ? stack->native : "",
	};
	rows->writer->write(rows->writer, &row);
	if (event->time_ns > rows->last_ns)
		rows->last_ns = event->time_ns;
	rows->last_process = event->process;
	free(list.items);
	free(list.numbers);
	free(ptr);
}

/* Two blocks with one key by chance cost only a needless zero. */
static uint64_t ptr_key(const struct saved_block *block, int zeros)
{
	return block->address +
	       (block->site->pool->id << 32 | (uint32_t)zeros) * 0x9e3779b97f4a7c15ULL;
}

static struct pool_rows *pool_of(struct rows *rows, const struct saved_block *block)
{
	return keyed__at(&rows->pools, block->site->pool->id, 0, 0, sizeof(struct pool_rows));
}

static struct process_rows *process_of(struct rows *rows, const struct saved_process *process)
{
	return keyed__at(&rows->processes, process->id, 0, 0, sizeof(struct process_rows));
}

static int *zeros_of(struct rows *rows, const struct saved_block *block)
{
	return by_id__at(&rows->zeros, block->slot, sizeof(int));
}

/* A MALLOC or a FREE. */
static void write_change(struct rows *rows, struct saved_event event, int zeros)
{
	struct pool_rows *pool = pool_of(rows, event.block);

	if (rows->writer->is_for_insight && event.time_ns <= pool->last_ns)
		event.time_ns = pool->last_ns + 1;
	pool->last_ns = event.time_ns;
	event.id = rows->next_id++;
	event.type = event.block->site->pool->type;
	event.device = event.block->site->pool->device;
	event.is_on_host = event.device == NO_DEVICE;
	event.address = event.block->address;
	write_row(rows, &event, zeros);
	if (!strcmp(event.event, "FREE"))
		table__take(&rows->open_ptrs, ptr_key(event.block, zeros));
}

static void write_shadow(struct rows *rows, const struct left_block *left, const char *state)
{
	const struct attr attrs[] = { { "shadow", ATTR_TEXT, .as_text = "true" },
				      { "state", ATTR_TEXT, .as_text = state } };

	write_change(rows,
		     (struct saved_event){ .event = "FREE",
					   .time_ns = left->end_ns,
					   .process = left->block.process,
					   .tid = left->block.tid,
					   .attrs = { attrs, ARRAY_SIZE(attrs) },
					   .block = &left->block },
		     left->zeros);
}

static void release_left_blocks(struct rows *rows, struct pool_rows *pool)
{
	for (size_t i = 0; i < pool->left_count; i++)
		write_shadow(rows, &pool->left[i], "live");
	pool->left_count = 0;
}

static void note_device(struct process_rows *process, int device)
{
	for (size_t i = 0; i < process->device_count; i++)
		if (process->devices[i] == device)
			return;
	process->devices = array_grow(process->devices, process->device_count, sizeof(device));
	process->devices[process->device_count++] = device;
}

static void on_opened(struct listener *self, const struct saved_block *block)
{
	struct rows *rows = (struct rows *)self;
	int zeros = 0;

	release_left_blocks(rows, pool_of(rows, block));
	while (table__put(&rows->open_ptrs, ptr_key(block, zeros), rows))
		zeros++;
	*zeros_of(rows, block) = zeros;
	note_device(process_of(rows, block->process), block->site->pool->device);
}

static void on_ended(struct listener *self, const struct saved_block *block, enum block_state state,
		     uint64_t time_ns)
{
	struct rows *rows = (struct rows *)self;
	struct left_block left = { *block, time_ns, *zeros_of(rows, block) };
	struct pool_rows *pool = pool_of(rows, block);

	if (state == BLOCK_UNKNOWN) {
		release_left_blocks(rows, pool);
		write_shadow(rows, &left, "unknown");
	} else if (state == BLOCK_LIVE) {
		pool->left = array_grow(pool->left, pool->left_count, sizeof(left));
		pool->left[pool->left_count++] = left;
	}
}

static void on_event(struct listener *self, const struct saved_event *event)
{
	struct rows *rows = (struct rows *)self;
	int zeros = event->block ? *zeros_of(rows, event->block) : 0;
	struct saved_event row = *event;

	if (opens_or_closes(event)) {
		/* The free of a block older than the trace could close another process's. */
		if (event->block) {
			release_left_blocks(rows, pool_of(rows, event->block));
			write_change(rows, row, zeros);
		}
		return;
	}
	row.id = rows->next_id++;
	if (strcmp(event->type, "Mark") != 0 || event->device != NO_DEVICE) {
		write_row(rows, &row, zeros);
		return;
	}
	row.name = xstrdup(event->name ? event->name : "");
	row.attrs.count = 0;
	row.block = NULL;
	rows->marks = array_grow(rows->marks, rows->mark_count, sizeof(row));
	rows->marks[rows->mark_count++] = row;
}

/* check_leaks sees a mark only on its device, and a process's devices are known only at the end. */
static void write_mark(struct rows *rows, struct saved_event mark)
{
	const struct process_rows *process = process_of(rows, mark.process);

	if (!process->device_count)
		write_row(rows, &mark, 0);
	for (size_t i = 0; i < process->device_count; i++) {
		mark.device = process->devices[i];
		mark.is_on_host = mark.device == NO_DEVICE;
		write_row(rows, &mark, 0);
	}
}

static void finish(struct rows *rows, const struct read_totals *totals)
{
	for (size_t i = 0; i < rows->mark_count; i++)
		write_mark(rows, rows->marks[i]);
	if (rows->writer->is_for_insight && rows->last_process) {
		struct saved_event stop = { .id = rows->next_id,
					    .event = "SYSTEM",
					    .type = "STOP_TRACE",
					    .time_ns = rows->last_ns + 1,
					    .process = rows->last_process,
					    .device = NO_DEVICE };

		if (totals->end_ns > stop.time_ns)
			stop.time_ns = totals->end_ns;
		stop.tid = stop.process->pid;
		write_row(rows, &stop, 0);
	}
	if (totals->is_sampled)
		log_line("the trace is sampled, so these rows hold only some of the blocks; "
			 "export pprof or perfetto for estimated totals");
	if (totals->lost)
		log_line("the trace lost %" PRIu64 " records; a block in doubt ends at the loss, "
			 "with state:unknown",
			 totals->lost);
}

static void clear(struct rows *rows)
{
	for (size_t i = 0; i < rows->mark_count; i++)
		free((char *)rows->marks[i].name);
	for (size_t i = 0; i < rows->pools.count; i++)
		free(((struct pool_rows *)rows->pools.items[i])->left);
	for (size_t i = 0; i < rows->processes.count; i++)
		free(((struct process_rows *)rows->processes.items[i])->devices);
	for (size_t i = 0; i < rows->stacks.count; i++) {
		struct stack_text *text = rows->stacks.items[i];

		free(text->python);
		free(text->native);
	}
	free(rows->marks);
	by_id__clear(&rows->zeros);
	keyed__clear(&rows->pools);
	keyed__clear(&rows->processes);
	keyed__clear(&rows->stacks);
	table__clear(&rows->open_ptrs, NULL);
}

int write_rows(struct reader *reader, struct row_writer *writer)
{
	struct rows rows = { .listener = { .event = on_event,
					   .block_opened = on_opened,
					   .block_ended = on_ended },
			     .writer = writer };
	int err;

	reader__listen(reader, &rows.listener);
	err = reader__run(reader);
	if (!err)
		finish(&rows, reader__totals(reader));
	clear(&rows);
	return err;
}
