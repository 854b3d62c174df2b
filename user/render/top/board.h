/* What `top` shows at one moment. It is plain text and numbers, and shares nothing with the stream,
 * so another thread can draw it while tracing goes on. Its text is harmless to a terminal.
 */
#pragma once

#include "analysis/suspects.h"

#define TREND_POINTS 12
#define TREND_LEVELS 8

/* One process's memory on the host, or on one device. */
struct board_total {
	pid_t pid;
	char *comm;
	int device;
	uint64_t bytes, limit;
	int64_t change;
	double bytes_per_second;
	uint8_t trend[TREND_POINTS]; /* levels from 0, oldest first */
	char *part;		     /* the one that grew most, or NULL */
};

/* A suspect, or a holder that is none. */
struct board_row {
	const char *verdict; /* static; NULL for such a holder */
	bool is_alarming;
	size_t rank; /* by the judge's order, and then by size */
	pid_t pid;
	int device;
	uint64_t bytes, grown_bytes;
	double bytes_per_second;
	char *title;   /* its holder and its line */
	char *details; /* lines that say all that is known of it */
};

struct board {
	char *status; /* for how long, and at what cost */
	enum result result;
	char *conclusion;
	struct board_total *totals; /* those that grew most first */
	size_t total_count;
	struct board_row *rows;
	size_t row_count;
};

/* @cost is a few words on what tracing costs the target, or NULL. */
struct board *board__new(const struct stream *stream, struct suspects *suspects, const char *cost);
/* @board may be NULL. */
void board__free(struct board *board);
