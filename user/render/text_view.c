#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "render/stack_text.h"
#include "render/views.h"
#include "util/clock.h"
#include "util/mem.h"
#include "util/text.h"

#define MAX_COLUMNS 16
#define MAX_PADDED_WIDTH 60
#define CELL_SIZE 32
#define PAGE_WIDTH 100
#define MAX_PIDS 3

struct column {
	const char *key;
	int width; /* 0 while it holds nothing */
	bool is_text;
};

struct row {
	char *cells[MAX_COLUMNS];
	char **notes;
	size_t note_count;
	const struct stack *stack;
};

struct text_view {
	struct view view;
	FILE *out;
	uint64_t origin_ns;
	bool whole_stacks, has_conclusion;
	const char *title; /* NULL before the first table */
	struct column columns[MAX_COLUMNS];
	size_t column;
	struct row *rows;
	size_t row_count;
};

static void add_row(struct view *view)
{
	struct text_view *self = (struct text_view *)view;

	self->rows = array_grow(self->rows, self->row_count, sizeof(*self->rows));
	self->rows[self->row_count++] = (struct row){ 0 };
	self->column = 0;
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

/* Breaks lines at spaces only, so that a path or a command's word stays whole. */
static void print_paragraph(FILE *out, int indent, const char *text)
{
	while (*text) {
		size_t length = strlen(text), room = (size_t)(PAGE_WIDTH - indent);
		const char *space =
			length > room ? memrchr(text, ' ', room + 1) ?: strchr(text, ' ') : NULL;

		if (space)
			length = (size_t)(space - text);
		fprintf(out, "%*s%.*s\n", indent, "", (int)length, text);
		text += length + !!space;
	}
}

static void print_row(const struct text_view *self, const struct row *row)
{
	int padding = 0;

	for (size_t i = 0; i < MAX_COLUMNS; i++) {
		const struct column *column = &self->columns[i];
		const char *cell = row->cells[i] ? row->cells[i] : "-";
		int spare =
			column->width > (int)strlen(cell) ? column->width - (int)strlen(cell) : 0;

		if (!column->width)
			continue;
		fprintf(self->out, "%*s%s", padding + 2 + (column->is_text ? 0 : spare), "", cell);
		padding = column->is_text ? spare : 0;
	}
	fputc('\n', self->out);
	for (size_t i = 0; i < row->note_count; i++)
		print_paragraph(self->out, 6, row->notes[i]);
	stack__print(self->out, row->stack, self->whole_stacks);
}

static void clear_row(struct row *row)
{
	for (size_t i = 0; i < MAX_COLUMNS; i++)
		free(row->cells[i]);
	while (row->note_count)
		free(row->notes[--row->note_count]);
	free(row->notes);
}

static void print_table(struct text_view *self)
{
	struct row headings = { 0 };
	bool has_cells = false;

	for (size_t i = 0; i < MAX_COLUMNS; i++) {
		struct column *column = &self->columns[i];

		if (!column->width)
			continue;
		has_cells = true;
		headings.cells[i] = heading(column->key);
		if (column->width < (int)strlen(headings.cells[i]))
			column->width = (int)strlen(headings.cells[i]);
	}
	if (has_cells && self->title)
		fprintf(self->out, "\n%s\n", self->title);
	else if (has_cells && self->has_conclusion)
		fputc('\n', self->out);
	if (has_cells)
		print_row(self, &headings);
	clear_row(&headings);
	for (size_t i = 0; i < self->row_count; i++) {
		if (has_cells)
			print_row(self, &self->rows[i]);
		clear_row(&self->rows[i]);
	}
	if (self->view.left_out)
		fprintf(self->out, "  ... and %zu more; --top 0 shows all\n", self->view.left_out);
	memset(self->columns, 0, sizeof(self->columns));
	self->row_count = 0;
}

static void fill_cell(struct text_view *self, const char *key, const char *text, bool is_text)
{
	struct column *column = &self->columns[self->column];
	char *cell = text ? harmless_text(text) : NULL;
	size_t width = cell ? strnlen(cell, MAX_PADDED_WIDTH) : 0;

	self->rows[self->row_count - 1].cells[self->column++] = cell;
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

static const char *format_number(const struct text_view *self, char text[CELL_SIZE],
				 enum cell_kind kind, uint64_t value)
{
	char bytes[BYTES_TEXT_SIZE];
	bool is_negative = (int64_t)value < 0;

	switch (kind) {
	case CELL_DEVICE:
		return device_name(text, (int)value);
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
			 (double)(int64_t)(value - self->origin_ns) / NS_PER_SECOND);
		break;
	case CELL_DURATION:
		format_duration(text, value);
		break;
	case CELL_ADDRESS:
		snprintf(text, CELL_SIZE, "0x%" PRIx64, value);
		break;
	case CELL_PERCENT:
		snprintf(text, CELL_SIZE, "%.4f%%", (double)value / 1e4);
		break;
	case CELL_FLAG:
		return value ? "yes" : "no";
	default:
		snprintf(text, CELL_SIZE, "%" PRIu64, value);
	}
	return text;
}

static void add_note(struct text_view *self, const char *text)
{
	struct row *row = &self->rows[self->row_count - 1];

	if (!text)
		return;
	row->notes = array_grow(row->notes, row->note_count, sizeof(*row->notes));
	row->notes[row->note_count++] = harmless_text(text);
}

static void add_portions(struct text_view *self, const struct cell *cell)
{
	for (size_t i = 0; i < cell->count; i++) {
		char change[CELL_SIZE];
		char *line = xasprintf(
			"%12s  %s",
			format_number(self, change, CELL_CHANGE, (uint64_t)cell->portions[i].bytes),
			cell->portions[i].name);

		add_note(self, line);
		free(line);
	}
}

static void add_pids(struct text_view *self, const struct cell *cell)
{
	char text[(MAX_PIDS + 1) * CELL_SIZE];
	int length = 0;

	for (size_t i = 0; i < cell->count && i < MAX_PIDS; i++)
		length += snprintf(text + length, CELL_SIZE, "%s%d", i ? "," : "", cell->pids[i]);
	if (cell->count > MAX_PIDS)
		snprintf(text + length, CELL_SIZE, " +%zu", cell->count - MAX_PIDS);
	fill_cell(self, cell->key, length ? text : NULL, true);
}

static void print_conclusion(struct text_view *self, const char *text)
{
	char *harmless = harmless_text(text);

	print_paragraph(self->out, 0, harmless);
	self->has_conclusion = true;
	free(harmless);
}

static void add_cell(struct view *view, const struct cell *cell)
{
	struct text_view *self = (struct text_view *)view;
	char text[CELL_SIZE];

	if (cell->kind == CELL_NOTE)
		add_note(self, cell->text);
	else if (cell->kind == CELL_PORTIONS)
		add_portions(self, cell);
	else if (cell->kind == CELL_PIDS)
		add_pids(self, cell);
	else if (cell->kind == CELL_CONCLUSION)
		print_conclusion(self, cell->text);
	else if (cell->kind == CELL_STACK)
		self->rows[self->row_count - 1].stack = cell->stack;
	else if (cell->kind == CELL_NULL)
		fill_cell(self, cell->key, NULL, false);
	else if (cell->kind == CELL_TEXT)
		fill_cell(self, cell->key, cell->text, true);
	else
		fill_cell(self, cell->key, format_number(self, text, cell->kind, cell->number),
			  false);
}

static void begin_table(struct view *view, const char *key, const char *title)
{
	(void)key;
	print_table((struct text_view *)view);
	((struct text_view *)view)->title = title;
}

static void finish(struct view *view)
{
	print_table((struct text_view *)view);
	free(((struct text_view *)view)->rows);
	free(view);
}

struct view *text_view__new(FILE *out, const struct stream *stream, size_t top, bool whole_stacks)
{
	struct text_view *self = xcalloc(1, sizeof(*self));

	*self = (struct text_view){ { begin_table, add_row, add_cell, finish, .top = top },
				    out,
				    stream->origin_ns,
				    .whole_stacks = whole_stacks };
	add_row(&self->view);
	return &self->view;
}
