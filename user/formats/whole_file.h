/* An output that appears whole or not at all, and never in place of an input or a trace. */
#pragma once

#include <stdio.h>

#include "formats/file_kind.h"
#include "formats/reader.h"

struct whole_file {
	const char *path; /* as the user gave it, for messages */
	char *temporary;  /* an empty private file, for libraries that want a name */
	FILE *stream;	  /* open on it; write errors are noticed at the commit */
	bool is_copied;	  /* to stdout, a pipe or a device, which a rename must not replace */
	enum file_kind kind;
};

/* "-" is stdout. @kind is what will be written. One output may be open at a time. Logs one line on
 * failure.
 */
int whole_file__open(struct whole_file *file, const char *path, enum file_kind kind,
		     const struct inputs *inputs);
/* Puts the file in place if @err is 0, and removes it otherwise. Returns @err, or else its own
 * error, for which it logs one line.
 */
int whole_file__close(struct whole_file *file, int err);
