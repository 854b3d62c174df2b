/* The SQLite file that MindStudio Insight imports. Insight builds its block and allocation tables
 * itself, and drops any that it finds.
 */
#include <ctype.h>
#include <errno.h>
#include <libgen.h>
#include <regex.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "formats/export.h"
#include "formats/export/nesting.h"
#include "formats/export/rows.h"
#include "formats/insight_names.h"
#include "formats/json.h"
#include "util/log.h"
#include "util/mem.h"
#include "util/table.h"
#include "util/utf8.h"

#define IMPORTED_NAME "^(memscope|leaks)_dump_[0-9]+\\.db$"

/* The file is thrown away on any failure, so it needs no journal. Columns are read by position. */
#define BEGIN_FILE                                                                                \
	"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY; BEGIN;" \
	"CREATE TABLE memscope_dump (ID INTEGER, Event TEXT, `Event Type` TEXT, Name TEXT,"       \
	" `Timestamp(ns)` INTEGER, `Process Id` INTEGER, `Thread Id` INTEGER,"                    \
	" `Device Id` TEXT, Ptr TEXT, Attr TEXT, `Call Stack(Python)` TEXT, `Call Stack(C)` TEXT)"
#define INSERT_ROW "INSERT INTO memscope_dump VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
#define CREATE_SPANS                                                         \
	"CREATE TABLE python_trace_%u (FuncInfo TEXT, `StartTime(ns)` TEXT," \
	" `EndTime(ns)` TEXT, `Thread Id` INTEGER, `Process Id` INTEGER)"
#define INSERT_SPAN "INSERT INTO python_trace_%u VALUES (?, ?, ?, ?, ?)"
/* Insight offers only the devices that have blocks. Where those have all moved to aliases, the
 * device's other rows follow them to the first.
 */
#define FOLLOW_BLOCKS                                                                         \
	"CREATE TEMP TABLE offered AS SELECT DISTINCT `Device Id` AS name FROM memscope_dump" \
	" WHERE Event = 'MALLOC';"                                                            \
	"UPDATE memscope_dump SET `Device Id` = coalesce((SELECT min(name) FROM offered"      \
	" WHERE name LIKE `Device Id` || ' %'), `Device Id`)"                                 \
	" WHERE `Device Id` NOT IN offered"
/* Insight refuses a device's name of over 500 bytes, and escaping can triple one. */
#define MAX_ALIASED_TYPE 160

struct insight {
	struct row_writer writer;
	sqlite3 *db;
	int status; /* SQLite's first failure */
	sqlite3_stmt *insert_row;
	struct table insert_span; /* by pid */
	struct json attr;
	bool has_device, has_bad_time, has_alias;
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
	char *repaired = utf8_repaired(text);

	sqlite3_bind_text(statement, column, repaired ?: text, -1, repaired ? free : SQLITE_STATIC);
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

static void insert_row(struct insight *insight, const struct row *row)
{
	sqlite3_stmt *insert = insight->insert_row;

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

static bool has_breakdown(const char *type)
{
	static const char *const types[] = { "HAL", "PTA",	 "PTA_WORKSPACE",
					     "ATB", "MINDSPORE", "HOST_PINNED" };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		if (!strcmp(type, types[i]))
			return true;
	return false;
}

/* A program names its own mstx domains, and Insight refuses a device with a shell's punctuation. */
static char *device_alias(const struct row *row)
{
	char *alias;
	size_t size;
	FILE *out = xmemstream(&alias, &size);

	fprintf(out, "%s%c", row->device, INSIGHT_ALIAS_SEPARATOR);
	for (size_t i = 0; i < MAX_ALIASED_TYPE && row->type[i]; i++) {
		unsigned char c = (unsigned char)row->type[i];

		fprintf(out, isalnum(c) || strchr("_-.", c) ? "%c" : "%%%02X", c);
	}
	fclose(out);
	return alias;
}

/* Insight leaves a block without an owner out of the breakdown, so its type stands in. */
static void insert_aliased(struct insight *insight, const struct row *row)
{
	struct row_attr *attrs = xcalloc(row->attr_count + 2, sizeof(*attrs));
	char *device = device_alias(row), *prefixed;
	const char *owner = row->type;
	struct row aliased = *row;
	size_t count = 0;

	for (size_t i = 0; i < row->attr_count; i++) {
		if (!strcmp(row->attrs[i].key, "owner"))
			owner = row->attrs[i].value;
		else if (strcmp(row->attrs[i].key, "pool") != 0)
			attrs[count++] = row->attrs[i];
	}
	prefixed = xasprintf(INSIGHT_ALIAS_OWNER_PREFIX "%s", owner);
	attrs[count++] = (struct row_attr){ "pool", row->type };
	if (!strcmp(row->event, "MALLOC"))
		attrs[count++] = (struct row_attr){ "owner", prefixed };
	aliased.type = INSIGHT_ALIAS_TYPE;
	aliased.device = device;
	aliased.attrs = attrs;
	aliased.attr_count = count;
	insert_row(insight, &aliased);
	insight->has_alias = true;
	free(prefixed);
	free(device);
	free(attrs);
}

static void write_row(struct row_writer *self, const struct row *row)
{
	struct insight *insight = (struct insight *)self;

	if (insight->status)
		return;
	if (row->is_of_pool && !has_breakdown(row->type))
		insert_aliased(insight, row);
	else
		insert_row(insight, row);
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

static void write_span(void *context, const struct saved_span *span)
{
	struct insight *insight = context;
	sqlite3_stmt *insert;

	if (insight->status)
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
	struct insight insight = { .writer = { write_row, .is_for_insight = true } };
	struct nesting nesting;
	int err = 0;

	check(&insight, sqlite3_open_v2(out->temporary, &insight.db, SQLITE_OPEN_READWRITE, NULL));
	check(&insight, sqlite3_exec(insight.db, BEGIN_FILE, NULL, NULL, NULL));
	check(&insight, sqlite3_prepare_v2(insight.db, INSERT_ROW, -1, &insight.insert_row, NULL));
	if (!insight.status) {
		nesting__listen(&nesting, reader);
		err = write_rows(reader, &insight.writer);
		nesting__drain(&nesting, write_span, &insight);
		if (insight.has_alias)
			check(&insight, sqlite3_exec(insight.db, FOLLOW_BLOCKS, NULL, NULL, NULL));
		check(&insight, sqlite3_exec(insight.db, "COMMIT", NULL, NULL, NULL));
	}
	sqlite3_finalize(insight.insert_row);
	table__clear(&insight.insert_span, finalize);
	check(&insight, sqlite3_close(insight.db));
	json__clear(&insight.attr);
	return err ? err : judge(&insight, out);
}
