#include "inspect/publish.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "inspect/publish_pools.h"
#include "util/mem.h"

/* A server has tens of thousands of paths, nearly all small and still. The rest are added up. */
#define MAX_BUFFER_ROWS 512
#define MAX_PYTHON_ROWS 128
#define OTHER_PATH "<other>"
#define LIST_SIZE 256

static const struct type *tensor_type(const struct publication *to, enum held_device_type device)
{
	static const char *const names[] = { [HELD_ON_HOST] = "TORCH_CPU",
					     [HELD_ON_CUDA] = "TORCH_CUDA",
					     [HELD_ON_NPU] = "PTA",
					     [HELD_ON_OTHER] = "TORCH_OTHER" };

	return catalog__type(&to->stream->catalog, names[device]);
}

void publication__tell(const struct publication *to, struct reading reading,
		       const struct attrs *attrs)
{
	reading.process = to->process;
	reading.attrs = attrs__list(attrs);
	stream__reading(to->stream, reading);
}

static void add_if_any(struct attrs *attrs, const char *key, uint64_t value)
{
	if (value)
		attrs__unsigned(attrs, key, value);
}

static const char *format_shape(char text[LIST_SIZE], const struct held_shape *shape)
{
	char *end = stpcpy(text, "[");

	for (unsigned int i = 0; i < shape->rank && i < MAX_SHAPE_RANK; i++)
		end += sprintf(end, "%s%" PRId64, i ? ", " : "", shape->sizes[i]);
	stpcpy(end, shape->rank > MAX_SHAPE_RANK ? ", ...]" : "]");
	return shape->dtype ? text : NULL;
}

static const char *format_types(char text[LIST_SIZE], const struct held_type *types)
{
	char *end = text;

	for (size_t i = 0; i < MAX_ROW_TYPES && types[i].name; i++)
		end += sprintf(end, "%s%.80s", i ? ", " : "", types[i].name);
	return end > text ? text : NULL;
}

static void publish_row(const struct publication *to, const struct held_row *row)
{
	const struct type *type = row->kind == HELD_PYTHON ? TYPE(PYTHON) :
				  row->kind == HELD_ARRAY  ? TYPE(NUMPY) :
							     tensor_type(to, row->device.type);
	char shape[LIST_SIZE], types[LIST_SIZE];
	struct attrs attrs = { 0 };

	attrs__text(&attrs, "path", row->path);
	attrs__text(&attrs, "kind", held_kind__name(row->kind));
	attrs__unsigned(&attrs, "bytes", row->bytes);
	attrs__unsigned(&attrs, "blocks", row->blocks);
	add_if_any(&attrs, "left_blocks", row->left_blocks);
	if (row->kind != HELD_PYTHON)
		attrs__unsigned(&attrs, "used_bytes", row->used_bytes);
	add_if_any(&attrs, "shared_bytes", row->shared_bytes);
	attrs__text(&attrs, "dtype", row->shape.dtype);
	attrs__text(&attrs, "shape", format_shape(shape, &row->shape));
	attrs__text(&attrs, "label", row->label);
	attrs__text(&attrs, "saved_by", row->is_saved_by_autograd ? "autograd" : NULL);
	attrs__text(&attrs, "cycle", row->cycle);
	attrs__text(&attrs, "types", format_types(types, row->types));
	attrs__text(&attrs, "bound_by", row->bound_name);
	if (row->bound_name)
		attrs__unsigned(&attrs, "bound", row->bound);
	publication__tell(
		to,
		(struct reading){ READING_HOLDER, .type = type,
				  .device = memory_device(row->device.index, type, NULL) },
		&attrs);
}

static void publish_rows(const struct publication *to)
{
	const struct held_row *rows = to->inspection->rows;
	size_t buffer_rows = 0, python_rows = 0;
	struct keyed others = { 0 };

	for (const struct held_row *row = rows; row < rows + to->inspection->row_count; row++) {
		struct held_row *other;

		if (row->kind == HELD_PYTHON ? python_rows++ < MAX_PYTHON_ROWS :
					       buffer_rows++ < MAX_BUFFER_ROWS) {
			publish_row(to, row);
			continue;
		}
		other = keyed__at(&others, row->kind, row->device.type, (uint64_t)row->device.index,
				  sizeof(*other));
		*other = (struct held_row){ OTHER_PATH,
					    .kind = row->kind,
					    .device = row->device,
					    .bytes = other->bytes + row->bytes,
					    .blocks = other->blocks + row->blocks,
					    .left_blocks = other->left_blocks + row->left_blocks,
					    .used_bytes = other->used_bytes + row->used_bytes,
					    .shared_bytes =
						    other->shared_bytes + row->shared_bytes };
	}
	for_each_item(const struct held_row, other, &others)
		publish_row(to, other);
	keyed__clear(&others);
}

static void publish_declined(const struct publication *to, const char *part, const char *reason)
{
	struct attrs attrs = { 0 };

	attrs__text(&attrs, "part", part);
	attrs__text(&attrs, "reason", reason);
	publication__tell(to, (struct reading){ READING_DECLINED, .device = NO_DEVICE }, &attrs);
}

static void publish_findings(const struct publication *to)
{
	const struct inspection *inspection = to->inspection;

	publish_rows(to);
	publish_join(to);
	publish_pools(to->stream, to->process, to->reader, &inspection->pools);
	for (size_t i = 0; i < inspection->declined_count; i++)
		publish_declined(to, inspection->declined[i].part, inspection->declined[i].reason);
}

static void publish_end(const struct publication *to)
{
	const struct proc_identity *who = &to->look->identity;
	struct attrs attrs = { 0 };

	attrs__text(&attrs, "cause", to->look->cause);
	attrs__time(&attrs, "start_ns", to->look->start_ns);
	attrs__unsigned(&attrs, "duration_ns", to->look->end_ns - to->look->start_ns);
	attrs__text(&attrs, "comm", who->comm);
	attrs__text(&attrs, "cgroup", *who->cgroup ? who->cgroup : NULL);
	attrs__text(&attrs, "container_id", *who->container_id ? who->container_id : NULL);
	if (to->inspection) {
		add_if_any(&attrs, "python_minor", to->inspection->python_minor);
		attrs__unsigned(&attrs, "objects", to->inspection->objects);
		attrs__unsigned(&attrs, "scanned_bytes", to->inspection->memory.scanned_bytes);
		attrs__unsigned(&attrs, "unread_bytes", to->inspection->memory.unread_bytes);
	}
	publication__tell(to, (struct reading){ READING_INSPECTION, .device = NO_DEVICE }, &attrs);
}

void look__publish(struct look *look, struct stream *stream, struct process *process,
		   struct call_reader *reader)
{
	const struct publication to = { look, look->inspection, stream, process, reader };

	if (look->inspection)
		inspection__use_trace_devices(look->inspection, reader);
	if (look->inspection)
		publish_findings(&to);
	else if (look->error)
		publish_declined(&to, "all",
				 look->error == -EACCES ?
					 "it may not be read; run as root, or with CAP_SYS_PTRACE" :
					 strerror(-look->error));
	host_memory__publish(look->host, stream, process);
	if (look->cause)
		publish_end(&to);
}
