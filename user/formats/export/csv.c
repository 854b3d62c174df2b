/* msMemScope's memscope_dump_*.csv. */
#include <csv.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "formats/export.h"
#include "formats/export/rows.h"
#include "util/mem.h"
#include "util/utf8.h"

#define HEADER                                                                            \
	"ID,Event,Event Type,Name,Timestamp(ns),Process Id,Thread Id,Device Id,Ptr,Attr," \
	"Call Stack(Python),Call Stack(C)\n"

struct csv_writer {
	struct row_writer writer;
	FILE *out;
};

/* Some spreadsheets trim a cell before they decide whether to run it. */
static bool looks_like_formula(const char *text)
{
	return strspn(text, "\t\r") || strspn(text + strspn(text, " \t\r\n"), "=+-@");
}

/* A semicolon or a tab is the separator in some locales, so it is quoted too. */
static void put_cell(FILE *out, const char *text, bool always_quoted)
{
	char *repaired = utf8_repaired(text);
	char *defused = looks_like_formula(text) ? xasprintf("'%s", repaired ?: text) : NULL;

	text = defused ?: repaired ?: text;
	fputc(',', out);
	if ((always_quoted && text[0]) || strpbrk(text, ",;\t\"\r\n"))
		csv_fwrite(out, text, strlen(text));
	else
		fputs(text, out);
	free(defused);
	free(repaired);
}

/* The syntax has no escapes: a key starts after the last comma before a colon. So a comma with a
 * colon after it, which would let a value forge a key, becomes a semicolon.
 */
static char *append_value(char *end, const char *value)
{
	const char *last_colon = strrchr(value, ':');

	for (; *value; value++)
		*end++ = *value == ',' && last_colon && value < last_colon ? ';' : *value;
	return end;
}

static void put_attrs(FILE *out, const struct row *row)
{
	size_t size = sizeof("}");
	char *text, *end;

	for (size_t i = 0; i < row->attr_count; i++)
		size += strlen(row->attrs[i].key) + strlen(row->attrs[i].value) + 2;
	text = end = xcalloc(size, 1);
	for (size_t i = 0; i < row->attr_count; i++) {
		*end++ = i ? ',' : '{';
		end = stpcpy(end, row->attrs[i].key);
		*end++ = ':';
		end = append_value(end, row->attrs[i].value);
	}
	if (row->attr_count)
		*end = '}';
	put_cell(out, text, true);
	free(text);
}

static void write_row(struct row_writer *self, const struct row *row)
{
	FILE *out = ((struct csv_writer *)self)->out;

	fprintf(out, "%" PRIu64, row->id);
	put_cell(out, row->event, false);
	put_cell(out, row->type, false);
	put_cell(out, row->name, !strcmp(row->event, "MSTX"));
	fprintf(out, ",%" PRIu64 ",%d,%d,%s,%s", row->time_ns, row->pid, row->tid, row->device,
		row->ptr);
	put_attrs(out, row);
	put_cell(out, row->python_stack, true);
	put_cell(out, row->native_stack, true);
	fputc('\n', out);
}

int export_csv(struct reader *reader, struct whole_file *out)
{
	struct csv_writer csv = { { .write = write_row }, out->stream };

	fputs(HEADER, out->stream);
	return write_rows(reader, &csv.writer);
}
