/* What every kind of input is turned into before it is replayed. */
#pragma once

#include "formats/reader.h"

#define MAX_SAVED_ATTRS 64

enum record_kind {
	RECORD_NONE,
	RECORD_TIME, /* says only that the trace ran this long */
	RECORD_PROCESS,
	RECORD_EVENT,
	RECORD_BLOCK_END,
	RECORD_SPAN,
	RECORD_LOSS
};

/* `name` and the attributes last until the next record; all other pointers are the catalog's. */
struct record {
	enum record_kind kind;
	enum block_state state;
	uint64_t time_ns;
	uint64_t start_ns, end_ns; /* of a span */
	uint64_t number;	   /* a row's ID, an ended block's, or how many were lost */
	uint64_t address;
	const char *event; /* also the one type that a loss casts doubt on, if not all */
	const char *type;  /* also a loss's cause, or a process's container */
	const char *name;  /* also a span's function, or a process's comm */
	const char *pod_uid;
	const struct saved_stack *stack;
	struct saved_attrs attrs;
	pid_t pid, tid;
	int device;
	bool is_on_host;
	bool is_made_up;  /* from a block line */
	bool is_certain;  /* a MALLOC whose block is known to survive every loss */
	bool has_exited;  /* process */
	bool casts_doubt; /* loss */
	bool is_sampled;  /* span */
};

/* Gives records in time order. */
struct source {
	/* Leaves *record NULL at the end. Logs one line on failure. */
	int (*next)(struct source *source, const struct record **record);
	void (*free)(struct source *source);
	struct saved_run run;
	const char *session; /* the catalog's; shared by the parts of one run, or NULL */
	uint64_t part;
	uint64_t start_ns; /* 0 if only the first record can tell */
	bool is_complete, is_cut_short;
};
