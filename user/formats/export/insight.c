/* The SQLite file that MindStudio Insight imports. Insight builds its block and allocation tables
 * itself, and drops any that it finds.
 */
#include <errno.h>
#include <libgen.h>
#include <regex.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "formats/export.h"
#include "formats/export/rows.h"
#include "formats/json.h"
#include "util/log.h"
#include "util/mem.h"
#include "util/table.h"

#define IMPORTED_NAME "^(memscope|leaks)_dump_[0-9]+\\.db$"

/* The file is thrown away on any failure, so it needs no journal. Columns are read by position. */
#define BEGIN_FILE                                                                          \
	"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN;"                       \
	"CREATE TABLE memscope_dump (ID INTEGER, Event TEXT, `Event Type` TEXT, Name TEXT," \
	" `Timestamp(ns)` INTEGER, `Process Id` INTEGER, `Thread Id` INTEGER,"              \
	" `Device Id` TEXT, Ptr TEXT, Attr TEXT, `Call Stack(Python)` TEXT, `Call Stack(C)` TEXT)"
#define INSERT_ROW "INSERT INTO memscope_dump VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
#define CREATE_SPANS                                                         \
	"CREATE TABLE python_trace_%u (FuncInfo TEXT, `StartTime(ns)` TEXT," \
	" `EndTime(ns)` TEXT, `Thread Id` INTEGER, `Process Id` INTEGER)"
#define INSERT_SPAN "INSERT INTO python_trace_%u VALUES (?, ?, ?, ?, ?)"

struct insight {
	struct row_writer writer;
	struct span_listener {
		struct listener listener;
		struct insight *insight;
	} spans;
	sqlite3 *db;
	int status; /* SQLite's first failure */
	sqlite3_stmt *insert_row;
	struct table insert_span; /* by pid */
	struct json attr;
	bool has_device, has_bad_time;
};

static void check(struct insight *insight, int status)
{
	if (!insight->status && status != SQLITE_DONE)
		insight->status = status;
}

static void run(struct insight *insight, sqlite3_stmt *statement)
{
	check(insight, sqlite3_step(statement));
	sqlite3_reset(statement);
}

static void bind_text(sqlite3_stmt *statement, int column, const char *text)
{
	sqlite3_bind_text(statement, column, text, -1, SQLITE_STATIC);
}

static bool is_valid_time(uint64_t time_ns)
{
	return time_ns && time_ns < INT64_MAX;
}

/* Insight reads a number as empty, and finds a block's rows by the text "allocation_id":"N". */
static void bind_attrs(struct insight *insight, int column, const struct row *row)
{
	struct json *json = &insight->attr;

	json->length = 0;
	json__put_literal(json, "{");
	for (size_t i = 0; i < row->attr_count; i++) {
		json__put_literal(json, i ? "," : "");
		json__put_text(json, row->attrs[i].key);
		json__put_literal(json, ":");
		json__put_text(json, row->attrs[i].value);
	}
	json__put_literal(json, "}");
	sqlite3_bind_text64(insight->insert_row, column, json->text, json->length, SQLITE_STATIC,
			    SQLITE_UTF8);
}

static void write_row(struct row_writer *self, const struct row *row)
{
	struct insight *insight = (struct insight *)self;
	sqlite3_stmt *insert = insight->insert_row;

	if (insight->status)
		return;
	insight->has_device |= strcmp(row->device, "N/A") != 0;
	insight->has_bad_time |= !is_valid_time(row->time_ns);
	sqlite3_bind_int64(insert, 1, (int64_t)row->id);
	bind_text(insert, 2, row->event);
	bind_text(insert, 3, row->type);
	bind_text(insert, 4, row->name);
	sqlite3_bind_int64(insert, 5, (int64_t)row->time_ns);
	sqlite3_bind_int(insert, 6, row->pid);
	sqlite3_bind_int(insert, 7, row->tid);
	bind_text(insert, 8, row->device);
	bind_text(insert, 9, row->ptr);
	bind_attrs(insight, 10, row);
	bind_text(insert, 11, row->python_stack);
	bind_text(insert, 12, row->native_stack);
	run(insight, insert);
}

/* Made at the first span, as an empty table fails the import. NULL on failure. */
static sqlite3_stmt *span_table(struct insight *insight, unsigned int pid)
{
	sqlite3_stmt *insert = table__get(&insight->insert_span, pid);
	char sql[256];

	if (insert)
		return insert;
	snprintf(sql, sizeof(sql), CREATE_SPANS, pid);
	check(insight, sqlite3_exec(insight->db, sql, NULL, NULL, NULL));
	snprintf(sql, sizeof(sql), INSERT_SPAN, pid);
	check(insight, sqlite3_prepare_v2(insight->db, sql, -1, &insert, NULL));
	if (insert)
		table__put(&insight->insert_span, pid, insert);
	return insert;
}

static void write_span(struct listener *self, const struct saved_span *span)
{
	struct insight *insight = ((struct span_listener *)self)->insight;
	sqlite3_stmt *insert;

	if (insight->status || span->end_ns <= span->start_ns)
		return;
	insight->has_bad_time |= !is_valid_time(span->start_ns) || !is_valid_time(span->end_ns);
	insert = span_table(insight, (unsigned int)span->process->pid);
	if (!insert)
		return;
	bind_text(insert, 1, span->function);
	sqlite3_bind_int64(insert, 2, (int64_t)span->start_ns);
	sqlite3_bind_int64(insert, 3, (int64_t)span->end_ns);
	sqlite3_bind_int(insert, 4, span->tid);
	sqlite3_bind_int(insert, 5, span->process->pid);
	run(insight, insert);
}

/* The file is sound and can be moved, so these are only warnings. */
static void check_location(const char *path)
{
	const char *slash = strrchr(path, '/');
	char *copy = xstrdup(path);
	struct stat folder;
	regex_t name;

	if (!regcomp(&name, IMPORTED_NAME, REG_EXTENDED | REG_NOSUB)) {
		if (regexec(&name, slash ? slash + 1 : path, 0, NULL, 0))
			log_line("Insight imports only a file named like memscope_dump_1.db; "
				 "rename %s",
				 path);
		regfree(&name);
	}
	if (!stat(dirname(copy), &folder) && (folder.st_mode & S_IWOTH))
		log_line("Insight refuses a folder that everyone can write to; "
			 "move %s to one of your own",
			 path);
	free(copy);
}

static int judge(const struct insight *insight, const struct whole_file *out)
{
	if (insight->status) {
		log_line("cannot write to %s: %s; free some space or choose another path",
			 out->path, sqlite3_errstr(insight->status));
		return -EIO;
	}
	if (!insight->has_device) {
		log_line("the trace has no blocks, so Insight would refuse the file; "
			 "loosen the filters, or trace while the program allocates");
		return -ENODATA;
	}
	if (insight->has_bad_time) {
		log_line(
			"the trace has a time of 0 or beyond the year 2262, so Insight would refuse "
			"the file; export another format");
		return -ERANGE;
	}
	if (!out->is_copied)
		check_location(out->path);
	return 0;
}

static void finalize(void *statement)
{
	sqlite3_finalize(statement);
}

int export_insight(struct reader *reader, struct whole_file *out)
{
	struct insight insight = { .writer = { write_row, .is_for_insight = true },
				   .spans = { { .span = write_span }, &insight } };
	int err = 0;

	check(&insight, sqlite3_open_v2(out->temporary, &insight.db, SQLITE_OPEN_READWRITE, NULL));
	check(&insight, sqlite3_exec(insight.db, BEGIN_FILE, NULL, NULL, NULL));
	check(&insight, sqlite3_prepare_v2(insight.db, INSERT_ROW, -1, &insight.insert_row, NULL));
	if (!insight.status) {
		reader__listen(reader, &insight.spans.listener);
		err = write_rows(reader, &insight.writer);
		check(&insight, sqlite3_exec(insight.db, "COMMIT", NULL, NULL, NULL));
	}
	sqlite3_finalize(insight.insert_row);
	table__clear(&insight.insert_span, finalize);
	check(&insight, sqlite3_close(insight.db));
	json__clear(&insight.attr);
	return err ? err : judge(&insight, out);
}
