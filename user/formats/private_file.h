/* A file that root writes on a user's behalf, at a path that other users may be able to rig. */
#pragma once

#include <stdbool.h>

struct private_file {
	int fd;
	int directory;
	char *name;
	bool is_regular;
	bool is_placeholder; /* created by us, and not yet written */
};

/* Leaves an existing file as it is, and refuses one that another tracer has open. Logs one line on
 * failure. */
int private_file__open(const char *path, struct private_file *file);
/* Call before the first write: makes a regular file private, the sudo user's, and empty. What it
 * held is kept as NAME.old; if that fails, so does this, with -ECANCELED after one line.
 */
int private_file__begin(struct private_file *file);
/* Removes the file if it was created and never begun. */
int private_file__close(struct private_file *file);

/* Gives an open file mode 0600 and, under sudo, to the user who ran it. */
int make_private(int fd);
