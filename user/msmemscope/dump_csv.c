/* msMemScope's CSV, as it wrote it or as a spreadsheet saved it again. */
#include <csv.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "msmemscope/dump.h"
#include "util/mem.h"

#define DIGITS "0123456789"
#define MAX_TITLE_LINES 20

struct table_reader {
	struct dump *dump;
	struct lines *lines;
	struct csv_parser parser;
	struct dump_layout layout;
	char *cells[MAX_DUMP_CELLS];
	size_t cell_count, column_count; /* no columns before the header */
	size_t row_bytes;
	uint64_t row_line; /* where the row under way began; 0 between rows */
	bool has_text, may_be_cut;
	char problem[200];
	int err;
};

static void on_cell(void *text, size_t length, void *context)
{
	struct table_reader *reader = context;

	if (reader->cell_count < MAX_DUMP_CELLS) {
		char *cell = xcalloc(length + 1, 1);

		reader->cells[reader->cell_count++] = length ? memcpy(cell, text, length) : cell;
	}
	reader->has_text |= length > 0;
}

static int refuse_headless(const struct lines *lines)
{
	return lines__refuse(
		lines, 1, "this is not a trace, and msMemScope's header row is not near the top");
}

static int take_header(struct table_reader *reader)
{
	const char *missing = dump_layout__init(&reader->layout, reader->cells, reader->cell_count);

	reader->column_count = reader->cell_count;
	if (!missing)
		return 0;
	snprintf(reader->problem, sizeof(reader->problem),
		 "the header lacks the column '%s'; is this msMemScope's dump?", missing);
	return lines__refuse(reader->lines, reader->row_line, reader->problem);
}

static int take_row(struct table_reader *reader)
{
	const char *problem = NULL;
	int err = -EINVAL;

	/* A spreadsheet drops empty cells at the end of a row, or adds some. */
	while (reader->cell_count < reader->column_count && !reader->may_be_cut &&
	       ((int)reader->cell_count == reader->layout.cells[DUMP_PYTHON_STACK] ||
		(int)reader->cell_count == reader->layout.cells[DUMP_NATIVE_STACK]))
		on_cell(NULL, 0, reader);
	while (reader->cell_count > reader->column_count && !*reader->cells[reader->cell_count - 1])
		free(reader->cells[--reader->cell_count]);
	if (reader->cell_count == reader->column_count) {
		err = dump__add_row(reader->dump, &reader->layout, reader->cells, &problem);
	} else {
		snprintf(reader->problem, sizeof(reader->problem),
			 "the row has %zu cells and the header %zu; mend or delete the row",
			 reader->cell_count, reader->column_count);
		problem = reader->problem;
	}
	if (err != -EINVAL)
		return err;
	if (!reader->may_be_cut)
		return lines__refuse(reader->lines, reader->row_line, problem);
	lines__warn_cut_short(reader->lines, reader->row_line);
	return 0;
}

static void drop_cells(struct table_reader *reader)
{
	while (reader->cell_count)
		free(reader->cells[--reader->cell_count]);
	reader->has_text = false;
}

static void on_row(int ending, void *context)
{
	struct table_reader *reader = context;

	if (reader->has_text && !reader->err)
		reader->err = reader->column_count ? take_row(reader) : take_header(reader);
	drop_cells(reader);
	/* After a lone carriage return, the next row is on the same line. */
	reader->row_line = ending == '\r' ? reader->lines->number : 0;
	reader->row_bytes = 0;
}

static void feed(struct table_reader *reader, const char *text, size_t length)
{
	if (csv_parse(&reader->parser, text, length, on_cell, on_row, reader) != length &&
	    !reader->err)
		reader->err = lines__refuse(reader->lines, reader->row_line,
					    csv_strerror(csv_error(&reader->parser)));
}

/* Whether a time, a pid and a tid follow. */
static bool ends_name(const char *text)
{
	for (int i = 0; i < 3; i++) {
		if (*text != ',' || !strspn(text + 1, DIGITS))
			return false;
		text += 1 + strspn(text + 1, DIGITS);
	}
	return true;
}

static bool has_lone_quote(const char *text, const char *end)
{
	for (; text < end; text++)
		if (*text == '"' && (++text == end || *text != '"'))
			return true;
	return false;
}

/* msMemScope quotes a mark's text, often JSON, without escaping the quotes in it. Feeds the line
 * up to the end of such a text as proper CSV, and returns the rest.
 */
static const char *feed_mark(struct table_reader *reader, const char *line)
{
	const char *name = line + strspn(line, DIGITS), *end;

	if (strncmp(name, ",MSTX,", strlen(",MSTX,")) != 0)
		return line;
	name = strchr(name + strlen(",MSTX,"), ',');
	if (!name || name[1] != '"')
		return line;
	name += 2;
	for (end = strchr(name, '"'); end && !ends_name(end + 1);)
		end = strchr(end + 1, '"');
	if (!end || !has_lone_quote(name, end))
		return line;
	feed(reader, line, (size_t)(name - line));
	for (; name < end; name++)
		feed(reader, *name == '"' ? "\"\"" : name, *name == '"' ? 2 : 1);
	return end;
}

/* A spreadsheet may have put a title above the header, and its own separator in it. */
static bool find_header(struct table_reader *reader, const char *line)
{
	const char *separator = strpbrk(line, ",;\t|");

	if (separator && strcasestr(line, "Process") && strcasestr(line, "Thread")) {
		csv_set_delim(&reader->parser, (unsigned char)*separator);
		return true;
	}
	if (reader->lines->number > MAX_TITLE_LINES)
		reader->err = refuse_headless(reader->lines);
	return false;
}

static void feed_line(struct table_reader *reader, const char *line, size_t length)
{
	const char *rest = line;

	if (!reader->column_count && !reader->row_line && !find_header(reader, line))
		return;
	reader->may_be_cut = reader->lines->lacks_ending && !memchr(line, '\r', length);
	if (!reader->row_line) {
		reader->row_line = reader->lines->number;
		rest = feed_mark(reader, line);
	}
	reader->row_bytes += length + 1;
	feed(reader, rest, length - (size_t)(rest - line));
	feed(reader, "\n", 1);
	if (reader->row_bytes > MAX_LINE_BYTES && !reader->err)
		reader->err = lines__refuse(reader->lines, reader->row_line,
					    "the row is longer than 8 MiB; is a quote left open?");
}

/* A tab may be the separator. */
static int is_space(unsigned char c)
{
	return c == ' ';
}

int dump__read_csv(struct dump *dump, struct lines *lines)
{
	struct table_reader reader = { .dump = dump, .lines = lines };
	size_t length;
	char *line;
	int err;

	csv_init(&reader.parser, CSV_REPALL_NL);
	csv_set_space_func(&reader.parser, is_space);
	while (!(err = lines__next(lines, &line, &length)) && line) {
		feed_line(&reader, line, length);
		err = reader.err;
		if (err)
			break;
	}
	if (!err && !reader.column_count)
		err = refuse_headless(lines);
	if (!err && reader.row_line)
		lines__warn_cut_short(lines, reader.row_line);
	((struct source *)dump)->is_cut_short |= lines->is_cut_short;
	drop_cells(&reader);
	csv_free(&reader.parser);
	return err;
}
