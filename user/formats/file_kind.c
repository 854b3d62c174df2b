#include "formats/file_kind.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "util/log.h"
#include "util/mem.h"

#define BYTE_ORDER_MARK_AND_BLANKS "\xef\xbb\xbf \t\r\n"

/* Looser than the readers are: a damaged trace is still worth keeping. */
static enum file_kind kind_of_text(const char *text)
{
	text += strspn(text, BYTE_ORDER_MARK_AND_BLANKS);
	if (!strcmp(text, "SQLite format 3"))
		return FILE_DATABASE;
	if (*text == '{')
		return strstr(text, "\"type\"") && !strstr(text, "\"traceEvents\"") ? FILE_TRACE :
										      FILE_OTHER;
	if (*text != '<' && strcasestr(text, "Process") && strcasestr(text, "Thread") &&
	    (strcasestr(text, "Timestamp") || strcasestr(text, "FuncInfo")))
		return FILE_CSV_DUMP;
	return FILE_OTHER;
}

/* Where the file system has no locks, nobody holds one. */
static bool lock(int fd, int operation)
{
	return !flock(fd, operation | LOCK_NB) || errno != EWOULDBLOCK;
}

bool claim_for_trace(int fd)
{
	return lock(fd, LOCK_EX);
}

static enum file_kind examine(int directory, const char *name, bool heeds_claim)
{
	char start[4096] = "";
	struct stat status;
	bool is_claimed;
	gzFile file;
	int fd;

	if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) || !S_ISREG(status.st_mode))
		return FILE_OTHER;
	fd = openat(directory, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
	if (fd < 0)
		return FILE_UNREADABLE;
	is_claimed = heeds_claim && !lock(fd, LOCK_SH);
	file = gzdopen(fd, "rb");
	if (!file)
		out_of_memory();
	/* It reads less far ahead then, so that damage further on does not hide the start. */
	gzbuffer(file, sizeof(start) / 4);
	gzread(file, start, sizeof(start) - 1);
	gzclose(file);
	return is_claimed ? FILE_BEING_TRACED_TO : kind_of_text(start);
}

enum file_kind file_kind(int directory, const char *name)
{
	return examine(directory, name, true);
}

const char *file_kind__describe(enum file_kind kind)
{
	static const char *const descriptions[] = {
		[FILE_OTHER] = "it is no trace",
		[FILE_TRACE] = "it is a trace",
		[FILE_CSV_DUMP] = "it is a trace in msMemScope's CSV",
		[FILE_DATABASE] = "it is a database, such as msMemScope's",
		[FILE_BEING_TRACED_TO] = "a tracer is writing it",
		[FILE_UNREADABLE] = "it cannot be read, and may be a trace",
	};

	return descriptions[kind];
}

static int refuse_keeping(const char *name, const char *problem)
{
	log_line("cannot keep the earlier %s as %s" OLD_SUFFIX
		 ": %s; move one away, or choose another name",
		 name, name, problem);
	return -EEXIST;
}

int check_keeping_as_old(int directory, const char *name)
{
	char *old = xasprintf("%s" OLD_SUFFIX, name);
	enum file_kind older = file_kind(directory, old);

	free(old);
	/* Only a newer trace may push a trace out. Any claim on @name is the caller's own. */
	if (older == FILE_OTHER || older == examine(directory, name, false))
		return 0;
	return refuse_keeping(name, file_kind__describe(older));
}

int keep_as_old(int directory, const char *name)
{
	char *old = xasprintf("%s" OLD_SUFFIX, name);
	int err = check_keeping_as_old(directory, name);

	if (!err && renameat(directory, name, directory, old))
		err = refuse_keeping(name, strerror(errno));
	free(old);
	return err;
}
