/* The lines of a file, a pipe or a gzip stream. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <zlib.h>

#define MAX_LINE_BYTES (8U << 20)

/* Shared by all inputs. */
struct progress {
	uint64_t total_bytes, done_bytes; /* as stored; no total is known for a pipe */
	uint64_t lines;
	uint64_t shown_ns;
};

struct lines {
	const char *name;
	uint64_t number;   /* of the last line given */
	bool lacks_ending; /* that line has no newline, so it is the last */
	bool is_cut_short; /* a warning has said so */
	gzFile file;
	struct progress *progress;
	char *buffer;
	size_t capacity, start, end;
	uint64_t position;
	bool is_drained;
};

/* Redraws the bar, at most ten times a second. */
void progress__show(struct progress *progress);

/* Takes @fd, and reads the first bytes into `buffer`. All of these log one line on failure. */
int lines__open(struct lines *lines, int fd, const char *name, struct progress *progress);
void lines__close(struct lines *lines);
/* Gives a line without its ending, NUL-terminated and writable; NULL after the last. */
int lines__next(struct lines *lines, char **line, size_t *length);
/* Logs "NAME:NUMBER: problem" and returns -EINVAL. */
int lines__refuse(const struct lines *lines, uint64_t number, const char *problem);
void lines__warn_cut_short(struct lines *lines, uint64_t number);
