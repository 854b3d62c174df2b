#include "formats/read/spool.h"

#include <errno.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>

#include "util/log.h"
#include "util/mem.h"

struct spool {
	sqlite3 *db;
	sqlite3_stmt *insert, *select;
	char *packed; /* a record, its attributes, then their strings in the order of use */
	size_t length, capacity;
};

static int fail(const struct spool *spool)
{
	log_line("cannot sort the input by time: %s; point TMPDIR at a directory with room for it",
		 sqlite3_errmsg(spool->db));
	return -EIO;
}

int spool__new(struct spool **result)
{
	struct spool *spool = xcalloc(1, sizeof(*spool));

	*result = spool;
	if (sqlite3_open_v2("", &spool->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) ||
	    sqlite3_exec(spool->db,
			 "PRAGMA journal_mode = OFF; BEGIN; CREATE TABLE r (time, rank, packed)",
			 NULL, NULL, NULL) ||
	    sqlite3_prepare_v2(spool->db, "INSERT INTO r VALUES (?, ?, ?)", -1, &spool->insert,
			       NULL) ||
	    sqlite3_prepare_v2(spool->db, "SELECT packed FROM r ORDER BY time, rank, rowid", -1,
			       &spool->select, NULL))
		return fail(spool);
	return 0;
}

void spool__free(struct spool *spool)
{
	if (!spool)
		return;
	sqlite3_finalize(spool->insert);
	sqlite3_finalize(spool->select);
	sqlite3_close(spool->db);
	free(spool->packed);
	free(spool);
}

static void pack(struct spool *spool, const void *bytes, size_t size)
{
	if (spool->length + size > spool->capacity) {
		spool->capacity = 2 * (spool->length + size);
		spool->packed = xreallocarray(spool->packed, spool->capacity, 1);
	}
	memcpy(spool->packed + spool->length, bytes, size);
	spool->length += size;
}

static void pack_text(struct spool *spool, const char *text)
{
	pack(spool, text, strlen(text) + 1);
}

int spool__add(struct spool *spool, const struct record *record, uint64_t rank)
{
	const struct saved_attrs *attrs = &record->attrs;

	spool->length = 0;
	pack(spool, record, sizeof(*record));
	if (attrs->count)
		pack(spool, attrs->items, attrs->count * sizeof(*attrs->items));
	if (record->name)
		pack_text(spool, record->name);
	for (size_t i = 0; i < attrs->count; i++) {
		pack_text(spool, attrs->items[i].key);
		if (attrs->items[i].type == ATTR_TEXT)
			pack_text(spool, attrs->items[i].as_text);
	}
	sqlite3_bind_int64(spool->insert, 1, (int64_t)record->time_ns);
	sqlite3_bind_int64(spool->insert, 2, (int64_t)rank);
	sqlite3_bind_blob64(spool->insert, 3, spool->packed, spool->length, SQLITE_STATIC);
	sqlite3_step(spool->insert);
	return sqlite3_reset(spool->insert) ? fail(spool) : 0;
}

static const char *unpack_text(const char **cursor)
{
	const char *text = *cursor;

	*cursor += strlen(text) + 1;
	return text;
}

int spool__next(struct spool *spool, struct record **result)
{
	int status = sqlite3_step(spool->select);
	struct record *record;
	struct attr *attrs;
	const char *cursor;

	*result = NULL;
	if (status != SQLITE_ROW)
		return status == SQLITE_DONE ? 0 : fail(spool);
	spool->length = 0;
	pack(spool, sqlite3_column_blob(spool->select, 0),
	     (size_t)sqlite3_column_bytes(spool->select, 0));
	record = (struct record *)spool->packed;
	attrs = (struct attr *)(record + 1);
	record->attrs.items = attrs;
	cursor = (const char *)(attrs + record->attrs.count);
	if (record->name)
		record->name = unpack_text(&cursor);
	for (size_t i = 0; i < record->attrs.count; i++) {
		attrs[i].key = unpack_text(&cursor);
		if (attrs[i].type == ATTR_TEXT)
			attrs[i].as_text = unpack_text(&cursor);
	}
	*result = record;
	return 0;
}
