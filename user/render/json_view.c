#include <stdlib.h>

#include "render/views.h"
#include "trace/writer.h"
#include "util/mem.h"

#define CHUNK_SIZE 65536

struct json_view {
	struct view view;
	FILE *out;
	uint64_t epoch_offset;
	struct json json;
	bool has_open_table, has_open_row;
};

static void write_out(struct json_view *self)
{
	fwrite(self->json.text, 1, self->json.length, self->out);
	self->json.length = 0;
}

static void end_row(struct json_view *self)
{
	if (self->has_open_row)
		json__close(&self->json, '}');
	self->has_open_row = false;
	if (self->json.length >= CHUNK_SIZE)
		write_out(self);
}

static void end_table(struct json_view *self)
{
	end_row(self);
	if (self->has_open_table)
		json__close(&self->json, ']');
}

static void begin_table(struct view *view, const char *key, const char *title)
{
	struct json_view *self = (struct json_view *)view;

	(void)title;
	end_table(self);
	json__open(&self->json, key, '[');
	self->has_open_table = true;
}

static void begin_row(struct view *view)
{
	struct json_view *self = (struct json_view *)view;

	end_row(self);
	json__open(&self->json, NULL, '{');
	self->has_open_row = true;
}

static void add_list(struct json *json, const struct cell *cell)
{
	json__open(json, cell->key, '[');
	for (size_t i = 0; i < cell->count; i++) {
		if (cell->kind == CELL_PIDS) {
			json__signed(json, NULL, cell->pids[i]);
			continue;
		}
		json__open(json, NULL, '{');
		json__text(json, "name", cell->portions[i].name);
		json__signed(json, "bytes", cell->portions[i].bytes);
		json__close(json, '}');
	}
	json__close(json, ']');
}

static void add_cell(struct view *view, const struct cell *cell)
{
	struct json_view *self = (struct json_view *)view;
	struct json *json = &self->json;
	char text[32];

	switch (cell->kind) {
	case CELL_NULL:
		json__null(json, cell->key);
		break;
	case CELL_TEXT:
	case CELL_NOTE:
		json__text(json, cell->key, cell->text);
		break;
	case CELL_STACK:
		json__open(json, cell->key, '{');
		stack__write_members(cell->stack ?: &(const struct stack){ 0 }, json);
		json__close(json, '}');
		break;
	case CELL_PORTIONS:
	case CELL_PIDS:
		add_list(json, cell);
		break;
	case CELL_CONCLUSION:
		json__open(json, cell->key, '{');
		json__text(json, "result", cell->result);
		json__text(json, "text", cell->text);
		json__close(json, '}');
		break;
	case CELL_DEVICE:
		json__if_known(json, cell->key, cell->number, (int64_t)cell->number >= 0);
		break;
	case CELL_CHANGE:
		json__signed(json, cell->key, (int64_t)cell->number);
		break;
	case CELL_ADDRESS:
		json__hex(json, cell->key, cell->number);
		break;
	case CELL_FLAG:
		json__bool(json, cell->key, cell->number);
		break;
	case CELL_PERCENT:
		snprintf(text, sizeof(text), "%.4f", (double)cell->number / 1e4);
		json__key(json, cell->key);
		json__put_literal(json, text);
		break;
	default:
		json__unsigned(json, cell->key,
			       cell->number + (cell->kind == CELL_TIME ? self->epoch_offset : 0));
	}
}

static void finish(struct view *view)
{
	struct json_view *self = (struct json_view *)view;

	end_table(self);
	json__close(&self->json, '}');
	json__close(&self->json, '\n');
	write_out(self);
	json__clear(&self->json);
	free(self);
}

struct view *json_view__new(FILE *out, const struct stream *stream, size_t top)
{
	struct json_view *self = xcalloc(1, sizeof(*self));

	self->view = (struct view){ begin_table, begin_row, add_cell, finish, true, .top = top };
	self->out = out;
	self->epoch_offset = stream->epoch_offset;
	json__open(&self->json, NULL, '{');
	return &self->view;
}
