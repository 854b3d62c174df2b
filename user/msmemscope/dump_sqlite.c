/* msMemScope's database, which is read without changing it or its folder. */
#include <errno.h>
#include <inttypes.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "msmemscope/dump.h"
#include "util/log.h"
#include "util/mem.h"

/* Only real tables: a view or a virtual table could run for ever. Spans come first, then
 * memscope_dump, which wins over leaks_dump.
 */
#define LIST_TABLES                                                                 \
	"SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0 AND " \
	"(name IN ('memscope_dump', 'leaks_dump') OR name GLOB 'python_trace_*') ORDER BY name DESC"
#define ROWS_PER_REDRAW 1024

struct database {
	struct dump *dump;
	const char *path;
	struct progress *progress;
	sqlite3 *db;
};

static int fail(const struct database *database)
{
	log_line("cannot read %s: %s; copy it again once msMemScope has ended", database->path,
		 sqlite3_errmsg(database->db));
	return -EIO;
}

/* Even a reader leaves files beside a database in WAL mode, unless told that nothing changes. That
 * would hide the rows of a log that was never folded in.
 */
static int open_database(struct database *database)
{
	char *log = xasprintf("%s-wal", database->path);
	sqlite3_str *builder = sqlite3_str_new(NULL);
	struct stat status;
	char *uri;
	int code;

	sqlite3_str_appendall(builder, "file:");
	for (const char *c = database->path; *c; c++)
		sqlite3_str_appendf(builder, "%%%02x", (unsigned char)*c);
	if (stat(log, &status) || !status.st_size)
		sqlite3_str_appendall(builder, "?immutable=1");
	uri = sqlite3_str_finish(builder);
	code = sqlite3_open_v2(uri, &database->db, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, NULL);
	sqlite3_free(uri);
	free(log);
	if (code)
		return fail(database);
	sqlite3_limit(database->db, SQLITE_LIMIT_LENGTH, MAX_LINE_BYTES);
	sqlite3_db_config(database->db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
	sqlite3_db_config(database->db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
	return 0;
}

/* Row 0 is the names of the columns, and fills @layout. */
static int take_row(struct database *database, sqlite3_stmt *rows, const char *table,
		    uint64_t number, struct dump_layout *layout)
{
	int count = sqlite3_column_count(rows), err = 0;
	char *cells[MAX_DUMP_CELLS];
	const char *problem = NULL;

	count = count < MAX_DUMP_CELLS ? count : MAX_DUMP_CELLS;
	for (int i = 0; i < count; i++) {
		const char *text = number ? (const char *)sqlite3_column_text(rows, i) :
					    sqlite3_column_name(rows, i);

		cells[i] = xstrdup(text ? text : "");
	}
	if (number) {
		err = dump__add_row(database->dump, layout, cells, &problem);
		if (err == -EINVAL)
			log_line("%s: %s, row %" PRIu64 ": %s", database->path, table, number,
				 problem);
	} else if ((problem = dump_layout__init(layout, cells, (size_t)count))) {
		log_line("%s: %s has no column '%s'; is this msMemScope's dump?", database->path,
			 table, problem);
		err = -EINVAL;
	}
	while (count > 0)
		free(cells[--count]);
	return err;
}

static int read_table(struct database *database, const char *table)
{
	char *query = sqlite3_mprintf("SELECT * FROM \"%w\"", table);
	struct dump_layout layout;
	sqlite3_stmt *rows = NULL;
	uint64_t number = 0;
	int err = sqlite3_prepare_v2(database->db, query, -1, &rows, NULL) ?
			  fail(database) :
			  take_row(database, rows, table, number, &layout);

	while (!err && sqlite3_step(rows) == SQLITE_ROW) {
		err = take_row(database, rows, table, ++number, &layout);
		if (++database->progress->lines % ROWS_PER_REDRAW == 0)
			progress__show(database->progress);
	}
	if (sqlite3_finalize(rows) && !err)
		err = fail(database);
	sqlite3_free(query);
	return err;
}

int dump__read_sqlite(struct dump *dump, const char *path, struct progress *progress)
{
	struct database database = { dump, path, progress, NULL };
	sqlite3_stmt *tables = NULL;
	bool has_events = false;
	int err = open_database(&database);

	if (!err && sqlite3_prepare_v2(database.db, LIST_TABLES, -1, &tables, NULL))
		err = fail(&database);
	while (!err && !has_events && sqlite3_step(tables) == SQLITE_ROW) {
		const char *table = (const char *)sqlite3_column_text(tables, 0);

		has_events = table[0] != 'p';
		err = read_table(&database, table);
	}
	if (sqlite3_finalize(tables) && !err)
		err = fail(&database);
	if (!err && !has_events) {
		log_line("%s has no table memscope_dump or leaks_dump; is this msMemScope's dump?",
			 path);
		err = -EINVAL;
	}
	sqlite3_close(database.db);
	return err;
}
