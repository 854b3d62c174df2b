/* usage: inspect-json PID [COUNT]. Prints each of COUNT inspections as a line of JSON. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/json.h"
#include "inspect/inspection.h"

static void put_shape(struct json *json, const struct held_shape *shape)
{
	json__text(json, "dtype", shape->dtype);
	json__open(json, "shape", '[');
	for (unsigned int i = 0; i < shape->rank && i < MAX_SHAPE_RANK; i++)
		json__signed(json, NULL, shape->sizes[i]);
	json__close(json, ']');
}

static void put_types(struct json *json, const struct held_type *types)
{
	json__open(json, "types", '[');
	for (size_t i = 0; i < MAX_ROW_TYPES && types[i].name; i++) {
		json__open(json, NULL, '{');
		json__text(json, "name", types[i].name);
		json__unsigned(json, "bytes", types[i].bytes);
		json__unsigned(json, "blocks", types[i].blocks);
		json__close(json, '}');
	}
	json__close(json, ']');
}

static void put_row(struct json *json, pid_t pid, const struct held_row *row)
{
	static const char *const device_types[] = { "cpu", "cuda", "npu", "other" };
	static const char *const reasons[] = { "path", "garbage", "native" };

	json__open(json, NULL, '{');
	json__signed(json, "pid", pid);
	json__text(json, "path", row->path);
	json__text(json, "kind", held_kind__name(row->kind));
	json__text(json, "event_type", row->kind == HELD_TENSOR ? "PTA" : "HOST");
	json__text(json, "device_type", device_types[row->device.type]);
	if (row->device.type == HELD_ON_HOST)
		json__null(json, "device");
	else
		json__signed(json, "device", row->device.index);
	json__unsigned(json, "bytes", row->bytes);
	json__unsigned(json, "blocks", row->blocks);
	json__text(json, "reason", reasons[row->reason]);
	json__text(json, "cycle", row->cycle);
	if (row->bound_name)
		json__unsigned(json, row->bound_name, row->bound);
	if (row->kind == HELD_PYTHON) {
		put_types(json, row->types);
	} else {
		json__unsigned(json, "used_bytes", row->used_bytes);
		json__unsigned(json, "shared_bytes", row->shared_bytes);
		json__bool(json, "saved_by_autograd", row->is_saved_by_autograd);
		json__text(json, "label", row->label);
		put_shape(json, &row->shape);
	}
	json__close(json, '}');
}

static void print(const struct inspection *inspection)
{
	struct json json = { 0 };

	json__open(&json, NULL, '{');
	json__open(&json, "retained", '[');
	for (size_t i = 0; i < inspection->row_count; i++)
		put_row(&json, inspection->pid, &inspection->rows[i]);
	json__close(&json, ']');
	json__open(&json, "buffers", '[');
	for (size_t i = 0; i < inspection->buffer_count; i++) {
		json__open(&json, NULL, '[');
		json__unsigned(&json, NULL, inspection->buffers[i].address);
		json__unsigned(&json, NULL, inspection->buffers[i].bytes);
		json__unsigned(&json, NULL, inspection->buffers[i].row);
		json__close(&json, ']');
	}
	json__close(&json, ']');
	json__open(&json, "declined", '{');
	for (size_t i = 0; i < inspection->declined_count; i++)
		json__text(&json, inspection->declined[i].part, inspection->declined[i].reason);
	json__close(&json, '}');
	json__unsigned(&json, "objects", inspection->objects);
	json__unsigned(&json, "scanned_bytes", inspection->memory.scanned_bytes);
	json__unsigned(&json, "skipped_bytes", inspection->memory.skipped_bytes);
	json__unsigned(&json, "unread_bytes", inspection->memory.unread_bytes);
	json__close(&json, '}');
	json__close(&json, '\n');
	fwrite(json.text, 1, json.length, stdout);
	json__clear(&json);
}

int main(int argc, char **argv)
{
	if (argc < 2)
		return 2;
	for (long left = argc > 2 ? strtol(argv[2], NULL, 10) : 1; left > 0; left--) {
		struct inspection *inspection;
		int err = inspection__take((pid_t)strtol(argv[1], NULL, 10), NULL, &inspection);

		if (err) {
			fprintf(stderr, "cannot inspect pid %s: %s\n", argv[1], strerror(-err));
			return 1;
		}
		print(inspection);
		inspection__free(inspection);
	}
	return 0;
}
