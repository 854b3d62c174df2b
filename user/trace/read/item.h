/* What each line or row of any input is turned into before it is replayed. */
#pragma once

#include "trace/stream.h"

#define MAX_SAVED_ATTRS 64
#define MAX_SAVED_FRAMES 4096

enum item_kind {
	ITEM_NONE,
	ITEM_TIME, /* says only that the trace ran this long */
	ITEM_PROCESS,
	ITEM_EVENT,
	ITEM_BLOCK_END,
	ITEM_SPAN,
	ITEM_LOSS,
	ITEM_READING
};

struct item {
	enum item_kind kind;
	enum block_state state;
	/* Every kind has its time here. Its name, which is also a span's function or a process's
	 * comm, and its attributes last until the next item. All other pointers are the catalog's.
	 */
	struct event event;
	uint64_t number; /* a row's ID, an ended block's, a count of losses, or a kind of reading */
	union {
		struct {
			uint64_t start_ns, end_ns; /* of a span; of a made-up MALLOC, the end */
		};
		struct {
			const char *container_id, *cgroup;
		};
		const char
			*cause; /* of a loss; the event's type, if any, is all that it concerns */
	};
	pid_t pid;
	bool is_made_up;  /* from a block line */
	bool is_certain;  /* a MALLOC whose block is known to survive every loss */
	bool has_exited;  /* process */
	bool casts_doubt; /* loss */
	bool is_sampled;  /* span */
};

/* Gives items in time order. */
struct source {
	/* Leaves *item NULL at the end. Logs one line on failure. */
	int (*next)(struct source *source, const struct item **item);
	void (*free)(struct source *source);
	struct run run;
	const char *session; /* the catalog's; shared by the parts of one run, or NULL */
	uint64_t part;
	uint64_t start_ns; /* 0 if only the first item can tell */
	bool is_complete, is_cut_short;
};
