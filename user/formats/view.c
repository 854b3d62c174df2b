#include "formats/view.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "formats/json.h"
#include "formats/stack_view.h"
#include "formats/terminal.h"
#include "model/device.h"
#include "util/clock.h"
#include "util/mem.h"

#define MAX_COLUMNS 16
#define MAX_PADDED_WIDTH 60
#define CELL_SIZE 32
#define CHUNK_SIZE 65536

struct column {
	const char *key;
	int width; /* 0 while it holds nothing */
	bool is_text;
};

struct row {
	char *cells[MAX_COLUMNS];
	char *note;
	const struct saved_stack *stack;
};

struct view {
	bool whole_stacks;
	FILE *out;
	bool is_json;
	size_t top;
	uint64_t origin_ns;
	struct json json;
	const char *title; /* NULL before the first table */
	size_t limit, in_group, left_out;
	bool has_open_row;
	struct column columns[MAX_COLUMNS];
	size_t column;
	struct row *rows;
	size_t row_count;
};

static void add_row(struct view *view)
{
	view->rows = array_grow(view->rows, view->row_count, sizeof(*view->rows));
	view->rows[view->row_count++] = (struct row){ 0 };
	view->column = 0;
}

struct view *view__new(FILE *out, bool is_json, size_t top, uint64_t origin_ns)
{
	struct view *view = xcalloc(1, sizeof(*view));

	*view = (struct view){ .out = out, .is_json = is_json, .top = top, .origin_ns = origin_ns };
	if (is_json)
		json__open(&view->json, NULL, '{');
	else
		add_row(view);
	return view;
}

void view__show_whole_stacks(struct view *view, bool whole)
{
	view->whole_stacks = whole;
}

bool view__is_json(const struct view *view)
{
	return view->is_json;
}

/* "peak_bytes" is PEAK, and "live_blocks" LIVE BLOCKS: the cells show the units. */
static char *heading(const char *key)
{
	char *text = xstrdup(strcmp(key, "event_type") ? key : "type"), *unit = strrchr(text, '_');

	if (unit && (!strcmp(unit, "_bytes") || !strcmp(unit, "_ns") || !strcmp(unit, "_percent")))
		*unit = '\0';
	for (char *c = text; *c; c++)
		*c = (char)(*c == '_' ? ' ' : toupper((unsigned char)*c));
	return text;
}

static void print_row(const struct view *view, const struct row *row)
{
	int padding = 0;

	for (size_t i = 0; i < MAX_COLUMNS; i++) {
		const struct column *column = &view->columns[i];
		const char *cell = row->cells[i] ? row->cells[i] : "-";
		int spare =
			column->width > (int)strlen(cell) ? column->width - (int)strlen(cell) : 0;

		if (!column->width)
			continue;
		fprintf(view->out, "%*s%s", padding + 2 + (column->is_text ? 0 : spare), "", cell);
		padding = column->is_text ? spare : 0;
	}
	fputc('\n', view->out);
	if (row->note)
		fprintf(view->out, "      %s\n", row->note);
	stack_view__print(view->out, row->stack, view->whole_stacks);
}

static void clear_row(struct row *row)
{
	for (size_t i = 0; i < MAX_COLUMNS; i++)
		free(row->cells[i]);
	free(row->note);
}

static void print_table(struct view *view)
{
	struct row headings = { 0 };
	bool has_cells = false;

	for (size_t i = 0; i < MAX_COLUMNS; i++) {
		struct column *column = &view->columns[i];

		if (!column->width)
			continue;
		has_cells = true;
		headings.cells[i] = heading(column->key);
		if (column->width < (int)strlen(headings.cells[i]))
			column->width = (int)strlen(headings.cells[i]);
	}
	if (has_cells && view->title)
		fprintf(view->out, "\n%s\n", view->title);
	if (has_cells)
		print_row(view, &headings);
	clear_row(&headings);
	for (size_t i = 0; i < view->row_count; i++) {
		if (has_cells)
			print_row(view, &view->rows[i]);
		clear_row(&view->rows[i]);
	}
	if (view->left_out)
		fprintf(view->out, "  ... and %zu more; --top 0 shows all\n", view->left_out);
	memset(view->columns, 0, sizeof(view->columns));
	view->row_count = 0;
}

static void write_json(struct view *view)
{
	fwrite(view->json.text, 1, view->json.length, view->out);
	view->json.length = 0;
}

static void end_json_row(struct view *view)
{
	if (view->has_open_row)
		json__close(&view->json, '}');
	view->has_open_row = false;
	if (view->json.length >= CHUNK_SIZE)
		write_json(view);
}

static void end_table(struct view *view)
{
	if (!view->is_json) {
		print_table(view);
	} else if (view->title) {
		end_json_row(view);
		json__close(&view->json, ']');
	}
}

void view__free(struct view *view)
{
	end_table(view);
	if (view->is_json) {
		json__close(&view->json, '}');
		json__close(&view->json, '\n');
		write_json(view);
	}
	json__clear(&view->json);
	free(view->rows);
	free(view);
}

void view__whole_table(struct view *view, const char *key, const char *title)
{
	end_table(view);
	view->title = title;
	view->limit = view->in_group = view->left_out = 0;
	if (view->is_json)
		json__open(&view->json, key, '[');
}

void view__table(struct view *view, const char *key, const char *title)
{
	view__whole_table(view, key, title);
	view->limit = view->top;
}

void view__next_group(struct view *view)
{
	view->in_group = 0;
}

bool view__row(struct view *view)
{
	if (view->limit && view->in_group++ >= view->limit) {
		view->left_out++;
		return false;
	}
	if (!view->is_json) {
		add_row(view);
		return true;
	}
	end_json_row(view);
	json__open(&view->json, NULL, '{');
	view->has_open_row = true;
	return true;
}

static void add_cell(struct view *view, const char *key, const char *text, bool is_text)
{
	struct column *column = &view->columns[view->column];
	char *cell = text ? harmless_text(text) : NULL;
	size_t width = cell ? strnlen(cell, MAX_PADDED_WIDTH) : 0;

	view->rows[view->row_count - 1].cells[view->column++] = cell;
	column->key = key;
	column->is_text |= is_text;
	if ((int)width > column->width)
		column->width = (int)width;
}

static void format_duration(char text[CELL_SIZE], uint64_t ns)
{
	static const char *const units[] = { "ns", "us", "ms", "s" };
	double value = (double)ns;
	size_t unit = 0;

	for (; value >= 1000 && unit + 1 < ARRAY_SIZE(units); unit++)
		value /= 1000;
	snprintf(text, CELL_SIZE, "%.*f %s", unit ? 1 : 0, value, units[unit]);
}

static const char *format_number(const struct view *view, char text[CELL_SIZE], enum cell_kind kind,
				 uint64_t value)
{
	char bytes[BYTES_TEXT_SIZE];
	bool is_negative = (int64_t)value < 0;

	switch (kind) {
	case CELL_COUNT:
		snprintf(text, CELL_SIZE, "%" PRIu64, value);
		break;
	case CELL_BYTES:
		return format_bytes(text, value);
	case CELL_CHANGE:
		snprintf(text, CELL_SIZE, "%s%s",
			 is_negative ? "-" :
			 value	     ? "+" :
				       "",
			 format_bytes(bytes, is_negative ? -value : value));
		break;
	case CELL_TIME:
		snprintf(text, CELL_SIZE, "%.6f s",
			 (double)(int64_t)(value - view->origin_ns) / NS_PER_SECOND);
		break;
	case CELL_DURATION:
		format_duration(text, value);
		break;
	case CELL_ADDRESS:
		snprintf(text, CELL_SIZE, "0x%" PRIx64, value);
		break;
	case CELL_PERCENT:
		snprintf(text, CELL_SIZE, "%.4f%s", (double)value / 1e4, view->is_json ? "" : "%");
		break;
	case CELL_FLAG:
		return value ? "yes" : "no";
	}
	return text;
}

void view__number(struct view *view, const char *key, enum cell_kind kind, uint64_t value)
{
	char text[CELL_SIZE];

	if (!view->is_json) {
		add_cell(view, key, format_number(view, text, kind, value), false);
	} else if (kind == CELL_CHANGE) {
		json__signed(&view->json, key, (int64_t)value);
	} else if (kind == CELL_ADDRESS) {
		json__hex(&view->json, key, value);
	} else if (kind == CELL_FLAG) {
		json__bool(&view->json, key, value);
	} else if (kind == CELL_PERCENT) {
		json__key(&view->json, key);
		json__put_literal(&view->json, format_number(view, text, kind, value));
	} else {
		json__unsigned(&view->json, key, value);
	}
}

void view__maybe(struct view *view, const char *key, enum cell_kind kind, uint64_t value,
		 bool is_known)
{
	if (is_known)
		view__number(view, key, kind, value);
	else
		view__text(view, key, NULL);
}

void view__caveat(struct view *view, const char *key, enum cell_kind kind, uint64_t value)
{
	view__maybe(view, key, kind, value, value || view->is_json);
}

void view__text(struct view *view, const char *key, const char *text)
{
	if (view->is_json)
		json__text(&view->json, key, text);
	else
		add_cell(view, key, text, text);
}

void view__device(struct view *view, int device)
{
	char name[DEVICE_NAME_SIZE];

	if (device == UNKNOWN_DEVICE && !view->is_json)
		add_cell(view, "device", device_name(name, device), false);
	else
		view__maybe(view, "device", CELL_COUNT, (uint64_t)device, device >= 0);
}

void view__pool(struct view *view, const struct saved_pool *pool)
{
	view__device(view, pool->device);
	view__text(view, "event_type", pool->type);
}

void view__note(struct view *view, const char *key, const char *text)
{
	if (view->is_json)
		json__text(&view->json, key, text);
	else
		view->rows[view->row_count - 1].note = harmless_text(text);
}

void view__stack(struct view *view, const struct saved_stack *stack)
{
	if (view->is_json)
		stack_view__json(&view->json, "stack", stack);
	else
		view->rows[view->row_count - 1].stack = stack;
}
