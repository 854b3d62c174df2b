/* What a name holds before an output takes it. A trace cannot be made again, so none is lost. */
#pragma once

#include <stdbool.h>

#define OLD_SUFFIX ".old"

enum file_kind {
	FILE_OTHER, /* or none */
	FILE_TRACE,
	FILE_CSV_DUMP,
	FILE_DATABASE,
	FILE_BEING_TRACED_TO,
	FILE_UNREADABLE
};

/* Goes by the content, through gzip too. Does not follow a symlink. */
enum file_kind file_kind(int directory, const char *name);
/* Such as "it is a trace". */
const char *file_kind__describe(enum file_kind kind);

/* Marks a file as being traced to, until it is closed. False if another tracer has. */
bool claim_for_trace(int fd);
/* Frees @name by renaming it to NAME.old. Logs one line on failure. */
int keep_as_old(int directory, const char *name);
/* Refuses beforehand, as that would, if NAME.old must stay. */
int check_keeping_as_old(int directory, const char *name);
